"""What can be done with a sweep's folder: watch it, rebuild its MLflow runs, choose again."""

from __future__ import annotations

import dataclasses
import json
import logging
import os
from dataclasses import dataclass

from ccr_ray.errors import CCRError, InputError
from ccr_ray.method.model import Model
from ccr_ray.method.saved import load_model
from ccr_ray.problem import Problem
from ccr_ray.records import write_json
from ccr_ray.redaction import without_password
from ccr_ray.storage import Location, Where
from ccr_ray.sweep.folder import SUMMARY, write_tables
from ccr_ray.sweep.front import Objectives, Point, hypervolume, is_candidate, pareto_front
from ccr_ray.sweep.header import Header
from ccr_ray.sweep.lock import is_driven, sole_driver
from ccr_ray.sweep.record import TrialRecord, count_states
from ccr_ray.sweep.search import model_folder
from ccr_ray.sweep.space import Limits
from ccr_ray.sweep.study import Study
from ccr_ray.tracking import uri
from ccr_ray.workflows.applying import problem_of
from ccr_ray.workflows.choice import Choice, FrontMember, front_members, pick, score_on_test
from ccr_ray.workflows.handover import claim, hand_over

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Status:
    state: str  # running, finished or stopped
    trials: int  # complete, pruned and failed
    wanted: int
    states: dict[str, int]
    unfinished: list[int]  # running now, or interrupted and due to run again
    objectives: Objectives
    front: list[FrontMember]
    hypervolume: float
    tracking_uri: str
    notice: str | None


@dataclass(frozen=True)
class SyncResult:
    trials: int
    mlflow_run_id: str
    tracking_uri: str
    notice: str | None


def status(folder: Where, *, study_storage: str | None = None) -> Status:
    """A sweep's progress and its front so far. It only reads, so it is safe beside a driver."""
    sweep = Location.of(folder)
    header = Header.read(sweep)
    study, objectives = Study(sweep, header, study_storage), header.space.objectives
    idle = "finished" if (sweep / SUMMARY).is_file() else "stopped"
    return Status(
        state="running" if is_driven(sweep) else idle,
        trials=len(study.records),
        wanted=header.trials,
        states=count_states(study.records),
        unfinished=study.unfinished,
        objectives=objectives,
        front=front_members(study.records, objectives),
        hypervolume=hypervolume(study.records, objectives),
        tracking_uri=header.tracking_uri,
        notice=header.encoder.notice,
    )


def sync(
    folder: Where, *, tracking_uri: str | None = None, study_storage: str | None = None
) -> SyncResult:
    """Make MLflow and the CSV files match the study. The default store is the sweep's own."""
    from ccr_ray.tracking.follower import Follower

    sweep = Location.of(folder)
    header = Header.read(sweep)
    target = uri.resolve(
        tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or header.tracking_uri
    )
    with sole_driver(sweep):
        records = Study(sweep, header, study_storage).records
        write_tables(sweep, header, records)
        follower = Follower(target, sweep, header)
        follower.update(records)
        synced = follower.wait()
        if synced and (sweep / SUMMARY).is_file():
            where = {"mlflow_run_id": follower.run_id, "tracking_uri": without_password(target)}
            write_json(sweep / SUMMARY, json.loads((sweep / SUMMARY).read_bytes()) | where)
            synced = follower.conclude()
        else:
            follower.abandon("KILLED")
    if not (synced and follower.run_id):
        raise CCRError(
            f"MLflow at {without_password(target)} is not in step. Check it, or --tracking-uri."
        )
    return SyncResult(
        len(records), follower.run_id, without_password(target), header.encoder.notice
    )


def select(
    folder: Where,
    *,
    out: Where,
    max_concepts: float | None = None,
    max_drift: float | None = None,
    trial: int | None = None,
    data: Where | None = None,
    overwrite: bool = False,
    study_storage: str | None = None,
) -> Choice:
    """Save another member of the front, as its trial left it. A limit not given stays the sweep's.

    `data` says where the sweep's DATA is now, if it has moved.
    """
    sweep, given = Location.of(folder), Limits.of(max_concepts, max_drift)
    if trial is not None and given != Limits():
        raise InputError("Give --trial, or limits to choose by, but not both.")
    header = Header.read(sweep)
    records, objectives = Study(sweep, header, study_storage).records, header.space.objectives
    if trial is None:
        chosen, within = pick(
            records, objectives, given.over(header.limits.over(header.space.choose))
        )
    else:
        chosen, within = _member(records, objectives, trial), True
    if f"{Location.of(out)}/".startswith((f"{sweep}/trials/", f"{sweep}/model/")):
        raise InputError(f"The sweep manages {Location.of(out)} itself. Choose another --out.")
    model = load_model(model_folder(sweep, chosen.number))
    target = claim(out, overwrite=overwrite)
    if data is None:
        hand_over(model, None, target)  # Reading the data may take long, or fail.
    problem = _sweeps_problem(header, data, model)
    hand_over(model, problem.val if problem else None, target)
    test = score_on_test(model, problem.test if problem else None, sweep, chosen.number, "select")
    notice = header.encoder.notice
    return Choice(str(target), chosen.number, chosen.params, chosen.val, test, within, notice)


def _member(records: list[TrialRecord], objectives: Objectives, number: int) -> TrialRecord:
    front = {trial.number: trial for trial in pareto_front(records, objectives)}
    if number in front:
        return front[number]
    record = next((record for record in records if record.number == number), None)
    if record is None:
        reason = "is not among this sweep's finished trials"
    elif is_candidate(record):
        point = Point.of(record.val, objectives)
        better = next(n for n, t in front.items() if Point.of(t.val, objectives).covers(point))
        reason = f"is dominated by trial {better}, so its model was not kept"
    else:
        reason = "has no active concept" if record.state == "complete" else f"is {record.state}"
    raise InputError(f"Trial {number} {reason}. The front: {', '.join(map(str, sorted(front)))}.")


def _sweeps_problem(header: Header, data: Where | None, model: Model) -> Problem | None:
    """The sweep's own splits, or None with a warning if its data is no longer as it was."""
    options = dataclasses.replace(header.options, encoder=header.encoder.spec)
    try:
        problem = problem_of(model, data or header.data, options)
        if problem.data_fingerprint != header.data_fingerprint:
            raise InputError(f"{Location.of(data or header.data)} is not the data of this sweep.")
    except (CCRError, OSError) as error:
        if data:
            raise
        log.warning("%s The model is saved with no test score or audit: see --data.", error)
        return None
    return problem
