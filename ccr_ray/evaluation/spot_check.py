"""How true a model's reasons are, from answers about validation images, which never teach.

Each pair of an image and a concept has a fixed random place in one order, so a model's first
reasons in that order are a random sample of its reasons. Two models are compared by asking about
the first reasons of both. Most are shared, and are asked about once.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ccr_ray.data.names import counted
from ccr_ray.evaluation.intervals import Share
from ccr_ray.evaluation.pool import Pool
from ccr_ray.inputs.edits import Answers
from ccr_ray.method.metrics import reasons_of
from ccr_ray.method.tensors import as_tensor


@dataclass(frozen=True)
class Question:
    """Does this image show this concept?"""

    image: str
    position: int
    concept: str
    place: bytes = field(default=b"", compare=False)  # of a reason, in the random order


@dataclass(frozen=True)
class TrueReasons:
    share: float  # of the answers, those that say the reason is in the image
    low: float  # the 95% interval, in which each unanswered reason may go either way
    high: float
    answers: int
    unanswered: int  # reasons of the same sample
    true: int

    def __str__(self) -> str:
        count = f"{self.true:,} of {self.answers:,} checked reasons are true"
        if self.unanswered:  # Those that were checked for another model are no fair sample.
            return f"{count}, and {self.unanswered:,} more are still to check."
        return f"{count} ({self.share:.0%}; 95% interval {self.low:.0%} to {self.high:.0%})."


@dataclass(frozen=True)
class TruthChange:
    before: TrueReasons | None
    after: TrueReasons | None
    pending: list[Question]  # to answer before the two can be compared
    words: list[str]  # before, after, and whether the work helped


def reasons_in_order(pool: Pool) -> list[Question]:
    model = pool.model
    codes = model.codes_of(as_tensor(pool.scores))
    reasons = reasons_of(codes * model.weights.T[model.head(codes).argmax(dim=1)])
    # By its vector and not its name, so that renaming a concept does not redraw the sample.
    signs = np.packbits(model.text_vectors.numpy() > 0, axis=1)
    found = [
        Question(image, position, model.concepts[at], _place(image, signs[at].tobytes()))
        for image, position, own in zip(
            pool.names, pool.rows.positions.tolist(), reasons.tolist(), strict=True
        )
        for at in own
        if at >= 0
    ]
    return sorted(found, key=lambda reason: reason.place)


def unasked(answers: Answers, *models: Sequence[Question]) -> list[Question]:
    """The reasons of one or more models that nobody was asked about, in the random order."""
    waiting = (
        r for reasons in models for r in reasons if r.image not in answers.get(r.concept, ())
    )
    return list(dict.fromkeys(sorted(waiting, key=lambda reason: reason.place)))


def true_reasons(reasons: Sequence[Question], answers: Answers) -> TrueReasons | None:
    """None until some of the first reasons are answered."""
    if not (sample := _sample(reasons, answers)):
        return None
    said = Counter(answers.get(reason.concept, {}).get(reason.image) for reason in sample)
    true, size, count = said[True], len(sample), len(sample) - said[None]
    worst, best = Share.of(true / size, size), Share.of((true + said[None]) / size, size)
    return TrueReasons(true / count, worst.low, best.high, count, said[None], true)


def compare_reasons(
    before: Sequence[Question], after: Sequence[Question], answers: Answers
) -> TruthChange:
    """The reasons of two models, which call the concepts that they share by the same names."""
    figures = [true_reasons(reasons, answers) for reasons in (before, after)]
    end = max((r.place for own in (before, after) for r in _sample(own, answers)), default=b"")
    samples = [[reason for reason in own if reason.place <= end] for own in (before, after)]
    pending, left = unasked(answers, *samples), unasked(answers, before, after)
    if pending:
        verdict = f"Check {counted(len(pending), 'more reason')} to compare the two."
    elif not all(figures):
        verdict = "Too few reasons have been checked to compare the two."
    else:
        low, high = _difference(set(samples[0]), set(samples[1]), answers)
        more = "Check more reasons to be surer." if left else "Every reason has been checked."
        verdict = (
            "The changes helped: more of the reasons are true."
            if low > 0
            else "The changes did harm: fewer of the reasons are true."
            if high < 0
            else f"The changes made no clear difference to how true the reasons are. {more}"
        )
    old, new = (figure or "too few reasons have been checked." for figure in figures)
    return TruthChange(
        figures[0], figures[1], pending, [f"Before: {old}", f"After: {new}", verdict]
    )


def _sample(reasons: Sequence[Question], answers: Answers) -> list[Question]:
    """The first reasons, as far as most of them are answered. Skipped ones are left out."""
    kept = [r for r in reasons if answers.get(r.concept, {}).get(r.image, "unasked") is not None]
    answered = np.cumsum([reason.image in answers.get(reason.concept, ()) for reason in kept])
    if not answered.any():
        return []
    # The sample ends where its interval should be narrowest, whatever the answers say: about
    # 2/√n wide from chance, and wider by the share that is unanswered.
    sizes = np.arange(1, len(kept) + 1)
    size = 1 + int(np.where(answered, 2 / np.sqrt(sizes) - answered / sizes, np.inf).argmin())
    return kept[:size] if 2 * answered[size - 1] >= size else []  # Picked answers are no sample.


def _difference(before: set[Question], after: set[Question], answers: Answers) -> list[float]:
    """The 95% interval of the change in the true share, by a Bayesian bootstrap of the reasons."""
    groups = (before & after, before - after, after - before)
    said = [Counter(answers[reason.concept][reason.image] for reason in group) for group in groups]
    # One imagined reason of each kind, so that a handful of changed reasons proves nothing.
    counts = 1 + np.array([[own[True], own[False]] for own in said])
    shared, old, new = np.random.default_rng(0).gamma(counts[..., None], size=(3, 2, 4000))
    was, now = ((shared + own)[0] / (shared + own).sum(axis=0) for own in (old, new))
    return list(np.quantile(now - was, [0.025, 0.975]))


def _place(image: str, vector: bytes) -> bytes:
    return hashlib.blake2b(vector + image.encode(errors="surrogatepass"), digest_size=8).digest()
