"""Lets one command at a time write to an output folder. A dead command's lock is released."""

from __future__ import annotations

import contextlib
import threading
import time
import uuid
from collections.abc import Callable, Iterator

import filelock

from ccr_ray.core.errors import CCRError, InputError
from ccr_ray.io.remote_file import with_retries
from ccr_ray.io.storage import Location, Where
from ccr_ray.io.writing import finish_replacing, writable_folder

_LOCK = ".lock"
_RENEWAL = 2.0  # seconds between a lease's renewals
_EXPIRY = 12.0  # seconds with no renewal, after which its holder counts as dead
_SECONDS_TO_SETTLE = 0.5


class LockLost(CCRError):
    """Another driver has taken over the folder, so this one must stop writing."""


@contextlib.contextmanager
def claimed_folder(out: Where) -> Iterator[Location]:
    """`out` as a writable folder, locked against other commands until the block ends.

    Look for earlier results inside the block: before it, another command may be about to write.
    """
    folder = writable_folder(out)
    refusal = f"Another command is writing to {folder}. Wait for it, or choose another --out."
    with _held(folder, refusal) as check:
        yield folder
        check()


def sweep_lock(folder: Location) -> contextlib.AbstractContextManager[Callable[[], None]]:
    """Lock a sweep. The function yielded raises if another driver has taken it over since."""
    return _held(
        folder,
        f"Another driver is running the sweep {folder}. Watch it with `ccr status`, stop it, or "
        "choose another --out.",
    )


@contextlib.contextmanager
def _held(folder: Location, refusal: str) -> Iterator[Callable[[], None]]:
    folder.mkdir()
    with contextlib.ExitStack() as stack:
        if folder.local:
            # The kernel drops this lock when its process dies. `is_locked` holds it for an instant.
            try:
                stack.enter_context(filelock.FileLock(folder.local / _LOCK, timeout=0.3))
            except filelock.Timeout:
                raise InputError(refusal) from None
        check = (lambda: None) if folder.local else stack.enter_context(_lease(folder, refusal))
        finish_replacing(folder)
        yield check


def is_locked(folder: Location) -> bool:
    """Whether a driver is running the sweep. On an object store, this takes a few seconds."""
    if not (folder / _LOCK).is_file():
        return False
    if not folder.local:
        return _abandoned_text(folder / _LOCK, 2 * _RENEWAL) is None
    try:
        with filelock.FileLock(folder.local / _LOCK, blocking=False):
            return False
    except OSError as error:  # In a read-only folder, the lock cannot be tested.
        return isinstance(error, filelock.Timeout)


def _abandoned_text(file: Location, timeout: float) -> str | None:
    """The lease's text once it is missing or has stopped changing. None if it is being renewed."""
    held, deadline = _read(file), time.monotonic() + timeout
    while held and time.monotonic() < deadline:
        time.sleep(_RENEWAL / 4)
        if (now := _read(file)) and now != held:
            return None
        held = now
    return held


@contextlib.contextmanager
def _lease(folder: Location, refusal: str) -> Iterator[Callable[[], None]]:
    """An object store has no locks. A holder rewrites a file, and others watch it change.

    No two clocks are compared, so machines that disagree on the time do no harm.
    """
    file, me, stop = folder / _LOCK, uuid.uuid4().hex, threading.Event()

    def check() -> None:
        if not _read(file).startswith(me):
            raise LockLost(f"Another driver took over {folder}, so this one stops.")

    def renew() -> None:
        while not stop.wait(_RENEWAL):
            with contextlib.suppress(OSError, CCRError):
                if not (held := _read(file)).startswith(me):
                    return
                replace_if(file, held, f"{me} {time.monotonic()}")

    abandoned = _abandoned_text(file, _EXPIRY)
    if abandoned is None or not replace_if(file, abandoned, me):
        raise InputError(refusal)
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield check
    finally:
        stop.set()
        renewer.join(_RENEWAL)
        with contextlib.suppress(OSError, CCRError):
            check()
            file.remove()


def _read(file: Location) -> str:
    try:
        return file.read_bytes().decode(errors="replace")
    except FileNotFoundError:
        return ""


def replace_if(file: Location, expected: str, text: str) -> bool:
    """Write `text` if the file still holds `expected` ("" if missing). Whether it now has `text`.

    On S3 the store decides, so of two writers exactly one wins. Elsewhere the later write wins,
    and both writers can succeed if one stalls between its read and its write.
    """
    s3 = file.on_s3
    if not (
        s3 and with_retries(f"write {file}", lambda: s3.put_if(expected.encode(), text.encode()))
    ):
        if _read(file) != expected:
            return False
        file.write_text(text)
        time.sleep(_SECONDS_TO_SETTLE)
    # A write that is sent again after its response was lost is refused, though it took effect.
    return _read(file) == text
