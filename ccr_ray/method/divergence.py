"""Stopping a training whose numbers are no longer finite."""

from __future__ import annotations

import math

from ccr_ray.core.errors import CCRError
from ccr_ray.method.config import TrainConfig


class DivergedError(CCRError):
    """The loss or a parameter stopped being finite."""


def check_finite(value: float, epoch: int, config: TrainConfig) -> None:
    if not math.isfinite(value):
        raise DivergedError(
            f"Training diverged in epoch {epoch}. Lower `lr_head` ({config.lr_head:g}) or "
            f"`lr_concepts` ({config.lr_concepts:g})."
        )
