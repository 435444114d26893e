"""Projection: return each concept to the unit vectors within distance ρ of its anchor."""

from __future__ import annotations

import math

import torch
from torch import Tensor


def project(concepts: Tensor, anchors: Tensor, radius: float | None) -> Tensor:
    """For each row, the nearest unit vector within `radius` of its anchor. None only normalises."""
    tiny = torch.finfo(concepts.dtype).tiny
    length = concepts.norm(dim=1, keepdim=True)
    unit = torch.where(length == 0, anchors, concepts / length.clamp_min(tiny))
    if radius is None or radius >= 2:
        return unit
    inner = inner_radius(radius, concepts.dtype)
    if inner == 0:
        return anchors.clone()
    # Distances, not cosines: in float32 a cosine cannot tell a small ρ from zero.
    shift = unit - anchors
    tangent = _across(_across(shift, anchors), anchors)  # twice, against cancellation
    width = tangent.norm(dim=1, keepdim=True)
    cosine, sine = rim(inner)
    on_rim = torch.where(width == 0, anchors, cosine * anchors + sine * tangent / width)
    return torch.where(shift.norm(dim=1, keepdim=True) > inner, on_rim, unit)


def inner_radius(radius: float, dtype: torch.dtype) -> float:
    """`radius` less the most that rounding can add, so that no stored concept is ever outside."""
    epsilon = torch.finfo(dtype).eps
    return max(0.0, radius * (1 - 16 * epsilon) - 2 * epsilon)


def rim(radius: float) -> tuple[float, float]:
    """The cosine and sine of the angle between two unit vectors that are `radius` apart."""
    return 1 - radius**2 / 2, radius * math.sqrt(1 - radius**2 / 4)


def _across(vectors: Tensor, anchors: Tensor) -> Tensor:
    return vectors - (vectors * anchors).sum(dim=1, keepdim=True) * anchors
