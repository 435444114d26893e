"""Prints a command's result to stdout, and its progress, warnings and errors to stderr."""

from __future__ import annotations

import atexit
import errno
import functools
import gc
import io
import logging
import os
import re
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, NoReturn, TypeVar

from typer import Option

from ccr_ray.cli.flags import Command, keyword, parameters_of, with_parameters
from ccr_ray.core import progress
from ccr_ray.core.errors import CCRError, InputError
from ccr_ray.io.formats import to_json
from ccr_ray.io.redaction import redact

Result = TypeVar("Result")

# Control characters other than tab and newline, and the marks that reverse the text after them.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LONGEST_SILENCE = 20.0  # seconds
_DISK_FULL = (
    "The disk is full ({}). Earlier results are unchanged. Free some space, then run the same "
    "command again."
)

Verbose = Annotated[
    bool, Option("--verbose", envvar="CCR_VERBOSE", help="Print each step, and every metric.")
]


def set_verbose(verbose: Verbose = False) -> None:
    if verbose:
        logging.getLogger("ccr_ray").setLevel(logging.INFO)


def is_verbose() -> bool:
    return logging.getLogger("ccr_ray").isEnabledFor(logging.INFO)


def announced(command: Command) -> Command:
    """`command` with --verbose. It prints a line at once, as importing PyTorch takes seconds."""

    @functools.wraps(command)
    def announcing(*, verbose: bool, **values: Any) -> None:
        set_verbose(verbose)
        progress.announce("Starting.")
        command(**values)

    flag = keyword("verbose", Verbose, False)
    return with_parameters(announcing, [*parameters_of(command), flag])


def present(work: Callable[[], Result], describe: Callable[[Result], str], as_json: bool) -> None:
    """Do `work`, then print its result: as JSON, or in the words of `describe`.

    The text begins with a warning if the result has `names_doubtful`, and ends with its `notice`.
    """
    with _stdout_to_stderr(), _heartbeat():
        result = work()
    if as_json:
        print(to_json(result))
        return
    if getattr(getattr(result, "best", result), "names_doubtful", False):
        from ccr_ray.method.explanation import NAMES_DOUBTFUL

        print(f"{NAMES_DOUBTFUL}\n")
    print(printable(describe(result)))
    if notice := getattr(result, "notice", None):
        print(printable(f"\nNote: {notice}"))


def printable(text: str) -> str:
    r"""`text` with control characters escaped, so that a terminal does not act on them.

    >>> print(printable("cat\x1b[2J"))
    cat\x1b[2J
    """
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Aligned plain text, in which no cell is read as markup."""
    from rich.cells import cell_len, set_cell_size  # A Chinese character is two cells wide.

    lines = [
        [re.sub(r"[\t\n]", " ", printable(str(cell))) for cell in row] for row in (columns, *rows)
    ]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(set_cell_size, line, widths)).rstrip() for line in lines)


def run(command: Callable[[], object]) -> None:
    """Run a command as the whole process, and turn its failure into a message and an exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name must not fail a command in any locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    # The libraries create millions of objects, and collecting garbage among them is slow.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    handler = _Stderr()
    logger = logging.getLogger("ccr_ray")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.WARNING)
    progress.log.setLevel(logging.INFO)  # Progress shows without --verbose too.
    # Schedulers stop a job with SIGTERM. It unwinds as Ctrl-C does, so the same clean-up runs.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        command()
    except CCRError as error:
        _fail(str(error), 2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt:
        _fail("Interrupted.", 130)
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        _fail(_DISK_FULL.format(error) if is_full else str(error), 1)
    except Exception:
        _fail(traceback.format_exc(), 1)


def _fail(message: str, code: int) -> NoReturn:
    print(printable(f"Error: {redact(message)}"), file=sys.stderr)
    sys.exit(code)


class _Stderr(logging.Handler):
    """Looks `sys.stderr` up for each line, since a progress bar replaces it."""

    last_line_at = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + printable(redact(record.getMessage())), file=sys.stderr, flush=True)
        _Stderr.last_line_at = time.monotonic()


@contextmanager
def _heartbeat() -> Iterator[None]:
    """Print a line after any long silence, unless a progress bar is showing."""
    started, stream, done = time.monotonic(), sys.stderr, threading.Event()

    def watch() -> None:
        while not done.wait(_LONGEST_SILENCE / 10):
            now = time.monotonic()
            if sys.stderr is stream and now - _Stderr.last_line_at > _LONGEST_SILENCE:
                progress.announce(f"Still working, after {now - started:.0f} s.")

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Libraries and child processes print to stdout, so the descriptor itself is moved."""
    sys.stdout.flush()
    stream, descriptor = sys.stdout, os.dup(1)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    try:
        yield
    finally:
        stream.flush()
        sys.stdout = stream
        os.dup2(descriptor, 1)
        os.close(descriptor)
