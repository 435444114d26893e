"""Requests to an object store, with retries. An outage is never reported as a damaged file."""

from __future__ import annotations

import contextlib
import errno
import functools
import io
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import parse_qsl, unquote

from ccr_ray.core.errors import CCRError
from ccr_ray.io.redaction import redact

if TYPE_CHECKING:
    from pyarrow import NativeFile

Result = TypeVar("Result")

_PAUSES = (1.0, 4.0)  # seconds before each further attempt, on top of Arrow's own quick retries
# How S3, Google and Azure say that an object is forbidden or archived. Arrow passes on only text.
_REFUSED = re.compile(
    r"ACCESS_DENIED|status 403|PERMISSION_DENIED|Permission denied|AuthorizationPermissionMismatch"
    r"|AccessDenied|InvalidObjectState|BlobArchived"
)
# Arrow has no name for some of S3's errors, and loses any that is longer than the bytes asked for.
_NO_CAUSE = re.compile(r"AWS Error \[code \d+\]|Failed to flush response stream")
_LOST_THE_RACE = {"PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"}


class StoreUnavailable(CCRError):
    """An outage. It is not an OSError, which zip, tar and Parquet readers take for damage."""


class ObjectRefused(PermissionError):
    """One object is forbidden or archived, while the rest of the store can be read."""


def with_retries(doing: str, request: Callable[[], Result]) -> Result:
    """The result of a request that is safe to repeat. `doing` completes "Cannot ..."."""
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


def read_with_retries(
    name: str, request: Callable[[], Result], probe: Callable[[], object]
) -> Result:
    """`with_retries` for a read of one object. `probe` makes a request for its folder.

    Wrong or expired credentials are refused in the same words as a forbidden object, but they
    fail the probe too, and so count as an outage.
    """

    def attempt() -> Result:
        for _ in range(2):  # The credentials may be renewed in between.
            try:
                return request()
            except OSError as error:
                if not _REFUSED.search(str(error)):
                    raise
            probe()
        raise ObjectRefused(errno.EACCES, "it is forbidden or archived", name)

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
        self._file = read_with_retries(name, opener, probe)
        self._size: int = self._file.size()
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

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
        content = read_with_retries(self._name, lambda: self._fetch(wanted), self._probe)
        self._position += len(content)
        return content

    def _fetch(self, length: int) -> bytes:
        try:
            return bytes(self._file.read_at(length, self._position))
        except OSError as error:
            if self._s3 and _NO_CAUSE.search(str(error)):
                return self._s3.read_at(length, self._position)
            raise

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        content = self.read(len(view))
        view[: len(content)] = content
        return len(content)


@dataclass(frozen=True)
class S3Object:
    """The two S3 requests that Arrow cannot make. Both raise OSError, as Arrow does."""

    bucket: str
    key: str
    region: str
    user: str = field(repr=False)
    query: str = field(repr=False)

    def put_if(self, expected: bytes, content: bytes) -> bool:
        """Write only if it holds `expected` (b"" if missing). False if the server cannot."""
        with self._connected() as client:
            try:
                found = client.get_object(Bucket=self.bucket, Key=self.key)
                held, tag = found["Body"].read(), found["ETag"]
                # HTTP quotes the tag, but Ceph and DigitalOcean Spaces match it only when bare.
                conditions = [{"IfMatch": tag}, {"IfMatch": tag.strip('"')}]
            except client.exceptions.NoSuchKey:
                held, conditions = b"", [{"IfNoneMatch": "*"}]
            for condition in conditions if held == expected else ():
                try:
                    client.put_object(Bucket=self.bucket, Key=self.key, Body=content, **condition)
                    break
                except client.exceptions.ClientError as error:
                    code = error.response["Error"].get("Code")
                    if code == "NotImplemented":
                        return False
                    if code not in _LOST_THE_RACE:
                        raise
        return True

    def read_at(self, length: int, position: int) -> bytes:
        """Repeats a read that failed in Arrow with no cause given, to learn the cause."""
        with self._connected() as client:
            span = f"bytes={position}-{position + length - 1}"
            return bytes(
                client.get_object(Bucket=self.bucket, Key=self.key, Range=span)["Body"].read()
            )

    @contextlib.contextmanager
    def _connected(self) -> Iterator[Any]:
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield _client(self.user, self.query, self.region)
        except (BotoCoreError, ClientError) as error:
            raise OSError(str(error)) from None


@functools.cache
def _client(user: str, query: str, region: str) -> Any:
    """A client for the server and credentials that Arrow takes from the same URI."""
    import boto3
    from botocore.config import Config

    options = dict(parse_qsl(query))
    key, _, secret = user.partition(":")
    endpoint = options.get("endpoint_override")
    if endpoint and "://" not in endpoint:
        endpoint = f"{options.get('scheme', 'https')}://{endpoint}"
    return boto3.Session().client(
        "s3",
        endpoint_url=endpoint,
        region_name=region,
        aws_access_key_id=unquote(key) or None,
        aws_secret_access_key=unquote(secret) or None,
        config=Config(
            connect_timeout=5,
            read_timeout=10,
            retries={"total_max_attempts": 1},
            request_checksum_calculation="when_required",
        ),
    )
