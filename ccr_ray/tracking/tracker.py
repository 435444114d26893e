"""Logs a sweep to MLflow from a thread, so that trials never wait for MLflow."""

from __future__ import annotations

import logging
import queue
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from ccr_ray.core.errors import CCRError, InputError
from ccr_ray.core.progress import announce
from ccr_ray.io.formats import write_json
from ccr_ray.io.lock import LockLost
from ccr_ray.io.redaction import redact, without_password
from ccr_ray.method.saved import load_model
from ccr_ray.sweep.folder import MODEL, SUMMARY
from ccr_ray.sweep.study import Study
from ccr_ray.sweep.summary import TuneResult

if TYPE_CHECKING:
    from ccr_ray.tracking.sweep_runs import SweepRuns

log = logging.getLogger(__name__)

Step = Callable[["SweepRuns"], None]

_RETRY_SECONDS = 10.0
_PATIENCE = 90.0  # seconds without a response from MLflow, before a waiting caller gives up


class Tracker:
    def __init__(self, tracking_uri: str, study: Study) -> None:
        from ccr_ray.tracking import client, sweep_runs  # MLflow takes seconds to import.

        self._open = lambda: sweep_runs.SweepRuns(client.open_client(tracking_uri), study)
        self._uri, self._folder = tracking_uri, study.folder
        self._steps = queue.SimpleQueue[tuple[Step, threading.Event] | None]()
        self._runs: SweepRuns | None = None
        self._failing = self._closed = False
        self._retry_at = 0.0
        self.run_id: str | None = None
        threading.Thread(target=self._follow, daemon=True, name="mlflow").start()

    def update(self) -> None:
        """Start to log the trials that have finished, without waiting."""
        if self._steps.empty() and time.monotonic() > self._retry_at:
            self._steps.put((lambda runs: runs.update(), threading.Event()))

    def wait(self, step: Step = lambda runs: runs.update(), patience: float = _PATIENCE) -> bool:
        """Take `step` now, even during an outage. Returns whether it succeeded."""
        since, done = time.monotonic(), threading.Event()
        self._steps.put((step, done))
        while not (self._closed or done.wait(0.05)):
            runs = self._runs
            if time.monotonic() - max(since, runs.responded_at if runs else 0) > patience:
                self._fail("it does not respond")
                self.close()
        return done.is_set() and not self._failing

    def conclude(self) -> bool:
        """Log the finished sweep's results, and stop."""
        logged = self.wait(lambda runs: runs.conclude())
        self.close()
        return logged

    def abandon(self, status: str) -> None:
        """Mark the sweep as unfinished, and stop. A job's SIGKILL may follow within 3 s."""
        self.wait(lambda runs: runs.end(status), 0.0 if self._failing else 0.7)
        self.close()

    def close(self) -> None:
        """Stop, and leave the runs as they are."""
        self._closed = True
        self._steps.put(None)

    def publish(self, result: TuneResult, name: str | None) -> TuneResult:
        """Write the summary, log the results, and register the model as `name`."""
        self.wait()
        result = replace(result, mlflow_run_id=self.run_id)
        write_json(self._folder / SUMMARY, result)
        logged = self.conclude()
        if name is None:
            return result
        from ccr_ray.tracking import client, pyfunc

        try:
            if not (logged and self.run_id):
                raise CCRError("MLflow could not be written to")
            model = load_model(self._folder / MODEL)
            version = pyfunc.register(client.open_client(self._uri), self.run_id, name, model)
        except Exception as error:
            raise CCRError(
                f"The sweep in {self._folder} is finished, but its model is not registered: "
                f"{redact(str(error)).rstrip('.')}. Run the same command again to register it."
            ) from None
        result = replace(result, registered=f"models:/{name}/{version}")
        write_json(self._folder / SUMMARY, result)
        return result

    def _follow(self) -> None:
        while (request := self._steps.get()) and not self._closed:
            step, done = request
            try:
                self._runs = self._runs or self._open()
                self.run_id = self._runs.parent_id
                step(self._runs)
                self._failing = False
            except Exception as error:
                self._runs = None  # What the failed call did is unknown, so the runs are reread.
                self._fail(str(error))
            done.set()

    def _fail(self, cause: str) -> None:
        if not self._failing:
            shown = without_password(self._uri)
            log.warning(
                "Cannot write to MLflow at %s: %s. Nothing is lost: run `ccr sync %s` later.",
                shown,
                redact(cause.replace(self._uri, shown)).partition("\n")[0][:200].rstrip("."),
                self._folder,
            )
        self._failing, self._retry_at = True, time.monotonic() + _RETRY_SECONDS


@contextmanager
def tracked(tracking_uri: str, study: Study) -> Iterator[Tracker]:
    """A tracker whose parent run is marked KILLED or FAILED if the block does not finish."""
    tracker = Tracker(tracking_uri, study)
    try:
        yield tracker
    except LockLost:
        tracker.close()
        raise
    except KeyboardInterrupt:
        announce(f"Stopped after {len(study.records)} trials. The same command resumes the sweep.")
        tracker.abandon("KILLED")
        raise
    except Exception as error:
        if isinstance(error, CCRError):
            tracker.wait()
        tracker.abandon("FAILED")
        raise


def check_model_name(name: str | None) -> None:
    if name is not None and not re.fullmatch(r"\w[\w .-]{0,199}", name):
        raise InputError(f"--register {name!r}: use letters, digits, spaces, '.', '_' and '-'.")
