"""Shows progress on stderr: a bar in a terminal, and a line every ten seconds in a log."""

from __future__ import annotations

import logging
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 10.0
# Speed is measured between recent reports, so the start-up before the first does not count. Workers
# report at nearly the same moments, so the reports must span some time.
_LEAST_SECONDS_MEASURED = 5.0
_REPORTS_MEASURED = 200  # at most one a second


def announce(message: str) -> None:
    """A line that shows without --verbose: why there is a wait, or what the user must do now."""
    log.info("%s", message)


@contextmanager
def progress(
    task: str, total: int, *, done: int = 0, unit: str | None = None
) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each amount of work finished. Silent below INFO logging.

    It shows the time left and, given a `unit` such as "images", the speed.
    """
    reports: deque[tuple[float, int]] = deque(maxlen=_REPORTS_MEASURED)

    def status(amount: int) -> str:
        """Count `amount` more as done, and describe the progress."""
        nonlocal done
        now, done = time.monotonic(), done + amount
        if not reports or now - reports[-1][0] >= 1:
            reports.append((now, done))
        then, before = reports[0]
        if done == before or now - then < _LEAST_SECONDS_MEASURED:
            return f"{done:,} of {total:,}"
        rate = (done - before) / (now - then)
        speed = f"{rate:,.{1 if rate < 100 else 0}f} {unit}/s, " if unit else ""
        left = timedelta(seconds=round(max(total - done, 0) / rate))
        return f"{done:,} of {total:,}, {speed}{left} left"

    if total and log.isEnabledFor(logging.INFO) and sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        columns = BarColumn(), TextColumn("{task.description}", markup=False)
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            row = bar.add_task(f"{task}: {done:,} of {total:,}", total=total, completed=done)
            yield lambda n: bar.update(row, advance=n, description=f"{task}: {status(n)}")
        return

    last_line = time.monotonic()

    def advance(amount: int) -> None:
        nonlocal last_line
        words = status(amount)
        if time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            log.info("%s: %s", task, words)

    yield advance
