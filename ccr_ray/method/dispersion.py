"""Dispersion: spread the concepts by multiplying each one's angle from their common centre."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ccr_ray.core.errors import InputError

# Below this, the part of a vector across the centre is rounding error and has no direction.
_NO_DIRECTION = 1e-6


def disperse(texts: Tensor, factor: float) -> Tensor:
    """The anchors cos(rθ)·c + sin(rθ)·u of unit `texts` (concepts x dim), for r = `factor`."""
    if factor == 1:
        return texts.clone()
    centre, across, angles = _polar(texts)
    if factor >= (limit := folding_factor(texts)):
        raise InputError(
            f"dispersion {factor:g} folds the concepts over: with these it must stay below "
            f"{limit:.3f}. `auto` is {auto_factor(texts):.3f}."
        )
    turned = torch.cos(factor * angles) * centre + torch.sin(factor * angles) * across
    return torch.where(angles > 0, turned.to(texts.dtype), texts)


def auto_factor(texts: Tensor) -> float:
    """The authors' factor: it puts the farthest concept at a right angle, and is never below 1."""
    limit = folding_factor(texts)
    return max(1.0, limit / 2) if math.isfinite(limit) else 1.0


def folding_factor(texts: Tensor) -> float:
    """The factor at which the farthest concept would reach the centre's opposite."""
    widest = _polar(texts)[2].max().item()
    return math.pi / widest if widest > 0 else math.inf


def factor_of_share(share: float, auto: float) -> float:
    """The factor that lies `share` of the way from no dispersion to `auto`."""
    return 1 + share * (auto - 1)


def _polar(texts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The centre c, each unit u across it and each angle θ. θ is 0 where there is no u."""
    texts = texts.double()
    mean = texts.mean(dim=0)
    centre = mean / mean.norm().clamp_min(_NO_DIRECTION)
    along = (texts @ centre)[:, None]
    across = texts - along * centre
    width = across.norm(dim=1, keepdim=True)
    movable = (width > _NO_DIRECTION) & (mean.norm() > _NO_DIRECTION)
    angles = torch.where(movable, torch.atan2(width, along), 0)
    return centre, across / width.clamp_min(_NO_DIRECTION), angles
