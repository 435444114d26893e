"""A search space made concrete for one concept set, and narrowed to the user's limits."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from scipy.optimize import brentq

from ccr_ray.core.concepts import Concepts
from ccr_ray.method.config import DISCOVER, TrainConfig, is_whole
from ccr_ray.method.dispersion import auto_factor, disperse, factor_of_share, folding_factor
from ccr_ray.method.metrics import distances
from ccr_ray.method.tensors import as_tensor
from ccr_ray.sweep.objectives import bounded_by, named
from ccr_ray.sweep.space import SHARE, Limits, Range, Space

# Dispersion and refinement move a concept at nearly a right angle, so their squares add. The
# concepts that fire most are not average ones, and this leaves room for that.
_DRIFT_ROOM = 1.2
# What sets the length of explanations, and where on its logarithmic range the first trials lie.
_ALONG_THE_FRONT = {"length": (0.25, 0.0, 0.5, 1.0, 0.125), "false_alarms": (0.0, 1.0, 0.3, 0.8)}


class NarrowedSpace:
    def __init__(
        self,
        space: Space,
        concepts: Concepts,
        limits: Limits | None = None,
        base: TrainConfig | None = None,
    ) -> None:
        self.original, self.limits = space, limits or Limits()
        self._base, self._texts = base or space.base, as_tensor(concepts.vectors)
        self._auto, self._folding = auto_factor(self._texts), folding_factor(self._texts)
        self._has_rules = bool(space.first.rule_size)
        bounded = bounded_by("max_drift", named(space.objectives)).name
        # Whether dispersion counts towards the drift that is limited. A rule's starts after it.
        self._bounds_drift = bounded == "text_drift" and not self._has_rules
        self._drift_limit = self.limits.max_drift if self._bounds_drift else None
        ceilings = {
            "length": min(self.limits.max_concepts or math.inf, len(self._texts)),
            "radius": self.limits.max_drift,
        }
        if self._drift_limit is not None and self._auto > 1:
            factor = self._factor_at(self._drift_limit / _DRIFT_ROOM)
            ceilings |= {"dispersion": factor, SHARE: (factor - 1) / (self._auto - 1)}
        self.distributions = {
            name: _distribution(name, values, ceilings.get(name))
            for name, values in space.search.items()
        }

    def suggest(self, trial: optuna.Trial) -> TrainConfig:
        """Draw the trial's point, or read it back if it is already drawn."""
        point = dict(trial.params)
        for name, d in self.distributions.items():
            if name in point:
                continue
            if isinstance(d, CategoricalDistribution):
                point[name] = trial.suggest_categorical(name, d.choices)
            elif isinstance(d, IntDistribution):
                point[name] = trial.suggest_int(name, d.low, d.high, log=d.log)
            elif isinstance(d, FloatDistribution):
                point[name] = trial.suggest_float(name, d.low, d.high, log=d.log)
        return self.config(point)

    def config(self, point: Mapping[str, Any]) -> TrainConfig:
        values = self.original.fixed | dict(point)
        if SHARE in values:
            share = values.pop(SHARE)
            values["dispersion"] = share if self._has_rules else factor_of_share(share, self._auto)
        config = self._base.updated(values)
        if self._has_rules and (most := self.limits.max_concepts) and "length" not in values:
            config = config.updated(
                {"length": max(math.floor(min(most, config.length or most)), 1)}
            )
        radii = self.distributions.get("radius")
        if self._drift_limit is not None and isinstance(radii, FloatDistribution):
            # The radius gets only what dispersion leaves of the limit.
            factor = self._auto if config.dispersion == "auto" else config.dispersion
            spent = _DRIFT_ROOM * self._drift(factor) if factor < self._folding else math.inf
            if 0 < spent < self._drift_limit:
                left = max(math.sqrt(self._drift_limit**2 - spent**2), radii.low)
                config = config.updated({"radius": min(point["radius"], left)})
        return config

    def starting_points(self) -> list[dict[str, Any]]:
        """The recipe's own settings, then the same along the front: shorter, longer, unrefined."""
        first = {name: self._nearest(name, self._recipe_value(name)) for name in self.distributions}
        first |= self.at_limits()
        points = [first]
        for name, shares in _ALONG_THE_FRONT.items():
            d = self.distributions.get(name)
            if isinstance(d, IntDistribution | FloatDistribution):
                values = (d.low * (d.high / d.low) ** share for share in shares)
                points += [first | {name: self._nearest(name, value)} for value in values]
                break
        if "discover" in first:  # What accuracy costs in words.
            points.append(first | {"discover": self._nearest("discover", 0)})
        if "radius" in first:
            points.insert(3, points[len(points) > 1] | {"radius": self._nearest("radius", 0.0)})
        return [point for at, point in enumerate(points) if point not in points[:at]]

    def at_limits(self, growth: float = 1.0) -> dict[str, Any]:
        """Where the most accurate model within the limits usually is: with all they allow.

        `growth` is how much longer than their `length` explanations have come out.
        """
        if self.limits == Limits():
            return {}
        # The limit that was not given will still bind the choice.
        limits = self.limits.over(self.original.choose)
        wanted: dict[str, Any] = {}
        if limits.max_concepts is not None:
            wanted["length"] = math.floor(limits.max_concepts / growth)
        if limits.max_drift is not None:
            wanted["radius"] = limits.max_drift
            if self._bounds_drift:
                wanted |= {SHARE: 0.0, "dispersion": 1.0}
        return {
            n: self._nearest(n, value) for n, value in wanted.items() if n in self.distributions
        }

    def _recipe_value(self, name: str) -> Any:
        factor = self._auto if self._base.dispersion == "auto" else self._base.dispersion
        if name == SHARE and self._has_rules:
            return self._base.dispersion
        if name == SHARE:
            return (factor - 1) / (self._auto - 1) if self._auto > 1 else 0.0
        if name == "discover" and self._base.discover == "auto":
            return DISCOVER
        return factor if name == "dispersion" else getattr(self._base, name)

    def _nearest(self, name: str, value: Any) -> Any:
        d = self.distributions[name]
        if isinstance(d, CategoricalDistribution):
            numbers = [c for c in d.choices if _is_number(c)] if _is_number(value) else []
            fallback = min(numbers, key=lambda c: abs(c - value), default=d.choices[0])
            return value if value in d.choices else fallback
        assert isinstance(d, IntDistribution | FloatDistribution)
        value = min(max(value if _is_number(value) else (d.low + d.high) / 2, d.low), d.high)
        return round(value) if isinstance(d, IntDistribution) else value

    def _drift(self, factor: float) -> float:
        return distances(disperse(self._texts, factor), self._texts).mean().item()

    def _factor_at(self, drift: float) -> float:
        """The dispersion that moves the concepts by `drift` on average."""
        highest = self._folding * 0.999
        if self._drift(highest) <= drift:
            return highest
        return float(brentq(lambda factor: self._drift(factor) - drift, 1, highest, xtol=1e-4))


def _distribution(name: str, values: Range, ceiling: float | None) -> BaseDistribution:
    # Optuna refuses choices that change within a study, so limits leave them alone.
    if values.choices is not None:
        return CategoricalDistribution(values.choices)
    assert values.low is not None
    assert values.high is not None
    high = values.high if ceiling is None else min(values.high, ceiling)
    if is_whole(name):
        high = max(int(high), min(int(values.low), 1))
        return IntDistribution(min(int(values.low), high), high, log=values.log)
    low = values.low if values.log and high <= 0 else min(values.low, high)
    return FloatDistribution(low, max(low, high), log=values.log)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
