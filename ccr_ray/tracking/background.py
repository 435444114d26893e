"""Logs a running sweep to MLflow from a thread, so that the sweep never waits for it."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence

from ccr_ray.io.redaction import redact, without_password
from ccr_ray.io.storage import Location
from ccr_ray.sweep.info import SweepInfo
from ccr_ray.sweep.trial_record import TrialRecord
from ccr_ray.tracking.client import open_client
from ccr_ray.tracking.sweep_runs import SweepRuns

log = logging.getLogger(__name__)

_RETRY_SECONDS = 10.0
_PATIENCE = 90.0  # without one answer from MLflow, before a waiting caller gives up


class BackgroundTracker:
    def __init__(self, tracking_uri: str, folder: Location, info: SweepInfo) -> None:
        self._uri, self._folder, self._info = tracking_uri, folder, info
        self._runs: SweepRuns | None = None
        self._records: tuple[TrialRecord, ...] = ()
        self._last_step: Callable[[SweepRuns], Iterable[None] | None] | None = None
        self._wake, self._urgent = threading.Event(), threading.Event()
        self._asked = self._tried = 0  # requests made, and how many the last attempt covered
        self._answered_at = time.monotonic()
        self._failing = self._stuck = self._closed = False
        self.run_id: str | None = None
        threading.Thread(target=self._follow, daemon=True, name="mlflow").start()

    def update(self, records: Sequence[TrialRecord]) -> None:
        self._records = tuple(records)
        self._asked += 1
        self._wake.set()

    def wait(self, timeout: float = _PATIENCE) -> bool:
        """Whether MLflow has everything. After an outage it gets one more attempt."""
        self.update(self._records)
        self._urgent.set()
        since = time.monotonic()
        while self._tried < self._asked and not (self._stuck or self._closed):
            if time.monotonic() - max(since, self._answered_at) > timeout:
                self._stuck = True
                self._warn("it does not answer")
            time.sleep(0.02)
        return not (self._failing or self._stuck)

    def conclude(self) -> bool:
        self._last_step = lambda runs: runs.conclude(self._records)
        return self._close(_PATIENCE)

    def abandon(self, status: str) -> None:
        """The sweep stopped short. There is little time: a job's SIGKILL follows within 3 s."""
        self._last_step = lambda runs: runs.set_status(status)
        self._records = ()
        self._close(0.0 if self._failing else 0.7)

    def leave(self) -> None:
        """Stop, and leave the runs as they are."""
        self._closed = True
        self._wake.set()

    def _close(self, timeout: float) -> bool:
        done = self.wait(timeout)
        self.leave()
        return done

    def _follow(self) -> None:
        while self._wake.wait() and not self._closed:
            self._wake.clear()
            self._urgent.clear()
            asked = self._asked
            try:
                self._catch_up()
                if self._failing:
                    log.info("MLflow is back, and has caught up.")
                self._failing = False
            except Exception as error:
                # What the failed call did is unknown, so the runs are read afresh next time.
                self._runs = None
                self._warn(str(error))
                self._failing = True
            self._tried = asked
            if self._failing and not self._urgent.wait(_RETRY_SECONDS):
                self._wake.set()

    def _catch_up(self) -> None:
        records, last_step = self._records, self._last_step
        if self._runs is None:
            self._runs = SweepRuns(open_client(self._uri), self._folder, self._info)
            self._runs.set_status("RUNNING")
            self.run_id = self._runs.parent_id
        self._run_steps(self._runs.update(records) if records else None)
        self._run_steps(last_step(self._runs) if last_step else None)

    def _run_steps(self, steps: Iterable[None] | None) -> None:
        for _ in steps or ():
            self._answered_at = time.monotonic()

    def _warn(self, cause: str) -> None:
        if not self._failing:
            shown = without_password(self._uri)
            log.warning(
                "Cannot write to MLflow at %s: %s. Nothing is lost: `ccr sync %s` fills it in.",
                shown,
                redact(cause.replace(self._uri, shown)).partition("\n")[0][:200].rstrip("."),
                self._folder,
            )
