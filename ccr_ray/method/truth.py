"""Are a model's concepts in the picture? People's concept labels say."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.concepts import ConceptLabels
from ccr_ray.core.problem import Rows

Flags = NDArray[np.bool_]

FEWEST_SHOWING = 8  # images, for a concept's AUROC to count


@dataclass(frozen=True)
class Claims:
    """What a model says of some labelled images. Each array is images x labelled concepts."""

    y: NDArray[np.int64]  # each image's class
    scores: NDArray[np.float32]  # NaN for a concept that the model lacks
    listed: Flags
    reasons: Flags
    shown: Flags
    known: Flags

    @classmethod
    def joined(cls, parts: list[Claims]) -> Claims:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def true_share(
    claims: Claims, claimed: Flags, class_rates: NDArray[np.float64] | None
) -> tuple[float | None, float | None]:
    """The share of the labelled pairs that are present, and what the class alone would give."""
    pairs = claimed & claims.known
    if not pairs.any():
        return None, None
    rates = np.empty(0) if class_rates is None else class_rates[claims.y][pairs]
    rates = rates[~np.isnan(rates)]
    return float(claims.shown[pairs].mean()), float(rates.mean()) if len(rates) else None


def within_class_auroc(
    scores: NDArray[np.float32], shown: Flags, y: NDArray[np.int64]
) -> float | None:
    """The chance that an image which shows the concept outscores one of its class which does not.

    >>> shown, y = np.array([False, True, True, False]), np.array([0, 0, 1, 1])
    >>> within_class_auroc(np.array([1, 2, 8, 9]), shown, y)
    0.5
    """
    wins = pairs = 0.0
    for label in np.unique(y[shown]):
        present, absent = scores[(y == label) & shown], np.sort(scores[(y == label) & ~shown])
        # A tie counts as half a win.
        wins += (
            absent.searchsorted(present, "left") + absent.searchsorted(present, "right")
        ).sum() / 2
        pairs += len(present) * len(absent)
    return float(wins / pairs) if pairs else None


def mean_within_class_auroc(claims: Claims) -> float | None:
    each = []
    for scores, shown, known in zip(claims.scores.T, claims.shown.T, claims.known.T, strict=True):
        usable = known & ~np.isnan(scores)
        if shown[usable].sum() >= FEWEST_SHOWING:
            each.append(within_class_auroc(scores[usable], shown[usable], claims.y[usable]))
    measured = [auroc for auroc in each if auroc is not None]
    return float(np.mean(measured)) if measured else None


def class_rates(labels: ConceptLabels, train: Rows, classes: int) -> NDArray[np.float64]:
    """Classes x labelled concepts: how often training images show each. NaN where none says."""
    labelled = np.isin(train.positions, labels.positions) & (train.y >= 0)
    counts = np.zeros((2, classes, len(labels.concepts)))
    marks = labels.of_rows(train.positions[labelled], labels.concepts)
    for total, flags in zip(counts, marks, strict=True):
        np.add.at(total, train.y[labelled], flags)
    rates: NDArray[np.float64] = counts[0] / np.where(counts[1] > 0, counts[1], np.nan)
    return rates
