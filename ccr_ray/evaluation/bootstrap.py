"""Intervals over images and seeds: of a difference in accuracy, and of a share of reasons."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from ccr_ray.evaluation.shares import Share
from ccr_ray.method.metrics import Outcome

CONFIDENCE = 0.95
_ROUNDS, _RESAMPLES = 40, 100  # in rounds, so that memory does not grow with their product


@dataclass(frozen=True)
class Difference:
    """One method's accuracy less another's, in 0..1, with its 95% interval."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{100 * self.mean:+.1f} [{100 * self.low:+.1f}, {100 * self.high:+.1f}]"


def mean_accuracy(outcomes: Sequence[Outcome], *, balanced: bool) -> float:
    return float(np.mean([o.balanced_accuracy if balanced else o.accuracy for o in outcomes]))


def paired_difference(
    first: Sequence[Outcome], second: Sequence[Outcome], *, balanced: bool = False
) -> Difference:
    """`first` less `second`, each the mean of its seeds, with a percentile bootstrap interval.

    A resample draws the images once for both methods, and each method's seeds on their own.
    """
    if not first or not second:
        raise ValueError("each method needs at least one outcome")
    labels = first[0].labels
    if not all(torch.equal(outcome.labels, labels) for outcome in (*first, *second)):
        raise ValueError("paired outcomes must be of the same images, in the same order")
    class_sizes = torch.bincount(labels)[labels] if balanced else torch.ones_like(labels)
    table = torch.stack([class_sizes, *(o.correct.long() for o in (*first, *second))], dim=1)
    # Images that every run treats alike are interchangeable, so a resample needs only counts.
    kinds, counts = np.unique(table.cpu().numpy(), axis=0, return_counts=True)
    rng = np.random.default_rng(0)
    differences = []
    for _ in range(_ROUNDS):
        weights = rng.multinomial(len(labels), counts / len(labels), _RESAMPLES) / kinds[:, 0]
        runs = weights @ kinds[:, 1:] / weights.sum(axis=1, keepdims=True)  # resamples x runs
        ours, theirs = np.split(runs, [len(first)], axis=1)
        differences.append(_resampled_mean(ours, rng) - _resampled_mean(theirs, rng))
    tail = (1 - CONFIDENCE) / 2
    # Rounded, so that two equal methods differ by zero and not by a rounding error's sign.
    low, high = np.quantile(np.concatenate(differences), [tail, 1 - tail]).round(12) + 0.0
    mean = mean_accuracy(first, balanced=balanced) - mean_accuracy(second, balanced=balanced)
    return Difference(mean, float(low), float(high))


def share_interval(counts: Sequence[NDArray[np.int64]]) -> tuple[float, float] | None:
    """Of the seeds' mean share. Each seed gives every image's part and whole, as 2 x images.

    Whole images are resampled, as the reasons of one are often true or false together.
    """
    counts = [each for each in counts if each[1].any()]
    if not counts:
        return None
    table = np.stack(counts, axis=1)  # 2 x seeds x images
    kinds, sizes = np.unique(table, axis=2, return_counts=True)
    rng, shares = np.random.default_rng(0), []
    for _ in range(_ROUNDS):
        parts, wholes = kinds @ rng.multinomial(sizes.sum(), sizes / sizes.sum(), _RESAMPLES).T
        shares.append(_resampled_mean((parts / wholes.clip(1)).T, rng))
    low, high = np.quantile(np.concatenate(shares), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    # Where nearly all are true a bootstrap sees too little spread, so Wilson's is the narrowest.
    parts, wholes = table.sum(axis=2)
    wilson = Share.of(float(np.mean(parts / wholes)), round(wholes.mean()))
    return min(float(low), wilson.low), max(float(high), wilson.high)


def _resampled_mean(runs: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.float64]:
    drawn = rng.integers(runs.shape[1], size=runs.shape)
    return np.take_along_axis(runs, drawn, axis=1).mean(axis=1)
