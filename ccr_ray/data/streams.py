"""Opening a container for reading in order."""

from __future__ import annotations

import gzip
import io
from contextlib import ExitStack
from typing import Any, BinaryIO, cast

from ccr_ray.storage import Location

_READ_AHEAD = 4 * 1024**2  # Each read of an object store is a request.


def open_stream(file: Location, closing: ExitStack) -> BinaryIO:
    """A seekable stream of `file`, unzipped if it is gzip, which `closing` will close."""
    stream: Any = closing.enter_context(file.open())
    if not file.local:
        stream = closing.enter_context(io.BufferedReader(_Raw(stream), _READ_AHEAD))
    if stream.peek(2).startswith(b"\x1f\x8b"):
        stream = closing.enter_context(gzip.GzipFile(fileobj=stream))
    return cast(BinaryIO, stream)


class _Raw(io.RawIOBase):
    """An Arrow file as the standard library's buffer expects one, seekable past its end."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        origin = (0, self._file.tell(), self._file.size())[whence]
        return int(self._file.seek(min(origin + offset, self._file.size())))

    def readinto(self, buffer: Any) -> int:
        return int(self._file.readinto(buffer))
