"""When to stop a running trial early."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ccr_ray.method.metrics import Metrics
from ccr_ray.sweep.front import weakly_dominates
from ccr_ray.sweep.objectives import Objectives

_FROM, _UNTIL = 0.25, 0.75  # of the epochs: earlier says too little, and later saves too little
_LEAST_MARGIN = 0.01


def should_prune(
    curve: Sequence[Metrics],
    epochs: int,
    front_curves: Sequence[Sequence[Metrics]],
    objectives: Objectives,
    val_images: int,
) -> bool:
    """Whether some trial of the front, at the same stage, beat it on every objective.

    On the first, which is a share such as accuracy, the lead must be two standard errors. A model
    with long explanations can therefore never stop one with short ones.
    """
    stage, now, first = len(curve) / epochs, curve[-1], objectives[0]
    if not (_FROM <= stage <= _UNTIL and first.maximise):
        return False
    share = first.of(now)
    margin = max(2 * math.sqrt(share * (1 - share) / val_images), _LEAST_MARGIN)
    others = (other[max(round(stage * len(other)), 1) - 1] for other in front_curves)
    return any(
        first.of(other) >= share + margin and weakly_dominates(other, now, objectives)
        for other in others
    )
