import numpy as np
import pytest

from ccr_ray.comparison.fits import score_ccr, try_ccr
from ccr_ray.comparison.results import Attempt
from ccr_ray.comparison.tuning import best_attempt
from ccr_ray.method.config import recipe
from ccr_ray.method.training_set import TrainingSet
from tests.evaluation import problems

PROBLEM = problems.problem()
DATA = TrainingSet.of(PROBLEM, "cpu")


@pytest.mark.parametrize(("limit", "expected"), [(10, 0.7), (20, 0.9), (2, 0.5)])
def test_the_best_trial_is_the_most_accurate_within_the_limit_or_else_the_nearest(limit, expected):
    points = [(None, None), (0.5, 4), (0.9, 10.1), (0.7, 10)]
    attempts = [Attempt(params={}, accuracy=accuracy, ael=ael) for accuracy, ael in points]
    assert best_attempt(attempts, limit).accuracy == expected
    assert best_attempt(attempts[:1], limit) is None


def test_a_trial_that_ends_too_long_is_trained_again_shorter():
    config = recipe("paper", length=12, epochs=2)
    attempt = try_ccr(DATA, PROBLEM, config=config, random=False, seed=0, max_concepts=5)
    assert attempt.trainings > 1
    assert attempt.params["length"] <= 5
    assert 0 < attempt.ael <= 5


def test_a_divergence_is_reported_and_gives_no_number():
    config = recipe("paper", length=5, lr_head=float(np.finfo(np.float32).max), trainer="plain")
    attempt = try_ccr(DATA, PROBLEM, config=config, random=False, seed=0, max_concepts=5)
    assert attempt.accuracy is None
    assert "diverged" in attempt.error
    assert "seed 3: Training diverged" in score_ccr(
        DATA, PROBLEM, config=config, random=False, seed=3
    )
