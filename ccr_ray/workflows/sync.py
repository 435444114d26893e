"""`ccr sync`: rebuild a sweep's MLflow runs and tables from its study."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from typing import Any

from ccr_ray.core.errors import CCRError, InputError
from ccr_ray.io.formats import write_json
from ccr_ray.io.lock import sweep_lock
from ccr_ray.io.redaction import without_password
from ccr_ray.io.storage import Location, Where
from ccr_ray.sweep.folder import SUMMARY, write_tables
from ccr_ray.sweep.info import SweepInfo
from ccr_ray.sweep.study import Study
from ccr_ray.tracking import uri


@dataclass(frozen=True)
class SyncResult:
    trials: int
    mlflow_run_id: str
    tracking_uri: str
    notice: str | None


def sync(
    folder: Where, *, tracking_uri: str | None = None, study_storage: str | None = None
) -> SyncResult:
    """Make MLflow and the CSV files match the study. The default store is the sweep's own."""
    from ccr_ray.tracking.background import BackgroundTracker

    sweep = Location.of(folder)
    info = SweepInfo.read(sweep)
    target = uri.resolve(tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or info.tracking_uri)
    with sweep_lock(sweep):
        records = Study(sweep, info, study_storage).records
        summary = _summary(sweep)
        write_tables(sweep, info, records)
        tracker = BackgroundTracker(target, sweep, info)
        tracker.update(records)
        synced = tracker.wait()
        if synced and summary:
            where = {"mlflow_run_id": tracker.run_id, "tracking_uri": without_password(target)}
            write_json(sweep / SUMMARY, summary | where)
            synced = tracker.conclude()
        else:
            tracker.abandon("KILLED")
    if not (synced and tracker.run_id):
        raise CCRError(
            f"MLflow at {without_password(target)} is not in step. Check it, or --tracking-uri."
        )
    return SyncResult(len(records), tracker.run_id, without_password(target), info.encoder.notice)


def _summary(sweep: Location) -> dict[str, Any] | None:
    """That of a finished sweep."""
    if not (sweep / SUMMARY).is_file():
        return None
    try:
        return dict(json.loads((sweep / SUMMARY).read_bytes()))
    except ValueError:
        raise InputError(
            f"{sweep / SUMMARY} is damaged. The sweep's `ccr tune` command writes it again."
        ) from None
