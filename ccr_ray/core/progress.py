"""Progress of long work, on stderr: a bar in a terminal, and a line now and then in a log."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 10.0


@contextmanager
def progress(task: str, total: int, *, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each amount of work finished. Silent below INFO logging."""
    if log.isEnabledFor(logging.INFO) and sys.stderr.isatty():
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            row = bar.add_task(escape(task), total=total, completed=done)
            yield lambda amount: bar.advance(row, amount)
        return

    last_line = time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done, last_line
        done += amount
        if time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            log.info("%s: %s of %s", task, f"{done:,}", f"{total:,}")

    yield advance
