"""Tuning the four kinds of CCR on validation, in the sweep's spaces and with one budget each."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence
from typing import cast

import optuna
from optuna.samplers import PartialFixedSampler, TPESampler
from optuna.trial import TrialState

from ccr_ray.cluster.trainings import Shared, run_jobs
from ccr_ray.comparison.fits import perform, try_ccr
from ccr_ray.comparison.results import Attempt
from ccr_ray.core.concepts import Concepts
from ccr_ray.sweep.narrowing import NarrowedSpace
from ccr_ray.sweep.space import Limits, Space, load_space

RANDOM = "random_concepts"
# Trials run in rounds of a fixed size, so that the result does not depend on the cluster's.
_ROUND = 6


def narrowed_spaces(default: Space, concepts: Concepts, limits: Limits) -> dict[str, NarrowedSpace]:
    spaces = {
        "ccr": default,
        "ccr_paper": load_space("paper"),
        "unrefined": default.with_fixed({"lr_concepts": 0.0}),
        RANDOM: default,
    }
    return {name: NarrowedSpace(space, concepts, limits) for name, space in spaces.items()}


def tune_ccr(
    searches: dict[str, NarrowedSpace],
    shared: Shared,
    *,
    trials: int,
    seed: int,
    max_concepts: float,
) -> dict[str, list[Attempt]]:
    """The recipe's own settings, a round of random ones, then TPE: all at the limits."""
    studies = {name: _study(plan, seed) for name, plan in searches.items()}
    attempts: dict[str, list[Attempt]] = {name: [] for name in searches}
    for done in range(0, trials, _ROUND):
        count = min(_ROUND, trials - done)
        asked = [(name, study.ask()) for name, study in studies.items() for _ in range(count)]
        jobs = [
            functools.partial(
                try_ccr,
                config=searches[name].suggest(trial),
                random=name == RANDOM,
                seed=seed,
                max_concepts=max_concepts,
            )
            for name, trial in asked
        ]
        results = cast(list[Attempt], run_jobs(perform, jobs, shared, task="Tuning"))
        for (name, trial), attempt in zip(asked, results, strict=True):
            attempts[name].append(attempt)
            if attempt.accuracy is None:
                studies[name].tell(trial, state=TrialState.FAIL)
            else:
                studies[name].tell(trial, attempt.accuracy - _excess(attempt, max_concepts))
    return attempts


def best_attempt(attempts: Sequence[Attempt], max_concepts: float) -> Attempt | None:
    """The most accurate within the limit, or else the nearest to it. None if all failed."""
    return min(
        (attempt for attempt in attempts if attempt.accuracy is not None),
        key=lambda attempt: (_excess(attempt, max_concepts), -(attempt.accuracy or 0)),
        default=None,
    )


def _excess(attempt: Attempt, max_concepts: float) -> float:
    return max(0.0, (attempt.ael or 0) / max_concepts - 1)


def _study(plan: NarrowedSpace, seed: int) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        tpe = TPESampler(n_startup_trials=_ROUND, seed=seed)
        sampler = PartialFixedSampler(plan.at_limits(), tpe)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.enqueue_trial(plan.starting_points()[0])
    return study
