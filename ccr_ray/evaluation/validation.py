"""Judging a trained model on images that it did not learn from, and calibrating it there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.problem import Problem, Rows
from ccr_ray.data.duplicates import connected, find_duplicates
from ccr_ray.method.assessment import HeldOut, assess, assess_held_out
from ccr_ray.method.calibration import calibrate, with_class_statistics
from ccr_ray.method.crops import with_crops
from ccr_ray.method.metrics import Metrics, Outcome
from ccr_ray.method.model import Model
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet

FEW_IMAGES = 100  # With fewer, one validation image is worth more than a point of accuracy.
_FOLDS = 4


@dataclass(frozen=True)
class Validated:
    model: Model  # calibrated
    metrics: Metrics
    outcome: Outcome
    held_out: HeldOut  # what was judged, in the order of `outcome`


def validate(
    model: Model,
    data: TrainingSet,
    problem: Problem,
    folds: int = 0,
    on_epoch: Callable[[int, int], object] | None = None,
) -> Validated:
    """On the validation images and, with `folds`, on each fold of train by a model of the rest.

    Each of those chooses its own concepts from `problem.concepts`, as `model` did.
    """
    held_out = [(with_class_statistics(model, data), problem.val)]
    for rest, fold in folds_of(data, problem, folds, model.seed):
        other = fit(rest, problem.concepts, model.params, seed=model.seed, on_epoch=on_epoch)
        held_out.append((with_class_statistics(other, rest), fold))
    held_out[0] = calibrate(held_out), problem.val
    return Validated(held_out[0][0], *assess_held_out(held_out, problem.references), held_out)


def validate_one(model: Model, data: TrainingSet, problem: Problem) -> Validated:
    """For a single training: measured on validation alone, but calibrated on folds too if small."""
    judged = validate(model, data, problem, default_folds(problem))
    model = with_crops(judged.model, problem.images)
    return Validated(model, *assess(model, problem.val, problem.references), judged.held_out[:1])


def default_folds(problem: Problem) -> int:
    """Cross-validate where validation is small, and train is not so large that it would be slow."""
    return _FOLDS if len(problem.val) < FEW_IMAGES and len(problem.train) < 50 * FEW_IMAGES else 0


def fold_numbers(
    y: NDArray[np.int64], groups: NDArray[np.object_] | None, folds: int, seed: int
) -> NDArray[np.int64]:
    """Each row's fold. Every class is dealt evenly among the folds, and a group stays whole."""
    names = [f"row {n}" for n in range(len(y))]
    if groups is not None:
        names = [f"group {g}" if g else row for g, row in zip(groups, names, strict=True)]
    _, firsts, units = np.unique(names, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(firsts)), y[firsts]))
    return (np.argsort(order) % folds)[units]


def _inseparable(problem: Problem) -> NDArray[np.object_]:
    """A name for each training row, which it shares with its group and with its duplicates."""
    train, links = problem.train, list(find_duplicates([problem.train.x], problem.train.y))
    if problem.train_groups is not None:
        grouped = np.flatnonzero([bool(group) for group in problem.train_groups])
        names = problem.train_groups[grouped].astype(str)
        _, firsts, numbers = np.unique(names, return_index=True, return_inverse=True)
        links.append(np.stack([grouped[firsts[numbers]], grouped], axis=1))
    return connected(len(train), np.concatenate(links)).astype(str).astype(object)


def folds_of(
    data: TrainingSet, problem: Problem, folds: int, seed: int
) -> list[tuple[TrainingSet, Rows]]:
    """For each fold, the rest of train and the fold. Trainings of `data` share these sets."""
    if not folds:
        return []
    if data.folded is None or data.folded[0] != (folds, seed):
        numbers = fold_numbers(problem.train.y, _inseparable(problem), folds, seed)
        pairs = [
            (data.part(np.flatnonzero(~held)), problem.train.take(np.flatnonzero(held)))
            for held in (numbers == number for number in np.unique(numbers))
            if not held.all()
        ]
        data.folded = (folds, seed), pairs
    return data.folded[1]
