"""What a change to a model did to each class."""

from __future__ import annotations

from dataclasses import dataclass

from ccr_ray.method.metrics import Outcome


@dataclass(frozen=True)
class ClassChange:
    name: str
    images: int
    before: float  # recall on validation
    after: float


def class_changes(classes: list[str], before: Outcome, after: Outcome) -> list[ClassChange]:
    count = len(classes)
    columns = (before.labels.bincount(minlength=count), before.recalls(count), after.recalls(count))
    changes = map(ClassChange, classes, *(column.tolist() for column in columns))
    return sorted((c for c in changes if c.images), key=lambda c: -abs(c.after - c.before))
