"""Progress of long work, on stderr: a bar in a terminal, and a line now and then in a log."""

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
_SECONDS_MEASURED, _STEPS_MEASURED = 60.0, 64


def announce(message: str) -> None:
    """A line that shows without --verbose: why there is a wait, or what the user must do now."""
    log.info("%s", message)


@contextmanager
def progress(
    task: str, total: int, *, done: int = 0, unit: str | None = None
) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each amount of work finished. Silent below INFO logging.

    It shows the time left and, given a `unit` such as "images", how many are done a second.
    """
    speed = _Speed(total, done, unit)
    if total and log.isEnabledFor(logging.INFO) and sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        name, state = (
            TextColumn(text, markup=False)
            for text in ("{task.description}", "{task.fields[state]}")
        )
        with Progress(
            name, BarColumn(), state, console=Console(stderr=True), transient=True
        ) as bar:
            row = bar.add_task(task, total=total, completed=done, state=speed.after(0))
            yield lambda amount: bar.update(row, advance=amount, state=speed.after(amount))
        return

    last_line = time.monotonic()

    def advance(amount: int) -> None:
        nonlocal last_line
        state = speed.after(amount)
        if time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            log.info("%s: %s", task, state)

    yield advance


class _Speed:
    """Measured over the last minute, so that a slow start soon stops counting.

    Workers report at nearly the same moments, so it also spans many reports: the time between two
    would show one worker's speed, and not the sum.
    """

    def __init__(self, total: int, done: int, unit: str | None) -> None:
        self._total, self._unit = total, unit
        self._marks = deque([(time.monotonic(), done)])

    def after(self, amount: int) -> str:
        """Count `amount` more as done, and describe the state."""
        now, done = time.monotonic(), self._marks[-1][1] + amount
        self._marks.append((now, done))
        while len(self._marks) > _STEPS_MEASURED and now - self._marks[1][0] > _SECONDS_MEASURED:
            self._marks.popleft()
        then, before = self._marks[0]
        parts = [f"{done:,} of {self._total:,}"]
        if done > before and now > then:
            rate = (done - before) / (now - then)
            if self._unit:
                parts.append(f"{rate:,.{1 if rate < 100 else 0}f} {self._unit}/s")
            parts.append(f"{timedelta(seconds=round(max(self._total - done, 0) / rate))} left")
        return ", ".join(parts)
