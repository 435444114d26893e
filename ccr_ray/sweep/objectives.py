"""What a sweep optimises. A field of `Metrics` is an objective if it has metadata."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable
from dataclasses import dataclass

from ccr_ray.method.metrics import Metrics


@dataclass(frozen=True, kw_only=True)
class Objective:
    name: str  # a field of `Metrics`
    label: str  # its name in tables and plots
    resolution: float  # values that round to one multiple of it are equal; 0 compares exactly
    maximise: bool = False
    limit: str | None = None  # the field of `Limits` that bounds it
    # The worst value that hypervolume counts. Above 1, the objective is a count on a logarithmic
    # scale. A maximised objective is a share, and its worst value is 0.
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


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """Accuracy first, then other maximised objectives. A sweep chooses its model by the first."""
    ranks = {name: rank for rank, name in enumerate(_FIRST)}
    return tuple(sorted(names, key=lambda n: (not OBJECTIVES[n].maximise, ranks.get(n, math.inf))))


def bounded_by(limit: str, objectives: Objectives) -> Objective:
    """What a limit applies to: the objective that names it, or else `ael` or `text_drift`."""
    return next(o for o in (*objectives, *named(("ael", "text_drift"))) if o.limit == limit)


def weakly_dominates(first: Metrics, second: Metrics, objectives: Objectives) -> bool:
    """Whether `first` is at least as good as `second` on every objective."""
    return all(objective.cost(first) <= objective.cost(second) for objective in objectives)
