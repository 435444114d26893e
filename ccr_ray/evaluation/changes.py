"""What retraining changed: accuracy, predictions and concepts. The words are shown as they are."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ccr_ray.core.errors import some
from ccr_ray.core.problem import Problem
from ccr_ray.data.names import counted
from ccr_ray.evaluation.pool import Pool
from ccr_ray.evaluation.questions import CUT_ANSWERS
from ccr_ray.evaluation.validation import Validated
from ccr_ray.method.metrics import Outcome
from ccr_ray.method.model import Model

_Z = 1.96  # standard errors in a 95% interval
_MOST_ANSWERED = 2000  # images that are scored again, to see which answers the model follows


@dataclass(frozen=True)
class ClassChange:
    name: str
    images: int
    before: float  # recall on validation
    after: float


@dataclass(frozen=True)
class ChangedPrediction:
    image: str
    position: int
    label: str
    before: str
    after: str
    by_fold: bool  # predicted by a cross-validation fold's models, and not by the saved ones


@dataclass(frozen=True)
class Change:
    """The original and the edited model, on the same held-out images."""

    images: int
    folds: int  # of cross-validation, or 0 if only validation images were predicted
    before: float  # accuracy
    after: float
    low: float  # the 95% interval of `after` less `before`
    high: float
    within_noise: bool  # the interval holds zero
    pictures: list[ChangedPrediction]
    words: list[str]


@dataclass(frozen=True)
class Unfollowed:
    """An answer about a training image, which the retrained model contradicts."""

    image: str
    position: int
    present: bool


@dataclass(frozen=True)
class ConceptChange:
    name: str
    found_before: int | None  # training images of the pool; None for a new concept
    found_after: int
    joined: list[str]  # the classes whose rules have it now, and did not before
    left: list[str]
    answers: int  # about training images
    not_followed: list[Unfollowed]
    waiting: bool  # It came from examples, and needs answers before it can enter a rule.
    words: str


def class_changes(classes: list[str], before: Outcome, after: Outcome) -> list[ClassChange]:
    count = len(classes)
    recalls = (
        before.recalls(count).nan_to_num(),
        after.recalls(count),
    )  # A new class was never right.
    columns = (after.labels.bincount(minlength=count), *recalls)
    changes = map(ClassChange, classes, *(column.tolist() for column in columns))
    return sorted((c for c in changes if c.images), key=lambda c: -abs(c.after - c.before))


def change_between(before: Validated, after: Validated, problem: Problem, note: str = "") -> Change:
    """On the images that both predicted. `note` says why there was no cross-validation."""
    positions, old, new = np.intersect1d(before.positions, after.positions, return_indices=True)
    labels, was = before.outcome.labels.numpy()[old], before.outcome.predictions.numpy()[old]
    now, in_val = after.outcome.predictions.numpy()[new], np.isin(positions, problem.val.positions)
    table = np.stack([positions, ~in_val, labels, was, now], axis=1)[was != now].tolist()
    names = problem.classes
    changed = [
        ChangedPrediction(problem.images.name(at), at, names[y], names[a], names[b], bool(by_fold))
        for at, by_fold, y, a, b in table
    ]
    count, right = len(labels), (int((was == labels).sum()), int((now == labels).sum()))
    fixed, broken = (
        sum(c.after == c.label for c in changed),
        sum(c.before == c.label for c in changed),
    )
    low, high = paired_interval(fixed, broken, count)
    verdict = "a real gain" if low > 0 else "a real loss" if high < 0 else "within noise"
    part = f"{count:,} of the {len(problem.val):,} " if count < len(problem.val) else ""
    words = [
        f"{right[1]:,} of {count:,} held-out images are now predicted correctly "
        f"({right[1] / count:.1%}). Before, {right[0]:,} were ({right[0] / count:.1%}).",
        f"{counted(len(changed), 'prediction')} changed: {fixed:,} now right, {broken:,} now "
        f"wrong, and {len(changed) - fixed - broken:,} still wrong. That is "
        f"{100 * (fixed - broken) / count:+.1f} points (95% interval {100 * low:+.1f} to "
        f"{100 * high:+.1f}), which is {verdict}."
        if changed
        else "No prediction changed.",
        f"{in_val.sum():,} of the images are validation images. The others are training images, "
        f"predicted by {after.folds}-fold cross-validation."
        if after.folds
        else f"These are {part}validation images. {note}".strip(),
    ]
    shares = right[0] / count, right[1] / count
    return Change(count, after.folds, *shares, low, high, low <= 0 <= high, changed, words)


def paired_interval(fixed: int, broken: int, images: int) -> tuple[float, float]:
    """The 95% interval of a change in accuracy, by Bonett and Price (2012).

    A bootstrap would call four corrected images a real gain, which chance gives one time in 16.
    """
    up, down = (fixed + 1) / (images + 2), (broken + 1) / (images + 2)
    reach = _Z * math.sqrt((up + down - (up - down) ** 2) / (images + 2))
    return max(up - down - reach, -1), min(up - down + reach, 1)


def concept_changes(
    before: Pool, after: Pool, problem: Problem, names: Mapping[str, str], waiting: Sequence[str]
) -> list[ConceptChange]:
    """Each concept that was answered about, added, or moved between rules or across many images.

    `names` gives the new name of each concept that stays. Those with unfollowed answers come first.
    """
    old_names, model = {new: old for old, new in names.items()}, after.model
    old_rules, new_rules = _rules_using(before.model), _rules_using(model)
    answered, changes = _answers_checked(model, problem), []
    for name in model.concepts:
        old = old_names.get(name)
        was = None if old is None else int(before.found(old).sum())
        now, (answers, missed) = int(after.found(name).sum()), answered.get(name, (0, []))
        had, has = old_rules.get(old or "", []), new_rules.get(name, [])
        joined, left = [c for c in has if c not in had], [c for c in had if c not in has]
        moved = was is None or (has and abs(now - was) > max(2, was / 4))
        if not (answers or joined or left or moved or name in waiting):
            continue
        noes = sum(not answer.present for answer in missed)
        parts = {
            f"Found in {now:,} of {counted(len(after.names), 'training image')}"
            + ("." if was is None else f" (before: {was:,})."): True,
            f"It is now in the rule for {some(joined)}.": joined,
            f"It is no longer in the rule for {some(left)}.": left,
            f"It follows {answers - len(missed):,} of your {counted(answers, 'answer')}.": answers,
            f"It is found in {counted(noes, 'image')} where you answered no.": noes,
            f"It is not found in {counted(len(missed) - noes, 'image')} where you answered yes.": (
                len(missed) - noes
            ),
            f"It needs {CUT_ANSWERS} answers to set its cut before it can enter a rule.": (
                name in waiting
            ),
        }
        words = " ".join(sentence for sentence, applies in parts.items() if applies)
        changes.append(
            ConceptChange(name, was, now, joined, left, answers, missed, name in waiting, words)
        )
    return sorted(changes, key=lambda c: (not c.waiting, -len(c.not_followed), -c.answers))


def _rules_using(model: Model) -> dict[str, list[str]]:
    using: dict[str, list[str]] = {}
    for label, rule in model.rules().items() if model.has_rules else ():
        for concept, _ in rule:
            using.setdefault(concept, []).append(label)
    return using


def _answers_checked(model: Model, problem: Problem) -> dict[str, tuple[int, list[Unfollowed]]]:
    """For each concept, its answers about training images, and those that the model contradicts."""
    labels, train = problem.concepts.labels, problem.train
    if labels is None or not len(labels.positions) or not model.has_presence:
        return {}
    rows = np.flatnonzero(np.isin(train.positions, labels.positions))
    pool = Pool.of(
        model, train.take(rows[:: math.ceil(len(rows) / _MOST_ANSWERED)]), problem.images
    )
    shown, known = labels.of_rows(pool.rows.positions, model.concepts)
    wrong = known & (shown != (pool.scores > pool.cuts))
    return {
        name: (
            int(known[:, at].sum()),
            [
                Unfollowed(pool.names[row], int(pool.rows.positions[row]), bool(shown[row, at]))
                for row in np.flatnonzero(wrong[:, at])
            ],
        )
        for at, name in enumerate(model.concepts)
    }
