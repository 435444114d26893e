"""What ties a concept to what it detects, while it is refined."""

from __future__ import annotations

import torch
from torch import Tensor

from ccr_ray.method.rules.detectors import Detectors, without_erasure
from ccr_ray.method.scoring import BEST_REGIONS
from ccr_ray.method.tensors import REGION_CHUNK, chunks
from ccr_ray.method.training_set import TrainingSet

SHARPEN = 5.0
LABEL = 5.0
SELF = 0.25


def presence_targets(detectors: Detectors, data: TrainingSet) -> tuple[Tensor, Tensor]:
    """The presence that each image should get for each concept, and how much that counts."""
    known = detectors.known
    targets = torch.where(known, detectors.shown.float(), (SHARPEN * detectors.odds).sigmoid())
    return targets, 1 + LABEL * known


def grounded_directions(
    detectors: Detectors, data: TrainingSet, targets: Tensor, trust: Tensor
) -> Tensor:
    """Each anchor, moved towards how its best regions look where it is present."""
    model = without_erasure(detectors.model)
    present, absent = (
        w / w.sum(dim=0).clamp_min(1) for w in (trust * targets, trust * (1 - targets))
    )
    differences = torch.zeros_like(model.anchors)
    for part in chunks(len(data), REGION_CHUNK):
        x = data.inputs[part].float()
        scores = model.unit_region_scores(x)
        best = scores.topk(min(BEST_REGIONS, x.shape[1]), dim=1).indices
        weights = torch.zeros_like(scores).scatter_(
            1, best, (present - absent)[part, None].expand(best.shape)
        )
        differences += weights.flatten(0, 1).T @ (x.flatten(0, 1) - data.region_mean)
    phrases = differences.new_tensor([name not in model.patterns for name in model.concepts])
    return model.anchors + SELF * (phrases * present.sum(dim=0))[:, None] * data.discriminating(
        differences
    )
