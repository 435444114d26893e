"""Opening a container for reading in order."""

from __future__ import annotations

import gzip
import io
from contextlib import ExitStack
from typing import Any, BinaryIO, cast

from ccr_ray.io.storage import Location

_READ_AHEAD = 4 * 1024**2  # Each read of an object store is a request.


def open_stream(file: Location, closing: ExitStack) -> BinaryIO:
    """A seekable stream of `file`, unzipped if it is gzip, which `closing` will close."""
    stream: Any = closing.enter_context(file.open())
    if not file.local:
        stream = closing.enter_context(io.BufferedReader(stream, _READ_AHEAD))
    if stream.peek(2).startswith(b"\x1f\x8b"):
        stream = closing.enter_context(gzip.GzipFile(fileobj=stream))
    return cast(BinaryIO, stream)
