"""When a running trial is hopeless."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ccr_ray.sweep.front import Point

_FROM, _UNTIL = 0.25, 0.75  # of the epochs: earlier says too little, and later saves too little
_LEAST_MARGIN = 0.01


def should_prune(
    curve: Sequence[Point], epochs: int, front_curves: Sequence[Sequence[Point]], val_images: int
) -> bool:
    """Whether some finished rival, at the same stage, beat it on all three objectives.

    The rival must have been clearly more accurate, by two standard errors, with explanations no
    longer and concepts no farther. So a dense model can never stop a sparser one.
    """
    stage, now = len(curve) / epochs, curve[-1]
    if not _FROM <= stage <= _UNTIL:
        return False
    margin = max(2 * math.sqrt(now.accuracy * (1 - now.accuracy) / val_images), _LEAST_MARGIN)
    return any(
        rival[max(round(stage * len(rival)), 1) - 1].covers(now, margin=margin)
        for rival in front_curves
    )
