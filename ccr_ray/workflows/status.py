"""`ccr status`: a sweep's progress and its front so far."""

from __future__ import annotations

from dataclasses import dataclass

from ccr_ray.io.lock import is_locked
from ccr_ray.io.storage import Location, Where
from ccr_ray.sweep.folder import SUMMARY, SweepInfo
from ccr_ray.sweep.study import Study
from ccr_ray.sweep.summary import Progress, progress_of


@dataclass(frozen=True, kw_only=True)
class Status(Progress):
    state: str  # running, finished or stopped
    wanted: int
    unfinished: list[int]  # running now, or interrupted and due to run again


def status(folder: Where, *, study_storage: str | None = None) -> Status:
    """A sweep's progress and its Pareto front so far. It is safe to call while the sweep runs."""
    sweep = Location.of(folder)
    study = Study(sweep, SweepInfo.read(sweep), study_storage)
    idle = "finished" if (sweep / SUMMARY).is_file() else "stopped"
    return Status(
        **vars(progress_of(study)),
        state="running" if is_locked(sweep) else idle,
        wanted=study.info.trials,
        unfinished=study.unfinished,
    )
