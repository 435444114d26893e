"""Each concept's own cut: the score above which it counts as present."""

from __future__ import annotations

import torch
from torch import Tensor

from ccr_ray.method.training_set import TrainingSet

NEVER = 1e4  # the cut of a concept that no rule has
_ABSENT, _PRESENT = 0.25, 0.99  # quantiles of a concept's scores on the training images
_CUT = 0.6  # of the way from the one to the other


def presence_cuts(directions: Tensor, data: TrainingSet) -> Tensor:
    """For scores ⟨direction, x − mean⟩: past halfway from clearly absent to clearly present.

    A cut is never below the training mean, so a score that passes it is positive.
    """
    scores = (data.sample - data.mean) @ directions.T
    absent, present = scores.quantile(scores.new_tensor([_ABSENT, _PRESENT]), dim=0)
    # Among hundreds of classes, the one that shows a concept is under 1% of the images.
    present = torch.maximum(present, (directions @ data.class_offsets.T).amax(dim=1))
    return absent.lerp(present, _CUT).clamp_min(0)
