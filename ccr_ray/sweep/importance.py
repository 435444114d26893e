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
_PERMUTATIONS, _SIGNIFICANCE = 500, 0.01
_ZERO = 1e-9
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
    """Add the best parameter, for as long as it explains the ranks better than shuffled ones.

    An F-test would find causes in noise wherever most trials tie.
    """
    rng, count = np.random.default_rng(0), len(ranks)
    fitted = np.full((count, 1), count**-0.5)  # orthonormal columns
    left = _without(fitted, ranks / count)
    total, shares = left @ left, dict[str, float]()
    while left @ left > _ZERO:
        spare = count - fitted.shape[1]
        bases = {name: _basis(_without(fitted, columns)) for name, columns in terms.items()}
        bases = {n: b for n, b in bases.items() if 0 < b.shape[1] <= spare - _SPARE_TRIALS}
        if not bases:
            break
        shuffled = rng.permuted(np.tile(left, (_PERMUTATIONS, 1)), axis=1)
        targets = _without(fitted, np.vstack([left, shuffled]).T)  # the first is the real one
        squares = np.square(targets).sum(axis=0) + _ZERO
        # Parameters x targets: the share that stays unexplained, for each degree of freedom.
        unexplained = np.array(
            [
                (1 - np.square(basis.T @ targets).sum(axis=0) / squares) / (spare - basis.shape[1])
                for basis in bases.values()
            ]
        )
        best = unexplained.min(axis=0)
        if np.mean(best <= best[0] + _ZERO) > _SIGNIFICANCE:
            break
        name = list(bases)[unexplained[:, 0].argmin()]
        shares[name] = float(np.square(bases[name].T @ left).sum() / total)
        fitted = np.hstack([fitted, bases[name]])
        left = _without(fitted, left)
    return shares


def _without(orthonormal: Matrix, columns: Matrix) -> Matrix:
    return columns - orthonormal @ (orthonormal.T @ columns)


def _basis(columns: Matrix) -> Matrix:
    vectors, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return np.asarray(vectors[:, sizes > _ZERO])
