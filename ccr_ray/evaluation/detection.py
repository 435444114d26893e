"""How well a concept's score finds the images that show it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Detection:
    auroc: float
    average_precision: float


def detection(scores: NDArray[np.floating], shown: NDArray[np.bool_]) -> Detection | None:
    """None unless some images show the concept and some do not. Tied scores rank together."""
    if shown.all() or not shown.any():
        return None
    order = np.argsort(-scores)
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
    hits = np.cumsum(shown[order])[ends]
    misses = ends + 1 - hits
    recall, fallout = np.append(0, hits / hits[-1]), np.append(0, misses / misses[-1])
    return Detection(
        auroc=float(np.trapezoid(recall, fallout)),
        average_precision=float(np.diff(recall) @ (hits / (ends + 1))),
    )
