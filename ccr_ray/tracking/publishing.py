"""A sweep in MLflow from its first trial to its registered model."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ccr_ray.core.errors import CCRError, InputError
from ccr_ray.core.progress import announce
from ccr_ray.io.formats import write_json
from ccr_ray.io.lock import LockLost
from ccr_ray.io.redaction import redact
from ccr_ray.io.storage import Location
from ccr_ray.method.saved import load_model
from ccr_ray.sweep import folder as files
from ccr_ray.sweep.info import SweepInfo
from ccr_ray.sweep.summary import TuneResult
from ccr_ray.sweep.trial_record import TrialRecord

if TYPE_CHECKING:
    from ccr_ray.tracking.background import BackgroundTracker


def check_model_name(name: str | None) -> None:
    if name is not None and not re.fullmatch(r"\w[\w .-]{0,199}", name):
        raise InputError(f"--register {name!r}: use letters, digits, spaces, '.', '_' and '-'.")


@contextmanager
def tracked(
    tracking_uri: str, folder: Location, info: SweepInfo, records: list[TrialRecord]
) -> Iterator[BackgroundTracker]:
    """A tracker whose parent run is marked KILLED or FAILED if the block does not finish."""
    from ccr_ray.tracking.background import BackgroundTracker  # MLflow takes seconds to import.

    tracker = BackgroundTracker(tracking_uri, folder, info)
    try:
        yield tracker
    except LockLost:
        tracker.leave()
        raise
    except KeyboardInterrupt:
        announce(f"Stopped after {len(records)} trials. The same command resumes the sweep.")
        tracker.abandon("KILLED")
        raise
    except Exception as error:
        if isinstance(error, CCRError):
            tracker.wait()
        tracker.abandon("FAILED")
        raise


def publish(
    result: TuneResult,
    folder: Location,
    tracker: BackgroundTracker,
    tracking_uri: str,
    name: str | None,
) -> TuneResult:
    """Write the summary, hand everything to MLflow, and register the model as `name`."""
    from ccr_ray.tracking.client import open_client
    from ccr_ray.tracking.pyfunc import register

    tracker.wait()
    result = dataclasses.replace(result, mlflow_run_id=tracker.run_id)
    write_json(folder / files.SUMMARY, result)
    logged = tracker.conclude()
    if name is None:
        return result
    try:
        if not (logged and tracker.run_id):
            raise CCRError("MLflow could not be written to")
        model = load_model(folder / files.MODEL)
        version = register(open_client(tracking_uri), tracker.run_id, name, model)
    except Exception as error:
        raise CCRError(
            f"The sweep in {folder} is finished, but its model is not registered: "
            f"{redact(str(error)).rstrip('.')}. The same command registers it, with no new trial."
        ) from None
    result = dataclasses.replace(result, registered=f"models:/{name}/{version}")
    write_json(folder / files.SUMMARY, result)
    return result
