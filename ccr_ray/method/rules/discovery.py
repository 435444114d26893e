"""Patterns: concepts found among the training pictures' regions, for classes that words miss.

Clusters of regions describe the background. So the search starts from the regions that stand out in
their own pictures, and keeps what recurs in one class and not in the others.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ccr_ray.method.scoring import best_regions
from ccr_ray.method.tensors import as_tensor
from ccr_ray.method.training_set import TrainingSet, sample_by_class

_SEEDS, _ROUNDS = 24, 3
_OWN_IMAGES, _OTHER_IMAGES = 64, 192  # that a class's search reads
_SHOWING = 0.9  # the share of a class's images that a pattern is learnt from
_LOCAL = 0.5  # the least `locality` of a pattern that is in one part of a picture


@dataclass(frozen=True)
class Found:
    label: int  # the class that it was found in
    anchor: Tensor
    everywhere: bool


def discover(data: TrainingSet, labels: list[int]) -> list[Found]:
    """Candidates for these classes: local ones, and for each one that fills its pictures."""
    index = as_tensor(sample_by_class(data.rows.y, _OTHER_IMAGES)).to(data.device)
    sample, found = data.inputs[index].float(), []
    for label in labels:
        rows = (data.y == label).nonzero()[:, 0]
        own = data.inputs[rows[:: -(-len(rows) // _OWN_IMAGES)]].float()
        others = sample[data.y[index] != label]
        if own.shape[1] > 1 and len(others):
            anchors = _search(own, others, data)
            found += [
                Found(label, a, False) for a in anchors[locality(own, others, anchors) > _LOCAL]
            ]
        found.append(Found(label, data.discriminating(data.class_offsets[label][None])[0], True))
    return [pattern for pattern in found if pattern.anchor.any()]


def locality(own: Tensor, others: Tensor, anchors: Tensor) -> Tensor:
    """How much of each pattern's lead over other classes goes when its best regions are left out.

    Without them, a picture is as good as its median region. A thing in the picture then loses all
    of its lead, and the class in disguise, which every region carries, loses none.
    """
    ours, theirs = own @ anchors.T, others @ anchors.T
    lead = best_regions(ours).mean(dim=0) - best_regions(theirs).mean(dim=0)
    rest = ours.median(dim=1).values.mean(dim=0) - theirs.median(dim=1).values.mean(dim=0)
    return torch.where(lead > 0, 1 - rest / lead, 0)


def _search(own: Tensor, others: Tensor, data: TrainingSet) -> Tensor:
    """Multiple-instance learning: a direction's best regions in the class, less those elsewhere."""
    own, others = (x - x.mean(dim=1, keepdim=True) for x in (own, others))
    oddness = data.damped(own.flatten(0, 1)).norm(dim=1).view(len(own), -1)
    oddest = oddness.topk(min(-(-_SEEDS // len(own)), own.shape[1]), dim=1).indices
    seeds = own[torch.arange(len(own))[:, None], oddest].transpose(0, 1).flatten(0, 1)
    spaced = torch.linspace(0, len(seeds) - 1, min(_SEEDS, len(seeds))).long()
    anchors, count = data.discriminating(seeds[spaced]), max(round(_SHOWING * len(own)), 1)
    for _ in range(_ROUNDS):
        anchors = data.discriminating(
            _peak(own, anchors, count) - _peak(others, anchors, 2 * count)
        )
    return anchors


def _peak(x: Tensor, anchors: Tensor, count: int) -> Tensor:
    """For each anchor, the mean best region of the `count` images that score highest."""
    scores, regions = (x @ anchors.T).max(dim=1)
    images = scores.topk(min(count, len(x)), dim=0).indices
    return x[images, regions.gather(0, images)].mean(dim=0)
