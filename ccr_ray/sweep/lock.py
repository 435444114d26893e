"""One driver to a sweep. A dead driver's lock never blocks the next."""

from __future__ import annotations

import contextlib
import threading
import time
import uuid
from collections.abc import Callable, Iterator

import filelock

from ccr_ray.errors import CCRError, InputError
from ccr_ray.storage import Location

_LOCK = ".lock"
_BEAT = 2.0  # seconds between a lease's renewals
_SILENCE = 12.0  # after which its holder counts as dead


@contextlib.contextmanager
def sole_driver(folder: Location) -> Iterator[Callable[[], None]]:
    """Hold the sweep. The function yielded raises if another driver has taken it over since."""
    folder.mkdir()
    if not folder.local:
        with _lease(folder) as check:
            yield check
        return
    # The kernel drops this lock when its process dies.
    lock = filelock.FileLock(folder.local / _LOCK, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise _refusal(folder) from None
    try:
        yield lambda: None
    finally:
        lock.release()


@contextlib.contextmanager
def _lease(folder: Location) -> Iterator[Callable[[], None]]:
    """An object store has no locks. A holder rewrites a file, and others watch it change.

    No two clocks are compared, so machines that disagree on the time do no harm.
    """
    file, me, stop = folder / _LOCK, uuid.uuid4().hex, threading.Event()

    def read() -> str:
        return file.read_bytes().decode() if file.is_file() else ""

    def check() -> None:
        if not read().startswith(me):
            raise CCRError(f"Another driver took over the sweep {folder}, so this one stops.")

    def renew() -> None:
        while not stop.wait(_BEAT):
            with contextlib.suppress(OSError):
                if not read().startswith(me):
                    return
                file.write_text(f"{me} {time.monotonic()}")

    held, deadline = read(), time.monotonic() + _SILENCE
    while held and time.monotonic() < deadline:
        time.sleep(_BEAT / 4)
        if (now := read()) and now != held:
            raise _refusal(folder)
        held = now
    file.write_text(me)
    time.sleep(_BEAT / 4)  # Of two drivers that start together, the later write wins.
    if read() != me:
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
