"""One way to name, read and atomically write a file, whether it is local or behind a URI."""

from __future__ import annotations

import contextlib
import functools
import os
import posixpath
import re
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TypeAlias, cast
from urllib.parse import quote, unquote

from ccr_ray.core.errors import InputError
from ccr_ray.io.redaction import redact
from ccr_ray.io.remote_file import RemoteFile, S3Object, read_with_retries, with_retries

if TYPE_CHECKING:
    import pyarrow.fs

_URI = re.compile(
    r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]+)://"
    r"(?:(?P<user>[^/:@]*:(?!\d+/)[^@]*|[^/:@]+)@)?(?P<path>[^?]*)(?:\?(?P<query>.*))?",
    re.DOTALL,
)
_ARROW_SCHEMES = {"s3", "gs", "gcs", "hdfs", "abfs", "abfss"}
_GCS_SECONDS_BETWEEN_WRITES = 1.0  # Google refuses a faster rate to any one object.
_gcs_written_at: dict[str, float] = {}


@dataclass(frozen=True)
class Location:
    """A file or folder. `str()` gives its name without credentials; pickling keeps them.

    Local locations need only the standard library, so a saved model loads without pyarrow.
    """

    path: str  # Absolute when local, otherwise "bucket/key". Never percent-encoded.
    scheme: str = ""
    user: str = field(default="", repr=False, compare=False)
    query: str = field(default="", repr=False, compare=False)
    # Inside `replacing`, the writes and removals (None) that wait for its end, by path.
    pending: dict[str, bytes | None] | None = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, where: Where) -> Location:
        if isinstance(where, Location):
            return where
        if not isinstance(where, str | os.PathLike):
            raise InputError(
                f"A path or a URI is needed here, and not this {type(where).__name__}. For arrays, "
                "images or phrases that are in memory, use `ccr_ray.ConceptClassifier`."
            )
        text = os.fspath(where)
        if not text:
            raise InputError("A path is empty. Give a file, a folder or a URI.")
        uri = _URI.fullmatch(text)
        if uri is None:
            return cls(os.path.abspath(os.path.expanduser(text)))
        scheme = uri["scheme"].lower()
        if scheme == "file":
            return cls(os.path.abspath(unquote(text[len("file://") :].removeprefix("localhost"))))
        path, user = uri["path"].rstrip("/"), uri["user"] or ""
        if scheme.startswith("abfs") and user and ":" not in user:
            path, user = f"{user}@{path}", ""  # CONTAINER@ACCOUNT is part of the path, not a login.
        return cls(path, scheme, user, uri["query"] or "")

    def __str__(self) -> str:
        return f"{self.scheme}://{self.path}" if self.scheme else self.path

    def __truediv__(self, name: str) -> Location:
        return replace(self, path=posixpath.normpath(posixpath.join(self.path, name)))

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def suffix(self) -> str:
        """The extension in lower case, with its dot."""
        return posixpath.splitext(self.name)[1].lower()

    @property
    def parent(self) -> Location:
        return replace(self, path=posixpath.dirname(self.path) or self.path)

    @property
    def local(self) -> Path | None:
        """The path on this machine, or None behind a URI."""
        return None if self.scheme else Path(self.path)

    @property
    def filesystem(self) -> pyarrow.fs.FileSystem:
        """The Arrow filesystem on which `arrow_path` names this location."""
        return _filesystem(self.scheme, self.user, self.path.partition("/")[0], self.query)[0]

    @property
    def arrow_path(self) -> str:
        """As `path`, but for Azure and HDFS, whose URIs begin with a host."""
        if self.local:
            return self.path
        host, _, rest = self.path.partition("/")
        if self.scheme == "hdfs":
            return f"/{rest}"
        root = _filesystem(self.scheme, self.user, host, self.query)[1]
        return f"{root.rstrip('/')}/{rest}".strip("/")

    @property
    def on_s3(self) -> S3Object | None:
        if self.scheme != "s3":
            return None
        bucket, _, key = self.path.partition("/")
        region = with_retries(f"read {self}", lambda: self.filesystem.region)
        return S3Object(bucket, key, region, self.user, self.query)

    def exists(self) -> bool:
        return os.path.exists(self.path) if self.local else self.info().type.name != "NotFound"

    def is_dir(self) -> bool:
        return os.path.isdir(self.path) if self.local else self.info().type.name == "Directory"

    def is_file(self) -> bool:
        return os.path.isfile(self.path) if self.local else self.info().type.name == "File"

    def size(self) -> int:
        if self.local:
            return os.path.getsize(self.path)
        size: int | None = self.info().size
        if size is None:
            raise FileNotFoundError(f"{self} does not exist")
        return size

    def children(self) -> list[Location]:
        """What this folder directly holds, by name. A missing folder holds nothing."""
        if self.local:
            names = os.listdir(self.path) if self.is_dir() else []
        else:
            names = [info.base_name for info in self.infos()]
        return [self / name for name in sorted(names)]

    def info(self) -> pyarrow.fs.FileInfo:
        """This location's type, size and time."""
        return read_with_retries(str(self), self._look, self.parent._look)

    def infos(self, recursive: bool = False) -> list[pyarrow.fs.FileInfo]:
        """The `info` of everything in this folder, with paths that begin with `path`."""
        from pyarrow.fs import FileInfo, FileSelector

        def request() -> list[FileInfo]:
            selector = FileSelector(self.arrow_path, allow_not_found=True, recursive=recursive)
            return list(self.filesystem.get_file_info(selector))

        found, base = with_retries(f"list {self}", request), self.arrow_path
        if base == self.path:
            return found
        paths = (f"{self.path}/{info.path.removeprefix(base).lstrip('/')}" for info in found)
        return [
            FileInfo(path, info.type, mtime_ns=info.mtime_ns, size=info.size)
            for path, info in zip(paths, found, strict=True)
        ]

    def open(self) -> BinaryIO:
        """The file, seekable, for reading."""
        if self.local:
            return open(self.path, "rb")
        file = RemoteFile(str(self), self._open_remote, self.parent._look, self.on_s3)
        return cast(BinaryIO, file)

    def read_bytes(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    def write_bytes(self, content: bytes) -> None:
        """Replace the file in one step: a reader, or a crash, sees all of the old or the new."""
        if self.pending is not None:
            self.pending[self.path] = content
            return
        if not self.local:
            # Arrow completes an upload that is dropped, with whatever it has so far. Ctrl-C lands
            # only in the main thread, so in another it cannot leave an empty object.
            with ThreadPoolExecutor(1) as thread:
                with_retries(f"write {self}", lambda: thread.submit(self._upload, content).result())
            return
        self.parent.mkdir()
        partial = Path(self.parent.temporary().path)
        try:
            with open(partial, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            os.replace(partial, self.path)
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.path) from None
        finally:
            partial.unlink(missing_ok=True)

    def temporary(self) -> Location:
        """A new name in this folder, for a file that is not complete yet."""
        return self / f".{uuid.uuid4().hex}.partial"

    def write_text(self, text: str) -> None:
        self.write_bytes(text.encode())

    def mkdir(self) -> None:
        """Make this folder and its parents. Object stores need none."""
        if not self.local:
            return
        try:
            os.makedirs(self.path, exist_ok=True)
        except (FileExistsError, NotADirectoryError, PermissionError) as error:
            raise InputError(
                f"Cannot make the folder {self}: {error.strerror}. Choose another path."
            ) from None

    def remove(self) -> None:
        """Delete this file or folder, if it is there."""
        if self.pending is not None:
            self.pending[self.path] = None
            return
        with contextlib.suppress(FileNotFoundError):
            if self.local:
                self._delete()
            else:
                with_retries(f"remove {self}", self._delete)

    def _delete(self) -> None:
        if self.is_dir():
            self.filesystem.delete_dir(self.arrow_path)
        elif self.exists():
            self.filesystem.delete_file(self.arrow_path)

    def _upload(self, content: bytes) -> None:
        on_gcs = self.scheme in ("gs", "gcs")
        if on_gcs and (last := _gcs_written_at.get(self.path)):
            time.sleep(max(0.0, last + _GCS_SECONDS_BETWEEN_WRITES - time.monotonic()))
        with self.filesystem.open_output_stream(self.arrow_path, compression=None) as stream:
            stream.write(content)
        if on_gcs:
            _gcs_written_at[self.path] = time.monotonic()

    def _open_remote(self) -> pyarrow.NativeFile:
        return self.filesystem.open_input_file(self.arrow_path)

    def _look(self) -> pyarrow.fs.FileInfo:
        return self.filesystem.get_file_info(self.arrow_path)


Where: TypeAlias = str | os.PathLike[str] | Location


@functools.cache
def _filesystem(
    scheme: str, user: str, bucket: str, query: str
) -> tuple[pyarrow.fs.FileSystem, str]:
    """The filesystem, and what `bucket` is called on it."""
    import pyarrow.fs

    if not scheme:
        return pyarrow.fs.LocalFileSystem(), ""
    if scheme not in _ARROW_SCHEMES:
        raise InputError(
            f"{scheme}:// locations are not supported. Use a local path, or one of "
            f"{', '.join(f'{name}://' for name in sorted(_ARROW_SCHEMES))}."
        )
    try:
        filesystem, root = pyarrow.fs.FileSystem.from_uri(arrow_uri(scheme, user, bucket, query))
    except (OSError, ValueError) as error:
        if scheme == "s3" and isinstance(error, OSError) and "not found" not in str(error):
            raise  # Asking where the bucket is failed, as any request may.
        raise InputError(f"Cannot open {scheme}://{bucket}: {redact(str(error))}") from None
    return filesystem, root


def arrow_uri(scheme: str, user: str, bucket: str, query: str) -> str:
    """The bucket's URI for Arrow. If it has no region, Arrow asks AWS where the bucket is.

    AWS_REGION says where the caller is, and a bucket may be elsewhere. So it is used as the
    bucket's region only on a server that is not AWS.
    """
    login = quote(unquote(user), safe=":") + "@" if user else ""
    if scheme == "s3" and "region=" not in query:
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        if endpoint or "endpoint_override=" in query:
            region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
            query = f"{query}&region={region or 'us-east-1'}".lstrip("&")
    return f"{scheme}://{login}{bucket}?{query}".rstrip("?")
