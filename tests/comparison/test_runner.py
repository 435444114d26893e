import dataclasses

import numpy as np
import pytest
import ray
import torch

from ccr_ray.comparison.results import score
from ccr_ray.comparison.run import best_run
from ccr_ray.comparison.runner import Ccr, Run, Runner
from ccr_ray.core.regions import RegionsInMemory
from ccr_ray.method.config import recipe
from ccr_ray.method.metrics import Outcome
from ccr_ray.method.tensors import REGION_CHUNK
from ccr_ray.method.training_set import TrainingSet
from tests import planted_regions
from tests.evaluation import problems

PROBLEM = problems.problem()
DATA = TrainingSet.of(PROBLEM, "cpu")


@pytest.mark.parametrize(("limit", "expected"), [(10, 0.7), (20, 0.9), (2, 0.5)])
def test_the_best_trial_is_the_most_accurate_within_the_limit_or_else_the_nearest(limit, expected):
    runs = [Run(method=None, seed=0, params={}, error="It diverged.")]
    for right, ael in (5, 4), (9, 10.1), (7, 10):
        outcome = Outcome(torch.ones(10), torch.arange(10) < right, torch.ones(10))
        runs.append(Run(method=None, seed=0, params={}, outcome=outcome, ael=ael))
    assert best_run(runs, limit).accuracy == expected


def test_a_trial_that_ends_too_long_is_trained_again_shorter():
    run = Ccr(recipe("paper", length=12, epochs=2), max_concepts=5).train(DATA, PROBLEM, 0)
    assert run.trainings > 1
    assert run.params["length"] == run.method.config.length <= 5
    assert 0 < run.ael <= 5


def test_a_divergence_is_reported_and_gives_no_number():
    config = recipe("paper", length=5, lr_head=float(np.finfo(np.float32).max), trainer="plain")
    run = Ccr(config).train(DATA, PROBLEM, 0)
    assert run.accuracy is None
    assert "diverged" in run.error


def test_test_regions_are_read_a_few_at_a_time_and_never_shared(ray_instance, monkeypatch):
    rows, reads, read = planted_regions.make_images(400, 0).rows, [], RegionsInMemory.read

    def counted(self, positions):
        reads.append(int((positions >= 120).sum()))
        return read(self, positions)

    monkeypatch.setattr(RegionsInMemory, "read", counted)
    splits = map(rows.take, (slice(90), slice(90, 120), slice(120, None)))
    problem = dataclasses.replace(
        PROBLEM,
        classes=tuple(planted_regions.CLASSES),
        concepts=planted_regions.phrases(),
        **dict(zip(("train", "val", "test"), splits, strict=True)),
    )
    runner = Runner(problem, lambda: None)
    (run,) = runner.train({"ccr": (Ccr(recipe("grounded", epochs=1)), 0)}).values()
    assert ray.get(runner.cluster.reference).test is None
    assert score("ccr", run, problem).scores.accuracy > 0.8
    assert (max(reads), sum(reads)) == (REGION_CHUNK, 280)
