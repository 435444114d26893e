"""Which of a vocabulary's phrases a class really shows. Matrices are concepts x classes.

Among thousands, some pass their cut only because the images resemble what they name, as bright
steel resembles snow. So a phrase must be common in the class, or unmistakable in a few images.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ccr_ray.method.rules.detectors import Detectors
from ccr_ray.method.training_set import TrainingSet

LEAST_SHOWING = 0.25  # of a class's images, that must clearly show a common phrase
_BEST_WORDS = 6  # A common phrase is among this many that score highest on the class.
_STANDS_OUT = 5.0  # standard deviations above an image's other phrases, of which chance gives four
_UNMISTAKABLE = 0.15  # A phrase must stand out in this share of the images that it is present in.


def common(detectors: Detectors, data: TrainingSet, forbidden: Tensor, wanted: int) -> Tensor:
    """Clearly present in many of the class's images. For a longer list, `wanted` words count."""
    means = data.class_means(detectors.scores).T
    rivals = means.masked_fill(~detectors.are_phrases[:, None] | forbidden, -torch.inf)
    best = means >= rivals.topk(min(max(_BEST_WORDS, wanted), len(means)), dim=0).values[-1]
    return best & (data.class_means(detectors.clearly_present.float()).T >= LEAST_SHOWING)


def unmistakable(detectors: Detectors, data: TrainingSet) -> Tensor:
    """Far above the other phrases in two or more of the class's images, as a kite is in sport."""
    scores = detectors.scores[:, detectors.are_phrases]
    mean = scores.mean(dim=1, keepdim=True)
    spread = (scores - mean).square().mean(dim=1, keepdim=True).sqrt()
    standing_out = data.class_means((detectors.scores > mean + _STANDS_OUT * spread).float()).T
    present = data.class_means(detectors.presence).T
    return ((standing_out * data.counts).round() >= 2) & (standing_out > _UNMISTAKABLE * present)
