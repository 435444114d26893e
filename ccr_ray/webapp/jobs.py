"""Long work, one job after another, beside the requests."""

from __future__ import annotations

import logging
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass

from ccr_ray.core.errors import CCRError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    task: str  # measure, retrain or save
    done: float = 0.0


class Jobs:
    def __init__(self) -> None:
        self.waiting: list[Job] = []  # the first is running
        self.failure: str | None = None  # of the last that failed
        self._worker, self._stopping = ThreadPoolExecutor(1), False

    def start(self, task: str, work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                work()
            except CancelledError:
                pass
            except Exception as error:
                self.failure = f"Could not {task} the model. {failure_of(error)}"
            finally:
                self.waiting.pop(0)

        self.failure = None
        self.waiting.append(Job(task))
        self._worker.submit(run)

    def advance(self, done: float) -> None:
        """For the running job to call. It is also where that job may be stopped."""
        if self._stopping:
            raise CancelledError
        self.waiting[0] = Job(self.waiting[0].task, done)

    def stop(self) -> None:
        """A training ends with its epoch, but files that are being saved are finished."""
        self._stopping = True
        self._worker.shutdown(cancel_futures=True)


def failure_of(error: Exception) -> str:
    """In words for the page."""
    if isinstance(error, OSError):
        return f"Writing to the disk failed: {error.strerror or error}. Fix that, and try again."
    if not isinstance(error, CCRError):
        log.error("The review page met an error: %r", error, exc_info=error)
        return f"An unexpected error: {error!r}."
    return str(error)
