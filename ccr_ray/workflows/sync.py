"""`ccr sync`: rebuild a sweep's MLflow runs and tables from its study."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass

from ccr_ray.core.errors import CCRError, InputError
from ccr_ray.io.formats import write_json
from ccr_ray.io.lock import sweep_lock
from ccr_ray.io.redaction import without_password
from ccr_ray.io.storage import Location, Where
from ccr_ray.sweep.folder import SUMMARY, SweepInfo
from ccr_ray.sweep.study import Study
from ccr_ray.tracking import uri
from ccr_ray.tracking.tracker import Tracker


@dataclass(frozen=True)
class SyncResult:
    trials: int
    mlflow_run_id: str
    tracking_uri: str
    notice: str | None


def sync(
    folder: Where, *, tracking_uri: str | None = None, study_storage: str | None = None
) -> SyncResult:
    """Make MLflow and the CSV files match the study. The default is the MLflow that it used."""
    sweep = Location.of(folder)
    info, file = SweepInfo.read(sweep), sweep / SUMMARY
    target = uri.resolve(tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or info.tracking_uri)
    shown = without_password(target)
    with sweep_lock(sweep):
        study = Study(sweep, info, study_storage)
        try:
            summary = dict(json.loads(file.read_bytes())) if file.is_file() else None
        except ValueError:
            raise InputError(f"{file} is damaged. Run the sweep's `ccr tune` again.") from None
        study.write_tables()
        tracker = Tracker(target, study)
        if (synced := tracker.wait()) and summary:
            write_json(file, summary | {"mlflow_run_id": tracker.run_id, "tracking_uri": shown})
            synced = tracker.conclude()
        else:
            tracker.abandon("KILLED")
    if not (synced and tracker.run_id):
        raise CCRError(f"Cannot update MLflow at {shown}. Check the server, or --tracking-uri.")
    return SyncResult(len(study.records), tracker.run_id, shown, info.encoder.notice)
