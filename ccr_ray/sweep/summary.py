"""What a finished sweep found: `summary.json`, and the result of `ccr tune`."""

from __future__ import annotations

import time
from dataclasses import dataclass

from ccr_ray.evaluation.control import Verdict
from ccr_ray.io.storage import Location
from ccr_ray.sweep.choice import Choice, FrontMember, front_members
from ccr_ray.sweep.front import hypervolume, varying
from ccr_ray.sweep.info import FORMAT_VERSION, SweepInfo
from ccr_ray.sweep.trial_record import TrialRecord, count_states


@dataclass(frozen=True, kw_only=True)
class TuneResult:
    trials: int  # complete, pruned and failed
    states: dict[str, int]
    objectives: tuple[str, ...]
    varying: list[str]  # the objectives that differ between trials
    front: list[FrontMember]
    hypervolume: float
    best: Choice
    verdict: Verdict  # the chosen model against random directions, on validation
    encoder: str | None
    notice: str | None
    out: str
    finished: float  # seconds since 1970
    tracking_uri: str
    mlflow_run_id: str | None = None  # None if MLflow could not be reached
    registered: str | None = None  # models:/NAME/VERSION
    folds: int = 0  # of the cross-validation that `val` includes
    format_version: int = FORMAT_VERSION


def summarise_sweep(
    folder: Location, info: SweepInfo, records: list[TrialRecord], best: Choice, verdict: Verdict
) -> TuneResult:
    objectives = info.objectives
    return TuneResult(
        trials=len(records),
        states=count_states(records),
        objectives=info.space.objectives,
        varying=[objective.name for objective in varying(records, objectives)],
        front=front_members(records, objectives),
        hypervolume=hypervolume(records, objectives),
        best=best,
        verdict=verdict,
        encoder=info.encoder.spec,
        notice=info.encoder.notice,
        out=str(folder),
        folds=info.folds,
        finished=time.time(),
        tracking_uri=info.tracking_uri,
    )
