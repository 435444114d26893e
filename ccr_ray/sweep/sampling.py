"""Drawing a trial's config from a search space that is narrowed to the user's limits."""

from __future__ import annotations

import math
import statistics
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from optuna.samplers import BaseSampler, PartialFixedSampler, TPESampler
from scipy.optimize import brentq

from ccr_ray.core.concepts import Concepts
from ccr_ray.method.config import DISCOVER, TrainConfig, is_whole
from ccr_ray.method.dispersion import auto_factor, disperse, factor_of_share, folding_factor
from ccr_ray.method.metrics import distances
from ccr_ray.method.tensors import as_tensor
from ccr_ray.sweep.front import is_candidate
from ccr_ray.sweep.objectives import bounded_by, named
from ccr_ray.sweep.space import SHARE, Limits, Range, Space
from ccr_ray.sweep.trial import TrialRecord

# Dispersion and refinement move a concept at nearly a right angle, so their squares add. The most
# active concepts move more than the average one, and this factor leaves room for that.
_DRIFT_ROOM = 1.2
# What sets the length of explanations, and where on its logarithmic range the first trials lie.
_ALONG_THE_FRONT = {"length": (0.25, 0.0, 0.5, 1.0, 0.125), "false_alarms": (0.0, 1.0, 0.3, 0.8)}
_RANDOM_TRIALS = 4  # after the starting points, which all share the recipe's learning rates


class NarrowedSpace:
    """A search space for one set of concepts, with its ranges capped by `limits`."""

    def __init__(
        self,
        space: Space,
        concepts: Concepts,
        limits: Limits | None = None,
        base: TrainConfig | None = None,
    ) -> None:
        self._space, self.limits = space, limits or Limits()
        self._base, self._texts = base or space.base, as_tensor(concepts.vectors)
        self._auto, self._folding = auto_factor(self._texts), folding_factor(self._texts)
        self._has_rules = bool(space.example().rule_size)
        # Whether dispersion counts towards --max-drift. Rules measure their drift after it.
        bounded = bounded_by("max_drift", named(space.objectives)).name
        self._counts_dispersion = bounded == "text_drift" and not self._has_rules
        ceilings = {"length": min(self.limits.max_concepts or math.inf, len(self._texts))}
        if (drift := self.limits.max_drift) is not None:
            ceilings["radius"] = drift
            if self._counts_dispersion and self._auto > 1:
                factor = self._factor_at(drift / _DRIFT_ROOM)
                ceilings |= {"dispersion": factor, SHARE: (factor - 1) / (self._auto - 1)}
        self._ranges = {
            name: _capped(name, values, ceilings.get(name, math.inf))
            for name, values in space.search.items()
        }

    def sampler(self, number: int, records: Sequence[TrialRecord], seed: int) -> BaseSampler:
        """Starting points, then TPE. With limits, every other trial uses all that they allow."""
        starts = self.starting_points()
        fixed = self.at_limits(_growth(records)) if number % 2 else {}
        fixed = starts[number] if number < len(starts) else fixed
        return tpe_sampler(fixed, len(starts) + _RANDOM_TRIALS, seed)

    def suggest(self, trial: optuna.Trial) -> TrainConfig:
        """Draw the trial's config. Parameters that the trial already has are kept."""
        point = dict(trial.params)
        for name, r in self._ranges.items():
            if name in point:
                continue
            if r.choices:
                point[name] = trial.suggest_categorical(name, r.choices)
            elif is_whole(name):
                point[name] = trial.suggest_int(name, int(r.low), int(r.high), log=r.log)
            else:
                point[name] = trial.suggest_float(name, r.low, r.high, log=r.log)
        return self.config(point)

    def config(self, point: Mapping[str, Any]) -> TrainConfig:
        values = self._space.fixed | dict(point)
        if SHARE in values:
            share = values.pop(SHARE)
            values["dispersion"] = share if self._has_rules else factor_of_share(share, self._auto)
        config = self._base.updated(values)
        if self._has_rules and (most := self.limits.max_concepts) and "length" not in values:
            config = config.updated({"length": max(int(min(most, config.length or most)), 1)})
        radii, limit = self._ranges.get("radius"), self.limits.max_drift
        if self._counts_dispersion and limit and radii and not radii.choices:
            # The radius gets only what dispersion leaves of the limit.
            factor = self._auto if config.dispersion == "auto" else config.dispersion
            spent = _DRIFT_ROOM * self._drift(factor) if factor < self._folding else math.inf
            if 0 < spent < limit:
                left = max(math.sqrt(limit**2 - spent**2), radii.low)
                config = config.updated({"radius": min(point["radius"], left)})
        return config

    def starting_points(self) -> list[dict[str, Any]]:
        """The recipe's own settings, then the same along the front: shorter, longer, unrefined."""
        first = self._nearest({name: self._recipe_value(name) for name in self._ranges})
        points = [first := first | self.at_limits()]
        for name, shares in _ALONG_THE_FRONT.items():
            if (r := self._ranges.get(name)) and not r.choices:
                values = (r.low * (r.high / r.low) ** share for share in shares)
                points += [first | self._nearest({name: value}) for value in values]
                break
        if "discover" in first:  # With phrases alone, to show what patterns add to the accuracy.
            points.append(first | self._nearest({"discover": 0}))
        if "radius" in first:
            points.insert(3, points[len(points) > 1] | self._nearest({"radius": 0.0}))
        return [point for at, point in enumerate(points) if point not in points[:at]]

    def at_limits(self, growth: float = 1.0) -> dict[str, Any]:
        """The values that use all that the limits allow, which usually gives the best accuracy.

        `growth` is the ratio of measured explanation length to `length` in earlier trials.
        """
        if self.limits == Limits():
            return {}
        limits = self.limits.over(self._space.choose)  # The space's limits also bind the choice.
        wanted: dict[str, Any] = {}
        if limits.max_concepts is not None:
            wanted["length"] = math.floor(limits.max_concepts / growth)
        if limits.max_drift is not None:
            wanted["radius"] = limits.max_drift
            if self._counts_dispersion:
                wanted |= {SHARE: 0.0, "dispersion": 1.0}
        return self._nearest(wanted)

    def _recipe_value(self, name: str) -> Any:
        factor = self._auto if self._base.dispersion == "auto" else self._base.dispersion
        if name == SHARE and self._has_rules:
            return self._base.dispersion
        if name == SHARE:
            return (factor - 1) / (self._auto - 1) if self._auto > 1 else 0.0
        if name == "discover" and self._base.discover == "auto":
            return DISCOVER
        return factor if name == "dispersion" else getattr(self._base, name)

    def _nearest(self, wanted: Mapping[str, Any]) -> dict[str, Any]:
        """For each of these parameters that is searched, the nearest value in its range."""
        return {n: _clip(n, v, self._ranges[n]) for n, v in wanted.items() if n in self._ranges}

    def _drift(self, factor: float) -> float:
        return distances(disperse(self._texts, factor), self._texts).mean().item()

    def _factor_at(self, drift: float) -> float:
        """The dispersion that moves the concepts by `drift` on average."""
        highest = self._folding * 0.999
        if self._drift(highest) <= drift:
            return highest
        return float(brentq(lambda factor: self._drift(factor) - drift, 1, highest, xtol=1e-4))


