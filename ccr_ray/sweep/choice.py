"""Choosing one model from the Pareto front, then judging it by a control and on the test set."""

from __future__ import annotations

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from ccr_ray.concepts.list_file import holds_choice_of, record_choice
from ccr_ray.core.errors import CCRError, InputError
from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.audit import log_warnings
from ccr_ray.evaluation.control import Verdict, judge, random_concepts
from ccr_ray.evaluation.validation import validate
from ccr_ray.io.formats import write_json
from ccr_ray.io.storage import Location
from ccr_ray.method.assessment import assess
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.crops import with_crops
from ccr_ray.method.metrics import Confusions, Metrics, Outcome
from ccr_ray.method.model import Model
from ccr_ray.method.saved import load_model, save_model
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet
from ccr_ray.sweep.folder import CONTROL, MODEL, TEST_SCORES, model_folder
from ccr_ray.sweep.front import choose, excess, is_candidate
from ccr_ray.sweep.objectives import bounded_by, weakly_dominates
from ccr_ray.sweep.space import Limits
from ccr_ray.sweep.study import Study
from ccr_ray.sweep.trial import TrialRecord

if TYPE_CHECKING:
    from ccr_ray.cluster.trainings import Cluster

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Choice:
    model: str  # its folder
    trial: int
    params: TrainConfig
    val: Metrics
    test: Metrics | None  # None where there are no test images
    within_limits: bool  # False: no model is within them, and this is the nearest
    notice: str | None
    names_doubtful: bool
    images_seen: int | None  # by a training of rules, which has a budget of steps

    @classmethod
    def of(
        cls, folder: Location, model: Model, trial: TrialRecord, test: Metrics | None, within: bool
    ) -> Choice:
        about = model.encoder.notice, model.names_doubtful, model.images_seen
        return cls(str(folder), trial.number, trial.params, trial.val, test, within, *about)


class Control(BaseModel):
    """`control.json`, which is reused for as long as the same trial is chosen."""

    trial: int
    verdict: Verdict
    confusions: Confusions  # in the chosen model's held-out predictions


def pick(study: Study, limits: Limits) -> tuple[TrialRecord, bool]:
    """The trial to take, and whether it is within the limits."""
    if not (front := study.front):
        raise CCRError(
            f"None of the {len(study.records)} finished trials made a model with an active "
            "concept, so there is no Pareto front. Search `length` or `false_alarms`, or give "
            "phrases that the images show."
        )
    trial = choose(front, study.objectives, limits)
    if not (within := excess(trial.val, study.objectives, limits) == 0):
        given = limits.model_dump(exclude_none=True)
        bounded = [bounded_by(limit, study.objectives) for limit in given]
        log.warning(
            "No model is within the limits (%s). The nearest is trial %d, with %s.",
            ", ".join(f"--{name.replace('_', '-')} {most:g}" for name, most in given.items()),
            trial.number,
            " and ".join(f"{o.label} {o.shown(trial.val)}" for o in bounded),
        )
    return trial, within


def front_member(study: Study, number: int) -> TrialRecord:
    front = study.front
    record = next((record for record in study.records if record.number == number), None)
    if record is None:
        reason = "is not among this sweep's finished trials"
    elif record in front:
        return record
    elif is_candidate(record):
        better = next(t for t in front if weakly_dominates(t.val, record.val, study.objectives))
        reason = f"is dominated by trial {better.number}, so its model was not kept"
    else:
        reason = "has no active concept" if record.state == "complete" else f"is {record.state}"
    members = ", ".join(map(str, sorted(trial.number for trial in front)))
    raise InputError(f"Trial {number} {reason}. The trials on the Pareto front are {members}.")


def keep_chosen(sweep: Location, trial: TrialRecord, problem: Problem) -> Model:
    """Save the trial's model as the sweep's, with the phrases that it took from the vocabulary."""
    model = with_crops(load_model(model_folder(sweep, trial.number)), problem.images)
    log_warnings(model, trial.val)
    if problem.concepts.origin == "vocabulary":
        unedited = False
        with suppress(InputError):  # There is no earlier model.
            unedited = holds_choice_of(load_model(sweep / MODEL), sweep)
        record_choice(model, sweep, replace=unedited)
    save_model(model, sweep / MODEL)
    return model


def score_on_test(
    model: Model, problem: Problem | None, sweep: Location, trial: int, command: str
) -> Metrics | None:
    """The model's test metrics. The sweep records each use of its test set."""
    if problem is None or problem.test is None:
        return None
    metrics, file = assess(model, problem.test, problem.references)[0], sweep / TEST_SCORES
    content = file.read_bytes() if file.is_file() else b"[]"
    try:
        scores = TypeAdapter(list[dict[str, Any]]).validate_json(content)
    except ValidationError:
        scores = []
        (sweep / f"{TEST_SCORES}.damaged").write_bytes(content)
        log.warning("%s is damaged, so it starts again. A copy is in %s.damaged.", file, file.name)
    when = datetime.now(UTC).isoformat(timespec="seconds")
    scores.append({"time": when, "command": command, "trial": trial, "test": metrics})
    write_json(file, scores)
    if (tested := len({score.get("trial") for score in scores})) > 1:
        log.info("%d models of this sweep have test scores. Choose by validation scores.", tested)
    return metrics


def against_control(
    study: Study, trial: TrialRecord, model: Model, problem: Problem, cluster: Cluster | None
) -> Control:
    """Compare the model with the same training on random directions."""
    file, folds = study.folder / CONTROL, study.info.folds
    with suppress(FileNotFoundError, ValidationError):  # A damaged file is made again.
        if (kept := Control.model_validate_json(file.read_bytes())).trial == trial.number:
            return kept
    log.info("Training the chosen settings on random directions, as a control.")
    job = partial(outcomes, model=model, ael=trial.val.ael, folds=folds)
    if cluster and cluster.is_remote:
        ((real, random),) = cluster.run([job])
    else:
        real, random = job(TrainingSet.of(problem), problem)
    balanced = study.objectives[0].name == "balanced_accuracy"
    split = "cross-validated" if folds else "val"
    verdict = judge([real], [random], balanced=balanced, split=split)
    control = Control(trial=trial.number, verdict=verdict, confusions=real.confusions)
    write_json(file, control)
    return control


def outcomes(
    data: TrainingSet, problem: Problem, *, model: Model, ael: float, folds: int
) -> tuple[Outcome, Outcome]:
    """The held-out predictions of `model`, and those of its control."""
    config = model.params
    if not model.has_rules:
        # Random directions are already far apart, and score too low to pass the model's own λ.
        config = config.updated({"dispersion": 1.0, "length": config.length or max(1, round(ael))})
    blind = replace(problem, concepts=random_concepts(problem.concepts, model.seed))
    control = validate(fit(data, blind.concepts, config, seed=model.seed), data, blind, folds)
    return validate(model.to(data.device), data, problem, folds).outcome, control.outcome
