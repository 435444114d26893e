"""`ccr status`: a sweep's progress and its front so far."""

from __future__ import annotations

from dataclasses import dataclass

from ccr_ray.io.lock import is_locked
from ccr_ray.io.storage import Location, Where
from ccr_ray.sweep.choice import FrontMember, front_members
from ccr_ray.sweep.folder import SUMMARY
from ccr_ray.sweep.front import hypervolume, varying
from ccr_ray.sweep.info import SweepInfo
from ccr_ray.sweep.study import Study
from ccr_ray.sweep.trial_record import count_states


@dataclass(frozen=True)
class Status:
    state: str  # running, finished or stopped
    trials: int  # complete, pruned and failed
    wanted: int
    states: dict[str, int]
    unfinished: list[int]  # running now, or interrupted and due to run again
    objectives: tuple[str, ...]
    varying: list[str]  # the objectives that differ between trials
    front: list[FrontMember]
    hypervolume: float
    tracking_uri: str
    notice: str | None


def status(folder: Where, *, study_storage: str | None = None) -> Status:
    """A sweep's progress and its front so far. It only reads, so it is safe beside a driver."""
    sweep = Location.of(folder)
    info = SweepInfo.read(sweep)
    study, objectives = Study(sweep, info, study_storage), info.objectives
    idle = "finished" if (sweep / SUMMARY).is_file() else "stopped"
    return Status(
        state="running" if is_locked(sweep) else idle,
        trials=len(study.records),
        wanted=info.trials,
        states=count_states(study.records),
        unfinished=study.unfinished,
        objectives=info.space.objectives,
        varying=[objective.name for objective in varying(study.records, objectives)],
        front=front_members(study.records, objectives),
        hypervolume=hypervolume(study.records, objectives),
        tracking_uri=info.tracking_uri,
        notice=info.encoder.notice,
    )
