"""What a sweep optimises. A metric becomes an objective by its entry in `Metrics`."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable
from dataclasses import dataclass

from ccr_ray.method.metrics import Metrics

FEWEST, MOST = 2, 5


@dataclass(frozen=True, kw_only=True)
class Objective:
    name: str  # a field of `Metrics`
    label: str  # in words
    resolution: float  # values that round to one multiple of it are equal; 0 compares exactly
    maximise: bool = False
    limit: str | None = None  # the field of `Limits` that bounds it
    # Where hypervolume is measured from. Above 1 the objective is a count, on a logarithmic scale.
    # One that is maximised is a share, measured from 0.
    reference: float = 1.0

    def of(self, metrics: Metrics) -> float:
        """Its value, or the worst where it cannot be computed."""
        value: float | None = getattr(metrics, self.name)
        return (0.0 if self.maximise else self.reference) if value is None else value

    def cost(self, metrics: Metrics) -> float:
        """Its value at its resolution, signed so that lower is better."""
        value = self.of(metrics)
        if self.resolution:
            value = round(value / self.resolution) * self.resolution
        return -value if self.maximise else value

    def normalised(self, metrics: Metrics) -> float:
        """0 at its best, and 1 at the reference point."""
        value = self.of(metrics)
        if self.maximise:
            return 1 - value
        return math.log(max(value, 1), self.reference) if self.reference > 1 else value

    def shown(self, metrics: Metrics) -> str:
        value = self.of(metrics)
        return f"{value:.1%}" if self.maximise else f"{value:.{1 if self.reference > 1 else 3}f}"


Objectives = tuple[Objective, ...]
OBJECTIVES = {
    field.name: Objective(name=field.name, **field.metadata)
    for field in dataclasses.fields(Metrics)
    if field.metadata
}
_FIRST = ("accuracy", "balanced_accuracy", "ael", "text_drift", "aced")


def named(names: Iterable[str], *, rounded: bool = True) -> Objectives:
    objectives = (OBJECTIVES[name] for name in names)
    return tuple(o if rounded else dataclasses.replace(o, resolution=0) for o in objectives)


def in_order(names: Iterable[str]) -> list[str]:
    """Accuracy leads, then whatever else is maximised. A sweep chooses by the first."""

    def rank(name: str) -> tuple[bool, int]:
        return not OBJECTIVES[name].maximise, _FIRST.index(name) if name in _FIRST else len(_FIRST)

    return sorted(names, key=rank)


def bounded_by(limit: str, objectives: Objectives) -> Objective:
    """What a limit applies to: the objective that names it, or else `ael` or `text_drift`."""
    return next(o for o in (*objectives, *named(("ael", "text_drift"))) if o.limit == limit)
