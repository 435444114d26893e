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
    from sklearn.metrics import average_precision_score, roc_auc_score  # It imports slowly.

    return Detection(
        float(roc_auc_score(shown, scores)), float(average_precision_score(shown, scores))
    )