def tpe_sampler(fixed: dict[str, Any], random_trials: int, seed: int) -> BaseSampler:
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        tpe = TPESampler(n_startup_trials=random_trials, seed=seed)
        return PartialFixedSampler(fixed, tpe) if fixed else tpe


def _growth(records: Sequence[TrialRecord]) -> float:
    """Under a fixed λ, explanations lengthen in training. This is the upper quartile of that."""
    ratios = [r.val.ael / r.params.length for r in records if is_candidate(r) and r.params.length]
    return statistics.quantiles(ratios, method="inclusive")[2] if len(ratios) > 1 else 1.0


def _capped(name: str, values: Range, ceiling: float) -> Range:
    if values.choices:  # Optuna refuses choices that change within a study.
        return values
    high = min(values.high, ceiling)
    if is_whole(name):
        high = max(int(high), min(values.low, 1))
    elif values.log and high <= 0:
        high = values.low
    return Range(low=min(values.low, high), high=high, log=values.log)


def _clip(name: str, value: Any, values: Range) -> Any:
    if values.choices:
        numbers = [c for c in values.choices if {type(c), type(value)} <= {int, float}]
        nearest = min(numbers, key=lambda choice: abs(choice - value), default=values.choices[0])
        return value if value in values.choices else nearest
    if not isinstance(value, int | float):  # such as `auto`
        value = (values.low + values.high) / 2
    value = min(max(value, values.low), values.high)
    return round(value) if is_whole(name) else value
