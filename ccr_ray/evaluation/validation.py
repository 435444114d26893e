"""Held-out predictions, by which sweeps, edits and reports all judge a training.

Nothing that was chosen with an image may be used to predict it. So each cross-validation fold
chooses its own concepts and rules. If it cannot, only the validation images are predicted.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.concepts import Concepts
from ccr_ray.core.problem import Problem, Rows
from ccr_ray.data.duplicates import connected, find_duplicates
from ccr_ray.embedding.encoders.vocabulary import vocabulary
from ccr_ray.method.assessment import HeldOut, assess, assess_held_out
from ccr_ray.method.calibration import calibrate, with_class_statistics
from ccr_ray.method.crops import with_crops
from ccr_ray.method.metrics import Metrics, Outcome
from ccr_ray.method.model import Model
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet

FEW_IMAGES = 100  # With fewer, one validation image is worth more than a point of accuracy.
_FOLDS, _MOST_FOLDED = 4, 5000  # More training images would make cross-validation slow.


@dataclass(frozen=True)
class Validated:
    model: Model  # calibrated
    metrics: Metrics
    outcome: Outcome
    held_out: HeldOut  # validation, then each fold, in the order of `outcome`

    @property
    def folds(self) -> int:
        return len(self.held_out) - 1

    @property
    def positions(self) -> NDArray[np.int64]:
        return np.concatenate([rows.positions for _, rows in self.held_out])


def validate(
    model: Model,
    data: TrainingSet,
    problem: Problem,
    folds: int = 0,
    on_epoch: Callable[[int, int], object] | None = None,
    *,
    by_fold: Sequence[Concepts] = (),
) -> Validated:
    """Predict the validation images with `model`, and each fold with a model of the other folds.

    `model` was trained from `problem.concepts`. If training images helped to choose those, there
    is no cross-validation, unless `by_fold` has candidates that were chosen without each fold.
    """
    chosen = chosen_with_images(problem.concepts)
    parts = folds_of(data, problem, 0 if chosen and not by_fold else folds, model.seed)
    model = replace(model, origin="model" if chosen else problem.concepts.origin)
    held_out = [(with_class_statistics(model, data), problem.val)]
    for number, (rest, fold) in enumerate(parts):
        concepts = by_fold[number] if by_fold else problem.concepts
        other = fit(rest, concepts, model.params, seed=model.seed, on_epoch=on_epoch)
        held_out.append((with_class_statistics(other, rest), fold))
    held_out = _without_examples(held_out, problem)
    held_out[0] = calibrate(held_out), held_out[0][1]
    return Validated(held_out[0][0], *assess_held_out(held_out, problem.references), held_out)


def validate_one(model: Model, data: TrainingSet, problem: Problem) -> Validated:
    """For a single training. Its `metrics` are of the validation images alone."""
    judged = validate(model, data, problem, default_folds(problem))
    model = with_crops(judged.model, problem.images)
    return replace(judged, model=model, metrics=assess(model, problem.val, problem.references)[0])


def default_folds(problem: Problem) -> int:
    """Cross-validate where validation is small, and each fold can repeat the training."""
    return 0 if chosen_with_images(problem.concepts) else folds_for_size(problem)


def folds_for_size(problem: Problem) -> int:
    return _FOLDS if len(problem.val) < FEW_IMAGES and len(problem.train) < _MOST_FOLDED else 0


def chosen_with_images(concepts: Concepts) -> bool:
    """Whether the training images influenced these candidates, even by way of a person."""
    return (
        concepts.origin == "model"
        or bool(concepts.constraints.fixed)
        or any(pattern.source == "discovered" for pattern in concepts.patterns.values())
        or (concepts.origin == "list" and is_suggested(concepts.names))
    )


def is_suggested(phrases: Sequence[str]) -> bool:
    """Whether a list has only built-in phrases, as those that `suggest` and `train` write do."""
    return bool(phrases) and set(phrases) <= set(vocabulary())


def folds_of(
    data: TrainingSet, problem: Problem, folds: int, seed: int
) -> list[tuple[TrainingSet, Rows]]:
    """For each fold, the other training images and the fold. They are cached on `data`."""
    if not folds:
        return []
    if data.folded is None or data.folded[0] != (folds, seed):
        splits = split_folds(problem.train.y, _inseparable(problem), folds, seed)
        pairs = [(data.part(rest), problem.train.take(fold)) for rest, fold in splits]
        data.folded = (folds, seed), pairs
    return data.folded[1]


def split_folds(
    y: NDArray[np.int64], groups: NDArray[np.int64], folds: int, seed: int
) -> list[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """The rows outside and inside each fold. Classes are spread evenly, and groups stay whole."""
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold  # It imports slowly.

    count = len(np.unique(groups))
    folds = min(folds, count)
    if folds < 2:
        return []
    # Stratifying many groups is slow, and a random split of them is about as even.
    stratify = count <= _MOST_FOLDED and np.bincount(y).max() >= folds
    splitter = (StratifiedGroupKFold if stratify else GroupKFold)(
        folds, shuffle=True, random_state=seed % 2**32
    )
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of very small classes
        return [
            (rest, fold) for rest, fold in splitter.split(y, y, groups) if len(rest) * len(fold)
        ]


def _inseparable(problem: Problem) -> NDArray[np.int64]:
    """A number for each training row, which it shares with its group and with its duplicates."""
    train, links = problem.train, list(find_duplicates([problem.train.x], problem.train.y))
    if problem.train_groups is not None:
        grouped = np.flatnonzero([bool(group) for group in problem.train_groups])
        names = problem.train_groups[grouped].astype(str)
        _, firsts, numbers = np.unique(names, return_index=True, return_inverse=True)
        links.append(np.stack([grouped[firsts[numbers]], grouped], axis=1))
    return connected(len(train), np.concatenate(links))


def _without_examples(held_out: HeldOut, problem: Problem) -> list[tuple[Model, Rows]]:
    """Leave out the images that are examples of a concept, with their groups."""
    drawn = [p for p in held_out[0][0].patterns.values() if p.source == "examples"]
    used = [crop.position for p in drawn for crop in p.crops if crop.position is not None]
    if not used:
        return list(held_out)
    if len(held_out) > 1:
        groups, positions = _inseparable(problem), problem.train.positions
        used += positions[np.isin(groups, groups[np.isin(positions, used)])].tolist()
    return [
        (model, rows.take(np.flatnonzero(~np.isin(rows.positions, used))) or rows)
        for model, rows in held_out
    ]
