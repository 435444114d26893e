"""Choosing one model from a sweep's front, and only then testing it."""

from __future__ import annotations

import logging
from contextlib import suppress
from dataclasses import dataclass

from ccr_ray.concepts.list_file import holds_choice_of, record_choice
from ccr_ray.core.errors import CCRError, InputError
from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.audit import log_warnings
from ccr_ray.io.storage import Location
from ccr_ray.method.assessment import assess
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.crops import with_crops
from ccr_ray.method.metrics import Metrics
from ccr_ray.method.model import Model
from ccr_ray.method.saved import load_model, save_model
from ccr_ray.sweep.folder import MODEL, note_test_score
from ccr_ray.sweep.front import choose, excess, is_candidate, pareto_front, weakly_dominates
from ccr_ray.sweep.objectives import Objectives, bounded_by
from ccr_ray.sweep.search import model_folder
from ccr_ray.sweep.space import Limits
from ccr_ray.sweep.trial_record import TrialRecord

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FrontMember:
    trial: int
    params: TrainConfig
    val: Metrics


@dataclass(frozen=True)
class Choice:
    model: str  # its folder
    trial: int
    params: TrainConfig
    val: Metrics
    test: Metrics | None  # None where there are no test images
    within_limits: bool  # False: no model is, and this is the nearest
    notice: str | None
    names_doubtful: bool
    images_seen: int | None  # by a training of rules, which has a budget of steps

    @classmethod
    def of(
        cls, folder: Location, model: Model, trial: TrialRecord, test: Metrics | None, within: bool
    ) -> Choice:
        about = model.encoder.notice, model.names_doubtful, model.images_seen
        return cls(str(folder), trial.number, trial.params, trial.val, test, within, *about)


def front_members(records: list[TrialRecord], objectives: Objectives) -> list[FrontMember]:
    return [FrontMember(t.number, t.params, t.val) for t in pareto_front(records, objectives)]


def pick(
    records: list[TrialRecord], objectives: Objectives, limits: Limits
) -> tuple[TrialRecord, bool]:
    """The trial to take, and whether it is within the limits."""
    front = pareto_front(records, objectives)
    if not front:
        raise CCRError(
            f"None of the {len(records)} finished trials made a model with an active concept, so "
            "there is no front. Search `length` or `false_alarms`, or give phrases that the "
            "images show."
        )
    trial = choose(front, objectives, limits)
    if excess(trial.val, objectives, limits) == 0:
        return trial, True
    given = limits.model_dump(exclude_none=True)
    bounded = [bounded_by(limit, objectives) for limit in given]
    log.warning(
        "No model is within the limits (%s). The nearest is trial %d, with %s.",
        ", ".join(f"--{name.replace('_', '-')} {most:g}" for name, most in given.items()),
        trial.number,
        " and ".join(f"{objective.label} {objective.shown(trial.val)}" for objective in bounded),
    )
    return trial, False


def keep_chosen(sweep: Location, trial: TrialRecord, problem: Problem) -> Model:
    """Save the trial's model as the sweep's, with the list of phrases that it chose, if it did."""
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
    if problem is None or problem.test is None:
        return None
    metrics = assess(model, problem.test, problem.references)[0]
    if (tested := note_test_score(sweep, command, trial, metrics)) > 1:
        log.info("%d models of this sweep have met the test set. Choose on validation.", tested)
    return metrics


def front_member(records: list[TrialRecord], objectives: Objectives, number: int) -> TrialRecord:
    front = {trial.number: trial for trial in pareto_front(records, objectives)}
    if number in front:
        return front[number]
    record = next((record for record in records if record.number == number), None)
    if record is None:
        reason = "is not among this sweep's finished trials"
    elif is_candidate(record):
        better = next(
            n for n, t in front.items() if weakly_dominates(t.val, record.val, objectives)
        )
        reason = f"is dominated by trial {better}, so its model was not kept"
    else:
        reason = "has no active concept" if record.state == "complete" else f"is {record.state}"
    raise InputError(f"Trial {number} {reason}. The front: {', '.join(map(str, sorted(front)))}.")
