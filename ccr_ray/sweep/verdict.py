"""A sweep's verdict: its chosen model against the same training on random directions."""

from __future__ import annotations

import functools
import logging
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import BaseModel, ValidationError

from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.control import Verdict, judge, random_concepts
from ccr_ray.evaluation.validation import validate
from ccr_ray.io.formats import write_json
from ccr_ray.io.storage import Location
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.metrics import Confusions, Outcome
from ccr_ray.method.model import Model
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet
from ccr_ray.sweep.folder import CONTROL
from ccr_ray.sweep.info import SweepInfo
from ccr_ray.sweep.trial_record import TrialRecord

if TYPE_CHECKING:
    from ccr_ray.cluster.trainings import Cluster

log = logging.getLogger(__name__)


class _Kept(BaseModel):
    trial: int
    verdict: Verdict
    confusions: Confusions


def against_control(
    folder: Location,
    info: SweepInfo,
    trial: TrialRecord,
    model: Model,
    problem: Problem,
    cluster: Cluster | None,
) -> tuple[Verdict, Confusions]:
    """The verdict, and the confusions in the model's own held-out predictions.

    They cost some trainings, so they are kept for as long as the same trial is chosen.
    """
    file = folder / CONTROL
    with suppress(FileNotFoundError, ValidationError):  # A damaged file is made again.
        if (kept := _Kept.model_validate_json(file.read_bytes())).trial == trial.number:
            return kept.verdict, kept.confusions
    log.info("Training the chosen settings on random directions, as a control.")
    job = control_job(model, trial.val.ael)
    folds = info.folds
    both = functools.partial(outcomes, model=model, folds=folds)
    if cluster and cluster.is_remote:
        real, control = cluster.run(both, [job])[0]
    else:
        real, control = both(TrainingSet.of(problem), problem, job)
    balanced = info.objectives[0].name == "balanced_accuracy"
    split = "cross-validated" if folds else "val"
    verdict = judge([real], [control], balanced=balanced, split=split)
    write_json(file, _Kept(trial=trial.number, verdict=verdict, confusions=real.confusions))
    return verdict, real.confusions


def control_job(model: Model, ael: float) -> tuple[TrainConfig, int]:
    """The model's settings, changed only where they would not carry over to random directions.

    Those are already as far apart as dispersion could put them, and they score too low to pass a
    λ that suits real concepts.
    """
    if model.has_rules:
        return model.params, model.seed
    length = model.params.length or max(1, round(ael))
    return model.params.updated({"dispersion": 1.0, "length": length}), model.seed


def outcomes(
    data: TrainingSet, problem: Problem, job: tuple[TrainConfig, int], *, model: Model, folds: int
) -> tuple[Outcome, Outcome]:
    """What `model` and its control do with the same held-out images."""
    config, seed = job
    blind = replace(problem, concepts=random_concepts(problem.concepts, seed))
    control = validate(fit(data, blind.concepts, config, seed=seed), data, blind, folds)
    return validate(model.to(data.device), data, problem, folds).outcome, control.outcome
