"""Which searched parameters matter for each objective."""

from __future__ import annotations

import warnings

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from ccr_ray.method.config import TrainConfig
from ccr_ray.sweep.front import is_candidate
from ccr_ray.sweep.objectives import OBJECTIVES
from ccr_ray.sweep.space import SHARE, Space
from ccr_ray.sweep.trial_record import TrialRecord

_FEWEST_TRIALS = 8
_BEST_SHARE = 0.3  # of the trials; Optuna's tenth leaves a small sweep too few to compare


def importances(space: Space, records: list[TrialRecord]) -> dict[str, dict[str, float]]:
    """Objective -> parameter -> its share, by PED-ANOVA. Empty with too few complete trials.

    It reads the values that were trained with, whose ranges stay the same when limits change.
    """
    trials = [record for record in records if is_candidate(record)]
    if len(trials) < _FEWEST_TRIALS:
        return {}
    distributions = {}
    for searched, values in space.search.items():
        name = "dispersion" if searched == SHARE else searched
        if spread := _spread(name, values.log, [trial.params for trial in trials]):
            distributions[name] = spread
    if not distributions:
        return {}
    evaluator = optuna.importance.PedAnovaImportanceEvaluator
    shares: dict[str, dict[str, float]] = {}
    for objective in space.objectives:
        higher_is_better = OBJECTIVES[objective].maximise
        study = optuna.create_study(direction="maximize" if higher_is_better else "minimize")
        study.add_trials(
            optuna.trial.create_trial(
                params={name: getattr(trial.params, name) for name in distributions},
                distributions=distributions,
                value=OBJECTIVES[objective].of(trial.val),
            )
            for trial in trials
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            shares[objective] = optuna.importance.get_param_importances(
                study, evaluator=evaluator(target_quantile=_BEST_SHARE)
            )
    return shares


def _spread(name: str, log: bool, configs: list[TrainConfig]) -> BaseDistribution | None:
    values = list(dict.fromkeys(getattr(config, name) for config in configs))
    if len(values) < 2:
        return None
    if all(type(value) in (int, float) for value in values):
        return FloatDistribution(min(values), max(values), log=log and min(values) > 0)
    return CategoricalDistribution(values)
