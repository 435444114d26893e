"""Asking an object store, whose outages must never pass for damage to a file."""

from __future__ import annotations

import errno
import io
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from ccr_ray.core.errors import CCRError
from ccr_ray.io.redaction import redact

if TYPE_CHECKING:
    from pyarrow import NativeFile

Answer = TypeVar("Answer")

_PAUSES = (1.0, 4.0)  # seconds before each further attempt, on top of Arrow's own quick retries


class StoreUnavailable(CCRError):
    """Not an OSError, which readers of zip, tar, gzip and Parquet take for a damaged file."""


def with_retries(doing: str, request: Callable[[], Answer]) -> Answer:
    """The answer to a request that is safe to repeat. `doing` completes "Cannot ..."."""
    pauses = list(_PAUSES)
    while True:
        try:
            return request()
        except FileNotFoundError:
            raise
        except OSError as error:
            if not pauses:
                raise StoreUnavailable(
                    f"Cannot {doing}: {redact(str(error)).rstrip('.')}. Check the connection and "
                    "the credentials, then run the same command again. What was finished is kept."
                ) from None
            time.sleep(pauses.pop(0))


class RemoteFile(io.RawIOBase):
    """A seekable file. A missing one raises FileNotFoundError, as it would on a disk."""

    def __init__(self, name: str, opener: Callable[[], NativeFile]) -> None:
        self._doing = f"read {name}"
        self._file = with_retries(self._doing, opener)
        self._size: int = self._file.size()
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0) -> int:
        position = (0, self._position, self._size)[whence] + offset
        if position < 0:
            raise OSError(errno.EINVAL, "a position before the start of the file")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        left = self._size - self._position
        wanted = left if size is None or size < 0 else min(size, left)
        if wanted <= 0:
            return b""
        content: bytes = with_retries(
            self._doing, lambda: self._file.read_at(wanted, self._position)
        )
        self._position += len(content)
        return content

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        content = self.read(len(view))
        view[: len(content)] = content
        return len(content)
