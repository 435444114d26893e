"""What a sweep has found: the results of `ccr status` and `ccr tune`, and `summary.json`."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

from ccr_ray.evaluation.control import Verdict
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.metrics import Metrics
from ccr_ray.sweep.choice import Choice
from ccr_ray.sweep.folder import FORMAT_VERSION
from ccr_ray.sweep.front import hypervolume, varying
from ccr_ray.sweep.study import STATES, Study


@dataclass(frozen=True)
class FrontMember:
    trial: int
    params: TrainConfig
    val: Metrics


@dataclass(frozen=True, kw_only=True)
class Progress:
    trials: int  # complete, pruned and failed
    states: dict[str, int]
    objectives: tuple[str, ...]
    varying: list[str]  # the objectives that differ between trials
    front: list[FrontMember]
    hypervolume: float
    encoder: str | None
    notice: str | None
    out: str
    folds: int  # of the cross-validation that `val` includes
    tracking_uri: str


@dataclass(frozen=True, kw_only=True)
class TuneResult(Progress):
    best: Choice
    verdict: Verdict  # the chosen model against random directions, on validation
    finished: float = field(default_factory=time.time)  # seconds since 1970
    mlflow_run_id: str | None = None  # None if MLflow could not be reached
    registered: str | None = None  # models:/NAME/VERSION
    format_version: int = FORMAT_VERSION


def progress_of(study: Study) -> Progress:
    info, records = study.info, study.records
    return Progress(
        trials=len(records),
        states={state: sum(record.state == state for record in records) for state in STATES},
        objectives=info.space.objectives,
        varying=[objective.name for objective in varying(records, study.objectives)],
        front=[FrontMember(trial.number, trial.params, trial.val) for trial in study.front],
        hypervolume=hypervolume(records, study.objectives),
        encoder=info.encoder.spec,
        notice=info.encoder.notice,
        out=str(study.folder),
        folds=info.folds,
        tracking_uri=info.tracking_uri,
    )
