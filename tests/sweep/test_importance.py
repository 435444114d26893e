"""Importances on made-up trials, where what causes each objective is known."""

import numpy as np
import optuna
import pytest

from ccr_ray.sweep.importance import importances
from tests.trials import header, record

SPACE = header().space


def trials(count, seed, accuracy):
    """`lr_head` follows `length` closely, as a sampler can make it, and causes nothing."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        length, radius = int(2 ** rng.uniform(1, 6)), rng.uniform(0, 0.3)
        params = {"length": length, "radius": radius, "lr_head": length * rng.uniform(1, 1.5) / 999}
        params["lr_concepts"] = 10 ** rng.uniform(-4, -2)
        yield record(number, accuracy(radius, rng), length, 0.1 + 1e-6 * radius, **params)


@pytest.mark.parametrize("count", [10, 12, 40])
@pytest.mark.parametrize("seed", range(3))
def test_a_parameter_that_determines_an_objective_takes_all_of_it(count, seed):
    shares = importances(SPACE, list(trials(count, seed, lambda radius, rng: radius)))
    assert shares["ael"] == {"length": pytest.approx(1)}
    assert "text_drift" not in shares  # It varies by less than its resolution.


def test_a_best_value_in_the_middle_is_found():
    found = trials(40, 0, lambda radius, rng: 0.8 - abs(radius - 0.15) + rng.normal(0, 0.01))
    assert list(importances(SPACE, list(found))["accuracy"]) == ["radius"]


def test_noise_is_rarely_given_a_cause():
    sweeps = (list(trials(12, seed, lambda radius, rng: rng.random())) for seed in range(50))
    assert sum("accuracy" in importances(SPACE, sweep) for sweep in sweeps) <= 2


def test_one_odd_trial_among_ties_is_given_no_cause():
    found = list(trials(40, 0, lambda radius, rng: 0.9))
    widest = max(found, key=lambda trial: trial.params.radius)
    found = trials(40, 0, lambda radius, rng: 0.5 if radius == widest.params.radius else 0.9)
    assert "accuracy" not in importances(SPACE, list(found))


def test_optunas_own_importance_would_give_noise_a_cause():
    """That is why the report does not use it."""
    study, rng = (
        optuna.create_study(sampler=optuna.samplers.RandomSampler(0)),
        np.random.default_rng(0),
    )
    study.optimize(lambda t: 0 * sum(t.suggest_float(n, 0, 1) for n in "abcd") + rng.random(), 12)
    assert max(optuna.importance.get_param_importances(study).values()) > 0.25


def test_few_trials_support_no_claim():
    assert importances(SPACE, list(trials(9, 0, lambda radius, rng: radius))) == {}
