"""What retraining changed: accuracy, predictions and concepts, in figures and in sentences."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ccr_ray.core.errors import some
from ccr_ray.core.problem import Problem
from ccr_ray.data.names import counted
from ccr_ray.evaluation.intervals import paired_interval
from ccr_ray.evaluation.questions import CUT_ANSWERS, Pool
from ccr_ray.evaluation.validation import Validated
from ccr_ray.method.metrics import Outcome
from ccr_ray.method.model import Model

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
    low: float  # the 95% interval of `after` minus `before`
    high: float
    within_noise: bool  # the interval includes zero
    pictures: list[ChangedPrediction]  # named as in the edit.json of earlier versions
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
    waiting: bool  # made from examples, and needs answers before it can enter a rule
    words: str


def class_changes(classes: list[str], before: Outcome, after: Outcome) -> list[ClassChange]:
    images = after.labels.bincount(minlength=len(classes)).tolist()
    was, now = (side.recalls(len(classes)).nan_to_num().tolist() for side in (before, after))
    changes = map(ClassChange, classes, images, was, now)
    return sorted((c for c in changes if c.images), key=lambda c: -abs(c.after - c.before))


def change_between(before: Validated, after: Validated, problem: Problem, note: str) -> Change:
    """Compare on the images that both predicted. `note` says why there is no cross-validation."""
    positions, old, new = np.intersect1d(before.positions, after.positions, return_indices=True)
    labels, was = before.outcome.labels.numpy()[old], before.outcome.predictions.numpy()[old]
    now, in_val = after.outcome.predictions.numpy()[new], np.isin(positions, problem.val.positions)
    names, count = problem.classes, len(labels)
    changed = [
        ChangedPrediction(problem.images.name(at), at, names[y], names[a], names[b], bool(by_fold))
        for at, y, a, b, by_fold in np.c_[positions, labels, was, now, ~in_val][was != now].tolist()
    ]
    was_right, right = int((was == labels).sum()), int((now == labels).sum())
    fixed = sum(one.after == one.label for one in changed)
    broken = sum(one.before == one.label for one in changed)
    low, high = paired_interval(fixed, broken, count)
    verdict = "a real gain" if low > 0 else "a real loss" if high < 0 else "within noise"
    part = f"{count:,} of the {len(problem.val):,} " if count < len(problem.val) else ""
    words = [
        f"{right:,} of {count:,} held-out images are now predicted correctly "
        f"({right / count:.1%}). Before, {was_right:,} were ({was_right / count:.1%}).",
        f"{counted(len(changed), 'prediction')} changed: {fixed:,} now right, {broken:,} now "
        f"wrong, and {len(changed) - fixed - broken:,} still wrong. That is "
        f"{100 * (fixed - broken) / count:+.1f} points (95% interval {100 * low:+.1f} to "
        f"{100 * high:+.1f}), which is {verdict}."
        if changed
        else "No prediction changed.",
        f"Each was predicted by a model that did not learn from it: {in_val.sum():,} by the saved "
        f"model, and {(~in_val).sum():,} in {after.folds}-fold cross-validation."
        if after.folds
        else f"These are {part}validation images. {note}".strip(),
    ]
    shares = was_right / count, right / count
    return Change(count, after.folds, *shares, low, high, low <= 0 <= high, changed, words)


def concept_changes(
    before: Pool, after: Pool, problem: Problem, names: Mapping[str, str], waiting: Sequence[str]
) -> list[ConceptChange]:
    """Each concept that is new, has answers, changed rules, or is found far more or less often.

    `names` maps the old name of each remaining concept to its new one.
    """
    old_names, changes = {new: old for old, new in names.items()}, []
    old_rules, new_rules = _rules_using(before.model), _rules_using(after.model)
    answered = _answers_checked(after.model, problem)
    for name in after.model.concepts:
        old = old_names.get(name)
        was = None if old is None else int(before.found(old).sum())
        now, (answers, missed) = int(after.found(name).sum()), answered.get(name, (0, []))
        had, has = old_rules.get(old or "", []), new_rules.get(name, [])
        joined, left = [c for c in has if c not in had], [c for c in had if c not in has]
        moved, waits = was is None or (has and abs(now - was) > max(2, was / 4)), name in waiting
        if not (answers or joined or left or moved or waits):
            continue
        yeses = sum(answer.present for answer in missed)
        noes, earlier = len(missed) - yeses, "" if was is None else f" (before: {was:,})"
        sentences = {
            f"Found in {now:,} of {counted(len(after.names), 'training image')}{earlier}.": True,
            f"It is now in the rule for {some(joined)}.": joined,
            f"It is no longer in the rule for {some(left)}.": left,
            f"It follows {answers - len(missed):,} of your {counted(answers, 'answer')}.": answers,
            f"It is found in {counted(noes, 'image')} where you answered no.": noes,
            f"It is not found in {counted(yeses, 'image')} where you answered yes.": yeses,
            f"It needs {CUT_ANSWERS} answers before it can enter a rule.": waits,
        }
        words = " ".join(sentence for sentence, applies in sentences.items() if applies)
        changes.append(ConceptChange(name, was, now, joined, left, answers, missed, waits, words))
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
    rows = rows[:: math.ceil(len(rows) / _MOST_ANSWERED)]
    pool = Pool.of(model, train.take(rows), problem.images)
    shown, known = labels.of_rows(pool.rows.positions, model.concepts)
    checked: dict[str, tuple[int, list[Unfollowed]]]
    checked = {c: (n, []) for c, n in zip(model.concepts, known.sum(axis=0).tolist(), strict=True)}
    for row, at in np.argwhere(known & (shown != (pool.scores > pool.cuts))):
        answer = Unfollowed(pool.names[row], int(pool.rows.positions[row]), bool(shown[row, at]))
        checked[model.concepts[at]][1].append(answer)
    return checked
