"""The first step of refinement: from a concept's anchor towards how it looks in these pictures."""

from __future__ import annotations

import torch
from torch import Tensor

from ccr_ray.method.rules.detectors import Detectors, without_erasure
from ccr_ray.method.scoring import BEST_REGIONS
from ccr_ray.method.tensors import REGION_CHUNK, chunks
from ccr_ray.method.training_set import TrainingSet

_STEP = 0.25  # A longer one detects no better.
_LABEL = 6  # images that the anchor judged, which one person's label is worth


def showing(detectors: Detectors) -> Tensor:
    """Images x concepts: how much each image counts as an example of each concept."""
    return torch.where(detectors.known, _LABEL * detectors.shown, detectors.odds > 0).float()


def grounded_directions(detectors: Detectors, data: TrainingSet) -> Tensor:
    """Towards the best regions of a concept's examples, and away from those of the other images.

    It knows nothing of the classes. A pattern came from the pictures, and a pooled embedding shows
    the whole picture and not the concept, so those move only on people's labels.
    """
    model, examples = without_erasure(detectors.model), showing(detectors)
    others = (examples == 0).float()
    refuted = _LABEL * (detectors.known & ~detectors.shown & (detectors.odds > 0))
    shares = (examples - refuted) / examples.sum(dim=0).clamp_min(1)
    shares -= shares.sum(dim=0) * others / others.sum(dim=0).clamp_min(1)
    differences = torch.zeros_like(model.anchors)
    for part in chunks(len(data), REGION_CHUNK):
        x = data.inputs[part].float()
        scores = model.unit_region_scores(x)
        best = scores.topk(min(BEST_REGIONS, x.shape[1]), dim=1).indices
        weights = torch.zeros_like(scores).scatter_(1, best, shares[part, None].expand(best.shape))
        differences += weights.flatten(0, 1).T @ x.flatten(0, 1)
    moves = detectors.known.any(dim=0) | (detectors.are_phrases & (data.regions is not None))
    return model.anchors + _STEP * moves[:, None] * data.discriminating(differences)
