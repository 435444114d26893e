"""One driver to a sweep. A dead driver's lock never blocks the next."""

from __future__ import annotations

import contextlib
import threading
import time
import uuid
from collections.abc import Callable, Iterator

import filelock

from ccr_ray.core.errors import CCRError, InputError
from ccr_ray.io.storage import Location

_LOCK = ".lock"
_BEAT = 2.0  # seconds between a lease's renewals
_SILENCE = 12.0  # after which its holder counts as dead


class LockLost(CCRError):
    """The sweep is another driver's now, so this one may write nothing more."""


@contextlib.contextmanager
def sweep_lock(folder: Location) -> Iterator[Callable[[], None]]:
    """Hold the sweep. The function yielded raises if another driver has taken it over since."""
    folder.mkdir()
    if not folder.local:
        with _lease(folder) as check:
            yield check
        return
    # The kernel drops this lock when its process dies. `is_locked` holds it for an instant.
    lock = filelock.FileLock(folder.local / _LOCK, timeout=0.3)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise _refusal(folder) from None
    try:
        yield lambda: None
    finally:
        lock.release()


def is_locked(folder: Location) -> bool:
    """Whether a driver is running the sweep. Behind a URI, telling takes a few seconds."""
    if not (folder / _LOCK).is_file():
        return False
    if not folder.local:
        return _is_renewed(folder / _LOCK, 2 * _BEAT)
    try:
        with filelock.FileLock(folder.local / _LOCK, blocking=False):
            return False
    except OSError as error:  # A folder that is read-only here cannot tell.
        return isinstance(error, filelock.Timeout)


def _read(file: Location) -> str:
    return file.read_bytes().decode() if file.is_file() else ""


def _is_renewed(file: Location, timeout: float) -> bool:
    held, deadline = _read(file), time.monotonic() + timeout
    while held and time.monotonic() < deadline:
        time.sleep(_BEAT / 4)
        if (now := _read(file)) and now != held:
            return True
        held = now
    return False


@contextlib.contextmanager
def _lease(folder: Location) -> Iterator[Callable[[], None]]:
    """An object store has no locks. A holder rewrites a file, and others watch it change.

    No two clocks are compared, so machines that disagree on the time do no harm.
    """
    file, me, stop = folder / _LOCK, uuid.uuid4().hex, threading.Event()

    def check() -> None:
        if not _read(file).startswith(me):
            raise LockLost(f"Another driver took over the sweep {folder}, so this one stops.")

    def renew() -> None:
        while not stop.wait(_BEAT):
            with contextlib.suppress(OSError, CCRError):
                if not _read(file).startswith(me):
                    return
                file.write_text(f"{me} {time.monotonic()}")

    if _is_renewed(file, _SILENCE):
        raise _refusal(folder)
    file.write_text(me)
    time.sleep(_BEAT / 4)  # Of two drivers that start together, the later write wins.
    if _read(file) != me:
        raise _refusal(folder)
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield check
    finally:
        stop.set()
        renewer.join(_BEAT)
        with contextlib.suppress(OSError, CCRError):
            check()
            file.remove()


def _refusal(folder: Location) -> InputError:
    return InputError(
        f"Another driver is running the sweep {folder}. Watch it with `ccr status`, stop it, or "
        "choose another --out."
    )
