"""The 95% intervals of shares, and of differences between two models or methods."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccr_ray.method.metrics import Outcome

TAILS = (0.025, 0.975)
_BATCHES, _RESAMPLES = 40, 100  # Resampling in batches bounds the memory.


@dataclass(frozen=True)
class Share:
    """A share of some images, with its Wilson interval."""

    value: float
    images: int
    low: float
    high: float

    @classmethod
    def of(cls, value: float, images: int) -> Share:
        from scipy.stats import binomtest  # It imports slowly.

        low, high = binomtest(round(value * images), images).proportion_ci(method="wilson")
        return cls(value, images, float(low), float(high))


@dataclass(frozen=True)
class Difference:
    """One method's accuracy minus another's, in 0..1, with its interval."""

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
    """The mean accuracy of `first` minus that of `second`. Each has an outcome for every seed."""
    labels = first[0].labels.cpu().numpy()
    if not all(np.array_equal(o.labels.cpu().numpy(), labels) for o in (*first, *second)):
        raise ValueError("paired outcomes must be of the same images, in the same order")
    weights = 1 / np.bincount(labels)[labels] if balanced else np.ones(len(labels))
    ours, theirs = _bootstrap(
        [np.stack([o.correct.cpu().numpy() * weights, weights]) for o in method]
        for method in (first, second)
    )
    # Rounded, so that two equal methods differ by exactly zero.
    low, high = np.quantile(ours - theirs, TAILS).round(12) + 0.0
    mean = mean_accuracy(first, balanced=balanced) - mean_accuracy(second, balanced=balanced)
    return Difference(mean, float(low), float(high))


def share_interval(counts: Sequence[NDArray[np.int64]]) -> tuple[float, float] | None:
    """The interval of a mean share over seeds. Each gives every image's numerator and denominator.

    Whole images are resampled, because the reasons of one image are often true or false together.
    """
    if not (counts := [seed for seed in counts if seed[1].any()]):
        return None
    low, high = np.quantile(_bootstrap([counts]), TAILS)
    # Near 0 or 1 a bootstrap sees too little spread, so the interval is at least Wilson's.
    parts, wholes = np.sum(counts, axis=2).T
    wilson = Share.of(float(np.mean(parts / wholes)), round(wholes.mean()))
    return min(float(low), wilson.low), max(float(high), wilson.high)


def paired_interval(fixed: int, broken: int, images: int) -> tuple[float, float]:
    """The interval of a change in accuracy between two models, by Bonett and Price (2012).

    A bootstrap would call four corrected images a real gain, which chance gives one time in 16.
    """
    up, down = (fixed + 1) / (images + 2), (broken + 1) / (images + 2)
    reach = 1.96 * math.sqrt((up + down - (up - down) ** 2) / (images + 2))
    return max(up - down - reach, -1), min(up - down + reach, 1)


def _bootstrap(methods: Iterable[Sequence[NDArray[Any]]]) -> NDArray[np.float64]:
    """Resamples of each method's mean share (methods x resamples), from 2 x images for each seed.

    All methods share a draw of images, and each draws its own seeds. Images with equal figures are
    drawn as counts, which is far quicker than `scipy.stats.bootstrap` on a large test split.
    """
    tables = [np.stack(seeds, axis=1) for seeds in methods]
    kinds, sizes = np.unique(np.concatenate(tables, axis=1), axis=2, return_counts=True)
    ends = np.cumsum([table.shape[1] for table in tables])
    rng, batches = np.random.default_rng(0), []
    for _ in range(_BATCHES):
        parts, wholes = kinds @ rng.multinomial(sizes.sum(), sizes / sizes.sum(), _RESAMPLES).T
        shares = np.split((parts / np.where(wholes, wholes, 1)).T, ends[:-1], axis=1)
        drawn = (np.take_along_axis(s, rng.integers(s.shape[1], size=s.shape), 1) for s in shares)
        batches.append([seeds.mean(axis=1) for seeds in drawn])
    return np.concatenate(batches, axis=1)
