"""A sweep's verdict: its chosen model against the same training on random directions."""

from __future__ import annotations

import json
import logging
from typing import TYPE_CHECKING

from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.control import Verdict, judge, random_concepts
from ccr_ray.io.formats import write_json
from ccr_ray.io.storage import Location
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.metrics import Outcome
from ccr_ray.method.model import Model, assess
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet
from ccr_ray.sweep.folder import CONTROL
from ccr_ray.sweep.info import SweepInfo
from ccr_ray.sweep.trial_record import TrialRecord

if TYPE_CHECKING:
    from ccr_ray.cluster.trainings import Cluster

log = logging.getLogger(__name__)


def against_control(
    folder: Location,
    info: SweepInfo,
    trial: TrialRecord,
    model: Model,
    problem: Problem,
    cluster: Cluster | None,
) -> Verdict:
    """It costs a training, so it is kept for as long as the same trial is chosen."""
    file = folder / CONTROL
    if file.is_file() and (kept := json.loads(file.read_bytes()))["trial"] == trial.number:
        return Verdict(**kept["verdict"] | {"interval": tuple(kept["verdict"]["interval"])})
    log.info("Training the chosen settings on random directions, as a control.")
    job = control_job(model, trial.val.ael)
    if cluster and cluster.is_remote:
        control = cluster.run(control_outcome, [job])[0]
    else:
        control = control_outcome(TrainingSet.of(problem), problem, job)
    balanced = info.space.objectives[0] == "balanced_accuracy"
    verdict = judge([assess(model, problem.val)[1]], [control], balanced=balanced, split="val")
    write_json(file, {"trial": trial.number, "verdict": verdict})
    return verdict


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
