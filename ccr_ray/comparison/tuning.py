"""Tuning the four kinds of CCR on validation, in the sweep's spaces and with one budget each."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace

import optuna
from optuna.samplers import PartialFixedSampler, TPESampler

from ccr_ray.comparison.runner import Ccr, Run, Runner
from ccr_ray.sweep.narrowing import NarrowedSpace
from ccr_ray.sweep.space import Limits, Space, load_space

RANDOM = "random_concepts"
# Trials run in rounds of a fixed size, so that the result does not depend on the cluster's.
_ROUND = 6


def tune_ccr(
    runner: Runner, space: Space, limits: Limits, *, trials: int, seed: int
) -> dict[str, Run]:
    """Each kind's best trial: of the recipe's settings, a round of random ones, then TPE's."""
    spaces = {"ccr": space, "ccr_paper": load_space("paper")}
    spaces |= {"unrefined": space.with_fixed({"lr_concepts": 0.0}), RANDOM: space}
    plans = {n: NarrowedSpace(s, runner.problem.concepts, limits) for n, s in spaces.items()}
    studies, most = {n: _study(plan, seed) for n, plan in plans.items()}, limits.max_concepts
    assert most is not None
    tried: dict[str, list[Run]] = {name: [] for name in plans}
    best: dict[str, Run] = {}
    for done in range(0, trials, _ROUND):
        asked = [(n, studies[n].ask()) for n in plans for _ in range(min(_ROUND, trials - done))]
        methods = {(n, t): (Ccr(plans[n].suggest(t), n == RANDOM, most), seed) for n, t in asked}
        for (name, trial), run in runner.train(methods, "Tuning").items():
            if run.accuracy is None:
                studies[name].tell(trial, state=optuna.trial.TrialState.FAIL)
            else:
                studies[name].tell(trial, run.accuracy - _excess(run, most))
            tried[name].append(replace(run, model=None))
            best[name] = best_run([best.get(name, run), run], most)
    return {name: replace(run, tried=tried[name]) for name, run in best.items()}


def best_run(runs: Sequence[Run], max_concepts: float) -> Run:
    """The most accurate within the limit, or else the nearest to it. Failures come last."""
    return min(runs, key=lambda r: (bool(r.error), _excess(r, max_concepts), -(r.accuracy or 0)))


def _excess(run: Run, max_concepts: float) -> float:
    return max(0.0, (run.ael or 0) / max_concepts - 1)


def _study(plan: NarrowedSpace, seed: int) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        tpe = TPESampler(n_startup_trials=_ROUND, seed=seed)
        sampler = PartialFixedSampler(plan.at_limits(), tpe)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.enqueue_trial(plan.starting_points()[0])
    return study
