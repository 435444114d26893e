"""What a change to a model did: to its accuracy, to each class and to each picture."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.bootstrap import paired_difference
from ccr_ray.method.metrics import Outcome


@dataclass(frozen=True)
class ClassChange:
    name: str
    images: int
    before: float  # recall on validation
    after: float


@dataclass(frozen=True)
class ChangedAnswer:
    image: str
    position: int
    label: str
    before: str
    after: str


@dataclass(frozen=True)
class Change:
    """Both models on the same images, none of which the model that answers it learnt from."""

    images: int
    folds: int  # of the training images, beside validation; 0 where validation is large
    before: float  # accuracy
    after: float
    low: float  # the 95% interval of `after` less `before`
    high: float
    within_noise: bool  # the interval holds zero
    pictures: list[ChangedAnswer]


def class_changes(classes: list[str], before: Outcome, after: Outcome) -> list[ClassChange]:
    count = len(classes)
    columns = (before.labels.bincount(minlength=count), before.recalls(count), after.recalls(count))
    changes = map(ClassChange, classes, *(column.tolist() for column in columns))
    return sorted((c for c in changes if c.images), key=lambda c: -abs(c.after - c.before))


def change_between(
    before: Outcome, after: Outcome, positions: NDArray[np.int64], problem: Problem, folds: int
) -> Change:
    """`positions` are those of the outcomes' images."""
    difference = paired_difference([after], [before])
    differ = (before.predictions != after.predictions).numpy()
    columns = (
        positions,
        before.labels.numpy(),
        before.predictions.numpy(),
        after.predictions.numpy(),
    )
    pictures = [
        ChangedAnswer(problem.images.name(at), at, *(problem.classes[number] for number in numbers))
        for at, *numbers in np.stack(columns, axis=1)[differ].tolist()
    ]
    return Change(
        *(len(positions), folds, before.accuracy, after.accuracy, difference.low, difference.high),
        within_noise=difference.low <= 0 <= difference.high,
        pictures=pictures,
    )
