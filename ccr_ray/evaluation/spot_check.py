"""The spot check: how many of a model's reasons are true, from answers about validation images.

All pairs of an image and a concept have one fixed random order, so a model's first reasons in that
order are a random sample. Two models share most of them, which are then asked about only once.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ccr_ray.data.names import counted
from ccr_ray.evaluation.intervals import TAILS, Share
from ccr_ray.evaluation.questions import Question, unasked
from ccr_ray.inputs.edits import Answers


@dataclass(frozen=True)
class TrueReasons:
    share: float  # of the answers, those that say that the image shows the reason
    low: float  # the 95% interval, in which each unanswered reason may be true or false
    high: float
    answers: int
    unanswered: int  # reasons in the same sample
    true: int

    def __str__(self) -> str:
        count = f"{self.true:,} of {self.answers:,} checked reasons are true"
        if self.unanswered:  # Reasons that were checked for another model are not a fair sample.
            return f"{count}, and {self.unanswered:,} more need checking."
        return f"{count} ({self.share:.0%}; 95% interval {self.low:.0%} to {self.high:.0%})."


@dataclass(frozen=True)
class TruthChange:
    before: TrueReasons | None
    after: TrueReasons | None
    pending: list[Question]  # to answer before the two models can be compared
    words: list[str]  # before, after, and whether the changes helped


def true_reasons(reasons: Sequence[Question], answers: Answers) -> TrueReasons | None:
    """None until some of the first reasons are answered."""
    if not (sample := _sample(reasons, answers)):
        return None
    said = Counter(answers.get(reason.concept, {}).get(reason.image) for reason in sample)
    true, size, count = said[True], len(sample), len(sample) - said[None]
    worst, best = Share.of(true / size, size), Share.of((true + said[None]) / size, size)
    return TrueReasons(true / count, worst.low, best.high, count, said[None], true)


def compare_reasons(before: list[Question], after: list[Question], answers: Answers) -> TruthChange:
    """Compare the reasons of two models, which must use the same names for shared concepts."""
    was, now = true_reasons(before, answers), true_reasons(after, answers)
    end = max((r.order for r in _sample(before, answers) + _sample(after, answers)), default=b"")
    old, new = ([reason for reason in own if reason.order <= end] for own in (before, after))
    if pending := unasked(answers, old + new):
        verdict = f"Check {counted(len(pending), 'more reason')} to compare the two."
    elif not (was and now):
        verdict = "Too few reasons have been checked to compare the two."
    elif (interval := _difference(set(old), set(new), answers))[0] > 0:
        verdict = "The changes helped: more of the reasons are true."
    elif interval[1] < 0:
        verdict = "The changes did harm: fewer of the reasons are true."
    elif unasked(answers, before + after):
        verdict = "The changes made no clear difference. Checking more reasons may show one."
    else:
        verdict = "The changes made no clear difference. Every reason has been checked."
    few = "too few reasons have been checked."
    words = [f"Before: {was or few}", f"After: {now or few}", verdict]
    return TruthChange(was, now, pending, words)


def _sample(reasons: Sequence[Question], answers: Answers) -> list[Question]:
    """The first reasons, as far as most of them are answered. Skipped ones are left out."""
    kept = [r for r in reasons if answers.get(r.concept, {}).get(r.image, "unasked") is not None]
    answered = np.cumsum([reason.image in answers.get(reason.concept, ()) for reason in kept])
    if not answered.any():
        return []
    # The sample ends where its interval should be narrowest, whatever the answers are. Chance
    # makes it about 2/√n wide, and the unanswered share widens it.
    sizes = np.arange(1, len(kept) + 1)
    size = 1 + int(np.where(answered, 2 / np.sqrt(sizes) - answered / sizes, np.inf).argmin())
    return kept[:size] if 2 * answered[size - 1] >= size else []  # Else they were not at random.


def _difference(before: set[Question], after: set[Question], answers: Answers) -> list[float]:
    """The 95% interval of the change in the true share, by a Bayesian bootstrap of the reasons."""
    groups = (before & after, before - after, after - before)
    said = [Counter(answers[reason.concept][reason.image] for reason in group) for group in groups]
    # The prior adds one reason of each kind, so that a handful of changed reasons proves nothing.
    counts = 1 + np.array([[own[True], own[False]] for own in said])
    shared, old, new = np.random.default_rng(0).gamma(counts[..., None], size=(3, 2, 4000))
    was, now = ((shared + own)[0] / (shared + own).sum(axis=0) for own in (old, new))
    return list(np.quantile(now - was, TAILS))
