"""The control: the same training, with random directions in place of the phrases."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.concepts import Concepts
from ccr_ray.evaluation.intervals import mean_accuracy, paired_difference
from ccr_ray.method.metrics import Outcome

_WORTH_KNOWING = 0.05  # With too few images to rule out this lead, there is no verdict.
_STREAM = 0xC0  # keeps these draws apart from any others that the same seed makes


@dataclass(frozen=True)
class Verdict:
    accuracy: float  # with the real concepts, 0..1; balanced if `metric` says so
    random_accuracy: float
    difference: float
    interval: tuple[float, float]  # 95%, by a paired bootstrap
    beats_random: bool  # whether the whole interval is above zero
    metric: str
    split: str
    words: str


def random_concepts(concepts: Concepts, seed: int) -> Concepts:
    """The same candidates, with a random direction in the place of each phrase.

    Where scores are relative to general phrases, a phrase keeps their mean, and only the rest of
    it is random. Patterns, constraints and concept labels stay as they are.
    """
    rng, real = np.random.default_rng([_STREAM, seed]), concepts.vectors
    shared = 0 if concepts.background is None else concepts.background.mean(axis=0)
    own = _unit(rng.standard_normal(real.shape, dtype=np.float32))
    drawn = _unit(shared + own * np.linalg.norm(real - shared, axis=1, keepdims=True))
    are_patterns = np.array([name in concepts.patterns for name in concepts.names], bool)
    return replace(concepts, vectors=np.where(are_patterns[:, None], real, drawn))


def _unit(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), np.float32)


def judge(
    real: Sequence[Outcome], control: Sequence[Outcome], *, balanced: bool, split: str
) -> Verdict:
    """Whether the concepts beat random directions. Each side has an outcome for each seed."""
    gap = paired_difference(real, control, balanced=balanced)
    ours, theirs = (mean_accuracy(side, balanced=balanced) for side in (real, control))
    metric = "balanced_accuracy" if balanced else "accuracy"
    figures = (
        f"{ours:.1%} against {theirs:.1%} {metric.replace('_', ' ')} on "
        f"{len(real[0].labels):,} {'validation' if split == 'val' else split} images, "
        f"a difference of {100 * gap.mean:+.1f} points "
        f"(95% interval {100 * gap.low:+.1f} to {100 * gap.high:+.1f})"
    )
    advice = (
        "So the accuracy does not show that the explanations mean what they say. "
        "Try concepts that describe what tells these classes apart."
    )
    if gap.low > 0:
        words = f"The concepts beat random directions: {figures}."
    elif gap.high < 0:
        words = f"The concepts do worse than random directions: {figures}. {advice}"
    # If the two never disagree, the bootstrap sees no spread. The rule of three then gives a bound.
    elif max(gap.high, 3 / len(real[0].labels)) > _WORTH_KNOWING:
        words = (
            f"There are too few images to tell whether the concepts beat random directions: "
            f"{figures}. More images would narrow that interval."
        )
    elif theirs > 1 - _WORTH_KNOWING:
        words = (
            f"These classes are so easy that random directions tell them apart too: {figures}. "
            "Accuracy cannot judge the concepts here, so look at the explanations."
        )
    else:
        words = f"The concepts do not clearly beat random directions: {figures}. {advice}"
    return Verdict(ours, theirs, gap.mean, (gap.low, gap.high), gap.low > 0, metric, split, words)
