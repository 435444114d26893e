"""Where a command's words go: its result to stdout, and everything else to stderr."""

from __future__ import annotations

import errno
import io
import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar

from ccr_ray.core.errors import CCRError, InputError
from ccr_ray.io.formats import to_json
from ccr_ray.io.redaction import redact

Result = TypeVar("Result")


def present(work: Callable[[], Result], describe: Callable[[Result], str], as_json: bool) -> None:
    """Do `work`, then print its result: as JSON, or in the words of `describe`.

    A result with a `notice`, such as that the encoder is not CLIP, shows it in both forms.
    """
    with _stdout_to_stderr():
        result = work()
    if as_json:
        print(to_json(result))
        return
    print(describe(result))
    if notice := getattr(result, "notice", None):
        print(f"\nNote: {notice}")


def table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Aligned plain text, in which no cell is read as markup."""
    lines = [list(columns), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def run(command: Callable[[], object]) -> None:
    """Run a command as the whole process, and turn its failure into a message and an exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name must not fail a command in any locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    handler = _Stderr()
    logger = logging.getLogger("ccr_ray")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
    # Schedulers stop a job with SIGTERM. It unwinds as Ctrl-C does, so the same clean-up runs.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        command()
    except InputError as error:
        _fail(str(error), 2)
    except CCRError as error:
        _fail(str(error), 1)
    except KeyboardInterrupt:
        _fail("Interrupted.", 130)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            _fail(
                f"The disk is full ({error}). What was finished is whole: free some space, "
                "then run the same command again.",
                1,
            )
        _fail(str(error), 1)
    except Exception:
        _fail(traceback.format_exc(), 1)


def _fail(message: str, code: int) -> NoReturn:
    print(f"Error: {redact(message)}", file=sys.stderr)
    sys.exit(code)


class _Stderr(logging.Handler):
    """Looks `sys.stderr` up for each line, since a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + redact(record.getMessage()), file=sys.stderr, flush=True)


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
