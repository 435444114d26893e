"""Requests to an object store, with retries. An outage is never reported as a damaged file."""

from __future__ import annotations

import errno
import io
import re
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from ccr_ray.core.errors import CCRError
from ccr_ray.io.redaction import redact

if TYPE_CHECKING:
    from pyarrow import NativeFile

    from ccr_ray.io.s3 import S3Object

Answer = TypeVar("Answer")

_PAUSES = (1.0, 4.0)  # seconds before each further attempt, on top of Arrow's own quick retries
# How S3, Google and Azure say that an object is forbidden or archived. Arrow passes on only text.
_REFUSED = re.compile(
    r"ACCESS_DENIED|status 403|PERMISSION_DENIED|Permission denied|AuthorizationPermissionMismatch"
    r"|AccessDenied|InvalidObjectState|BlobArchived"
)
# Arrow has no name for some of S3's errors, and loses any that is longer than the bytes asked for.
_NO_CAUSE = re.compile(r"AWS Error \[code \d+\]|Failed to flush response stream")


class StoreUnavailable(CCRError):
    """Not an OSError, which readers of zip, tar, gzip and Parquet take for a damaged file."""


class ObjectRefused(PermissionError):
    """One object is forbidden or archived, in a store that answers otherwise."""


def with_retries(doing: str, request: Callable[[], Answer]) -> Answer:
    """The answer to a request that is safe to repeat. `doing` completes "Cannot ..."."""
    pauses = list(_PAUSES)
    while True:
        try:
            return request()
        except (FileNotFoundError, ObjectRefused):
            raise
        except OSError as error:
            if not pauses:
                raise StoreUnavailable(
                    f"Cannot {doing}: {redact(str(error)).rstrip('.')}. Check the connection and "
                    "the credentials, then run the same command again. What was finished is kept."
                ) from None
            time.sleep(pauses.pop(0))


def ask_about(name: str, request: Callable[[], Answer], probe: Callable[[], object]) -> Answer:
    """`with_retries` for a read of one object. `probe` asks about its folder.

    Wrong or expired credentials are refused in the same words as a forbidden object, but they
    fail the probe too, and so count as an outage.
    """

    def attempt() -> Answer:
        try:
            return request()
        except OSError as error:
            if not _REFUSED.search(str(error)):
                raise
        probe()
        try:
            return request()  # The credentials may have been renewed in between.
        except OSError as error:
            if not _REFUSED.search(str(error)):
                raise
            raise ObjectRefused(errno.EACCES, "it is forbidden or archived", name) from None

    return with_retries(f"read {name}", attempt)


class RemoteFile(io.RawIOBase):
    """A seekable file. It raises FileNotFoundError and PermissionError as one on a disk would."""

    def __init__(
        self,
        name: str,
        opener: Callable[[], NativeFile],
        probe: Callable[[], object],
        s3: S3Object | None,
    ) -> None:
        self._name, self._probe, self._s3 = name, probe, s3
        self._file = ask_about(name, opener, probe)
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
        content = ask_about(self._name, lambda: self._fetch(wanted), self._probe)
        self._position += len(content)
        return content

    def _fetch(self, length: int) -> bytes:
        try:
            content: bytes = self._file.read_at(length, self._position)
        except OSError as error:
            if self._s3 and _NO_CAUSE.search(str(error)):
                return self._s3.read_at(length, self._position)
            raise
        return content

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        content = self.read(len(view))
        view[: len(content)] = content
        return len(content)
