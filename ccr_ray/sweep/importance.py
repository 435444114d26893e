"""Which searched parameters matter for each objective, as far as the trials can show.

An objective's ranks are regressed on one parameter at a time, the best fit first, for as long as
the next one beats a permutation test. So a parameter that determines the objective takes all of
it, and one that the sampler only moved along with that parameter takes none.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccr_ray.sweep.front import is_candidate
from ccr_ray.sweep.objectives import named
from ccr_ray.sweep.space import SHARE, Space
from ccr_ray.sweep.trial_record import TrialRecord

FEWEST_TRIALS = 10
_PERMUTATIONS, _SIGNIFICANCE = 500, 0.01
_SPARE_TRIALS = 4  # beyond the number of coefficients
_ZERO = 1e-9

Matrix = NDArray[np.float64]  # a row for each trial


def importances(space: Space, records: list[TrialRecord]) -> dict[str, dict[str, float]]:
    """Objective -> parameter -> the share of the variance in the objective's ranks that it adds.

    A parameter whose share could be chance is left out, and so is an objective with none.
    """
    trials = [record for record in records if is_candidate(record)]
    if len(trials) < FEWEST_TRIALS:
        return {}
    terms = {
        name: _terms([getattr(trial.params, name) for trial in trials])
        for name in searched_parameters(space)
    }
    shares = {
        objective.name: _select(_ranks([objective.cost(trial.val) for trial in trials]), terms)
        for objective in named(space.objectives)
    }
    return {name: found for name, found in shares.items() if found}


def searched_parameters(space: Space) -> list[str]:
    """As `TrainConfig` names them."""
    return ["dispersion" if name == SHARE else name for name in space.search]


def _ranks(values: Sequence[float]) -> Matrix:
    """From 0 to 1. Equal values share their mean rank."""
    _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - counts / 2)[groups] / len(values))


def _terms(values: Sequence[Any]) -> Matrix:
    """A column for each of a few distinct values, or else a polynomial in their ranks."""
    distinct = list(dict.fromkeys(values))
    if len(distinct) <= max(4, len(values) // 4) or {type(v) for v in distinct} - {int, float}:
        return np.array([[value == level for level in distinct] for value in values], float)
    return np.vander(_ranks(values) - 0.5, 3 if len(values) < 30 else 5)


def _select(ranks: Matrix, terms: dict[str, Matrix]) -> dict[str, float]:
    rng, count = np.random.default_rng(0), len(ranks)
    fitted = np.full((count, 1), count**-0.5)  # orthonormal columns
    left = _without(fitted, ranks)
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
