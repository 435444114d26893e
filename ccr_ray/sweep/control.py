"""A sweep's control: its chosen settings, trained on random directions."""

from __future__ import annotations

from ccr_ray.evaluation.control import random_concepts
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.metrics import Outcome
from ccr_ray.method.model import Model, assess
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet
from ccr_ray.problem import Problem


def control_job(model: Model, ael: float) -> tuple[TrainConfig, int]:
    """The model's settings, changed only where they would not carry over to random directions.

    Those are already as far apart as dispersion could put them, and they score too low to pass a
    λ that suits real concepts.
    """
    length = model.params.length or max(1, round(ael))
    return model.params.updated({"dispersion": 1.0, "length": length}), model.seed


def control_outcome(data: TrainingSet, problem: Problem, job: tuple[TrainConfig, int]) -> Outcome:
    config, seed = job
    model = fit(data, random_concepts(problem.concepts, seed), config, seed=seed)
    return assess(model, problem.val)[1]
