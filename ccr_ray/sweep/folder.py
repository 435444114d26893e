"""The tables of a sweep's folder. They are views of the study, and can be written again from it."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ccr_ray.io.formats import write_csv, write_json
from ccr_ray.io.storage import Location
from ccr_ray.io.writing import replacing
from ccr_ray.method.config import PARAMETERS
from ccr_ray.method.metrics import Metrics
from ccr_ray.sweep.front import pareto_front
from ccr_ray.sweep.info import SweepInfo
from ccr_ray.sweep.trial_record import TrialRecord

log = logging.getLogger(__name__)

SUMMARY, TRIALS, FRONT = "summary.json", "trials.csv", "front.csv"
MODEL, AUDIT, REPORT, PLOTS = "model", "audit.csv", "report.html", "plots"
TEST_SCORES, CONTROL = "test_scores.json", "control.json"
OUTPUTS = (SUMMARY, TRIALS, FRONT, MODEL, AUDIT, REPORT, PLOTS, TEST_SCORES, CONTROL)

_TEST_SCORES = TypeAdapter(list[dict[str, Any]])
_METRICS = [field.name for field in dataclasses.fields(Metrics)]


def trial_table(
    trials: Sequence[TrialRecord], front: Sequence[TrialRecord]
) -> tuple[list[str], list[list[Any]]]:
    """Columns and rows. A pruned trial has the metrics of its last epoch."""
    members = {trial.number for trial in front}
    last = ["cut", "epochs_run", "seconds", "node", "error"]
    rows = [
        [
            *(trial.number, trial.state, trial.number in members),
            *(getattr(trial.val, n) if trial.state != "failed" else None for n in _METRICS),
            *(getattr(trial.params, name) for name in PARAMETERS),
            *(trial.cut, len(trial.curve), round(trial.seconds, 3), trial.node, trial.error),
        ]
        for trial in trials
    ]
    return ["trial", "state", "pareto_front", *_METRICS, *PARAMETERS, *last], rows


def write_tables(folder: Location, info: SweepInfo, records: Sequence[TrialRecord]) -> None:
    front = pareto_front(records, info.objectives)
    with replacing(folder) as new:
        for name, trials in ((TRIALS, sorted(records, key=lambda r: r.number)), (FRONT, front)):
            write_csv(new / name, *trial_table(trials, front))


def note_test_score(folder: Location, command: str, trial: int, metrics: Metrics) -> int:
    """Record that a model met the test set. Returns how many different models now have."""
    file = folder / TEST_SCORES
    try:
        scores = _TEST_SCORES.validate_json(file.read_bytes()) if file.is_file() else []
    except ValidationError:
        damaged = folder / f"{TEST_SCORES}.damaged"
        damaged.write_bytes(file.read_bytes())
        log.warning("%s is damaged, so its record starts again. %s has the old.", file, damaged)
        scores = []
    when = datetime.now(UTC).isoformat(timespec="seconds")
    scores.append({"time": when, "command": command, "trial": trial, "test": metrics})
    write_json(file, scores)
    return len({score.get("trial") for score in scores})
