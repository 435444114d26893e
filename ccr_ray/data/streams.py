"""Opening a container for reading."""

from __future__ import annotations

import gzip
import io
from contextlib import ExitStack
from typing import Any, BinaryIO, cast

from ccr_ray.io.storage import Location

_READ_AHEAD = 4 * 1024**2  # Each read of an object store is a request.
_BUFFER = 16 * 1024


def open_stream(file: Location, closing: ExitStack, *, random_access: bool = False) -> BinaryIO:
    """A seekable stream of `file`, unzipped if it is gzip, which `closing` will close.

    Plain gzip starts from the top for each step back. `random_access` keeps an index instead.
    """
    stream: Any = closing.enter_context(file.open())
    if not file.local:
        stream = closing.enter_context(io.BufferedReader(stream, _READ_AHEAD))
    if not stream.peek(2).startswith(b"\x1f\x8b"):
        return cast(BinaryIO, stream)
    if not random_access:
        return cast(BinaryIO, closing.enter_context(gzip.GzipFile(fileobj=stream)))
    from indexed_gzip import IndexedGzipFile

    # The index holds 32 KB a point, and so at most 300 MB.
    spacing = max(256 * 1024, file.size() // 10_000)
    indexed = IndexedGzipFile(fileobj=stream, spacing=spacing, buffer_size=_BUFFER)
    return cast(BinaryIO, closing.enter_context(indexed))
