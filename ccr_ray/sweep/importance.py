"""Which searched parameters affect each objective, as far as the trials can show.

This is forward stepwise regression on ranks. A parameter that determines an objective takes all
of its variance, and one that the sampler only moved along with it takes none. Optuna's own
importances always sum to 1, so they would name a cause for pure noise.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from ccr_ray.sweep.front import is_candidate
from ccr_ray.sweep.objectives import named
from ccr_ray.sweep.space import SHARE, Space
from ccr_ray.sweep.trial import TrialRecord

FEWEST_TRIALS = 10
_SIGNIFICANCE = 0.01
_SPARE_TRIALS = 4  # the fewest degrees of freedom that a fit must leave

Matrix = NDArray[np.float64]  # a row for each trial


def importances(space: Space, records: list[TrialRecord]) -> dict[str, dict[str, float]]:
    """Objective -> parameter -> the share of the variance in the objective's ranks that it adds.

    A parameter whose share could be chance is left out, and so is an objective with none.
    """
    trials = list(filter(is_candidate, records))
    if len(trials) < FEWEST_TRIALS:
        return {}
    terms = {n: _terms([getattr(t.params, n) for t in trials]) for n in searched_parameters(space)}
    shares = {
        objective.name: _select(stats.rankdata([objective.cost(t.val) for t in trials]), terms)
        for objective in named(space.objectives)
    }
    return {name: found for name, found in shares.items() if found}


def searched_parameters(space: Space) -> list[str]:
    """Their names in `TrainConfig`."""
    return ["dispersion" if name == SHARE else name for name in space.search]


def _terms(values: Sequence[Any]) -> Matrix:
    """A column for each of a few distinct values, or else a polynomial in their ranks."""
    distinct = list(dict.fromkeys(values))
    if len(distinct) <= max(4, len(values) // 4) or {type(v) for v in distinct} - {int, float}:
        return np.array([[value == level for level in distinct] for value in values], float)
    return np.vander(stats.rankdata(values) / len(values) - 0.5, 3 if len(values) < 30 else 5)


def _select(ranks: Matrix, terms: dict[str, Matrix]) -> dict[str, float]:
    """Add the most significant parameter, for as long as it passes a corrected F-test."""

    def fit(names: list[str]) -> tuple[float, int]:
        """The residual sum of squares, and its degrees of freedom."""
        design = np.hstack([np.ones((len(ranks), 1)), *(terms[name] for name in names)])
        weights, _, rank, _ = np.linalg.lstsq(design, ranks, rcond=1e-9)
        return max(np.square(design @ weights - ranks).sum(), 1e-9), len(ranks) - int(rank)

    total, shares = fit([])[0], dict[str, float]()
    while True:
        (before, free), tests = fit(list(shares)), []
        for name in terms:
            after, left = fit([*shares, name])
            if _SPARE_TRIALS <= left < free:
                ratio = (before - after) / (free - left) / (after / left)
                tests.append((stats.f.sf(ratio, free - left, left), after, name))
        if not tests or min(tests)[0] * len(tests) > _SIGNIFICANCE:
            return shares
        _, after, name = min(tests)
        shares[name] = float((before - after) / total)
