"""Zip and tar files, read in place. Nothing is ever unpacked to disk."""

from __future__ import annotations

import functools
import gzip
import io
import posixpath
import re
import tarfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
from pyarrow.fs import FileInfo, FileType

from ccr_ray.core.errors import InputError
from ccr_ray.data import limits
from ccr_ray.data.listing import escaped, is_junk, locate, stamp_of
from ccr_ray.data.manifest import MISSING, SCHEMA, Manifest
from ccr_ray.data.text import NAME_THE_ENCODING, codec_name
from ccr_ray.io.storage import Location

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")
ARCHIVE_SUFFIXES = (".zip", *TAR_SUFFIXES)
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, NotImplementedError)
SHARD_NAME = re.compile(r"(?:^|[-_/])\d{3,}\.t[^/]+$")  # as train-000012.tar

_ALWAYS_ALLOWED = 256 * limits.MB  # unpacked, however small the archive
_ZIP_METHODS = {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA}
# The Zip64 end record and its locator, which come just before the plain end record and a comment.
_ZIP64_END = re.compile(rb"PK\x06\x06.{28}(?P<count>.{8}).{16}PK\x06\x07.{16}\Z", re.DOTALL)
_LONGEST_ZIP_END = 56 + 20 + 22 + 65_535
_UNPACK = "Unpack it, and give the folder."

_Span = tuple[int, int] | None  # A member's offset and length. A link has none.


class Member(NamedTuple):
    """Where a file's bytes are, in the columns of a manifest."""

    path: str  # of the archive, or of the file itself if it is in none
    kind: str = "file"
    offset: int = 0
    length: int = 0


class ArchiveView(ExitStack):
    """The folder `top` as if its archives were unpacked, so that every layout is read in place.

    `files` are keyed by their paths from `top`. Each member's own path starts from `root`.
    """

    def __init__(self, root: Location, top: Location, files: Mapping[str, Member]) -> None:
        super().__init__()
        self.root, self.top = root, ViewedLocation(top.path, top.scheme, view=self)
        self.files = {posixpath.join(top.path, path): member for path, member in files.items()}
        self.folders: dict[str, set[str]] = defaultdict(set, {top.path: set()})
        for path in self.files:
            while path != top.path and path not in self.folders[folder := posixpath.dirname(path)]:
                self.folders[folder].add(path)
                path = folder
        self._archives: dict[str, Callable[[int, int], BinaryIO]] = {}

    def open(self, member: Member) -> BinaryIO:
        file = locate(self.root, member.path)
        if member.kind == "file":
            return file.open()
        if member.path not in self._archives:
            self._archives[member.path] = self.enter_context(open_archive(file))
        return self._archives[member.path](member.offset, member.length)

    def on_disk(self, manifest: Manifest) -> Manifest:
        """A manifest of this view, changed so that its rows point into the archives."""
        stamp = functools.cache(lambda path: stamp_of(locate(self.root, path)))
        parts = [SCHEMA.empty_table()]
        for batch in manifest.table.to_batches(65_536):
            rows = batch.to_pylist()
            for row in rows:
                path = posixpath.normpath(posixpath.join(manifest.root.path, row["path"]))
                if (member := self.files.get(path)) is None:
                    row["stamp"] = MISSING
                    continue
                row.update(path=member.path, stamp=stamp(member.path))
                if row["kind"] == "file":
                    row.update(member._asdict())
                elif member.kind != "file":
                    row["kind"] += f" at {member.offset} {member.length} {posixpath.basename(path)}"
            parts.append(pa.Table.from_pylist(rows, SCHEMA))
        return replace(manifest, root=self.root, table=pa.concat_tables(parts))


@dataclass(frozen=True)
class ViewedLocation(Location):
    """A file or folder of an `ArchiveView`. It is read-only."""

    view: ArchiveView = field(kw_only=True, repr=False, compare=False)

    @property
    def local(self) -> None:
        return None

    def info(self) -> FileInfo:
        return self._info(self.path)

    def infos(self, recursive: bool = False) -> list[FileInfo]:
        paths = list(self.view.folders.get(self.path, ()))
        for path in paths if recursive else ():
            paths += self.view.folders.get(path, ())
        return list(map(self._info, paths))

    def size(self) -> int:
        path, kind, _, length = self.view.files[self.path]
        return locate(self.view.root, path).size() if kind == "file" else length

    def open(self) -> BinaryIO:
        if self.path not in self.view.files:
            raise FileNotFoundError(f"{self} does not exist")
        return self.view.open(self.view.files[self.path])

    def read_bytes(self) -> bytes:
        try:
            return super().read_bytes()
        except DAMAGE as error:
            raise InputError(f"{self} is damaged ({error}). Download the archive again.") from None

    def _info(self, path: str) -> FileInfo:
        if member := self.view.files.get(path):
            return FileInfo(path, FileType.File, size=member.length, mtime_ns=0)
        kind = FileType.Directory if path in self.view.folders else FileType.NotFound
        return FileInfo(path, kind)


@contextmanager
def open_stream(file: Location, *, random_access: bool = False) -> Iterator[BinaryIO]:
    """A seekable stream of `file`, decompressed if it is gzip.

    Plain gzip starts again from the top to seek backwards. `random_access` keeps an index instead.
    """
    with file.open() as raw:
        stream: Any = raw
        if not file.local:  # Each read of an object store is a request.
            stream = io.BufferedReader(stream, 4 * limits.MB)
        is_gzip = stream.peek(2).startswith(b"\x1f\x8b")
        if is_gzip and random_access:
            from indexed_gzip import IndexedGzipFile

            # The index holds 32 KB for each point, and so at most 300 MB.
            spacing = max(256 * 1024, file.size() // 10_000)
            stream = IndexedGzipFile(fileobj=stream, spacing=spacing, buffer_size=16 * 1024)
        elif is_gzip:
            stream = gzip.GzipFile(fileobj=stream)
        with stream:
            yield stream


@contextmanager
def open_archive(file: Location) -> Iterator[Callable[[int, int], Any]]:
    """A function that opens a member as a stream, given its offset and length."""
    if file.suffix == ".zip":
        with file.open() as stream, zipfile.ZipFile(stream) as archive:
            yield lambda offset, length: archive.open(archive.infolist()[offset])
        return
    with open_stream(file, random_access=True) as stream, tarfile.TarFile(fileobj=stream) as tar:

        def open_member(offset: int, length: int) -> Any:
            info = tarfile.TarInfo()
            info.offset_data, info.size = offset, length
            return tar.extractfile(info)

        yield open_member


def list_members(
    root: Location, archive: str, encoding: str | None, warnings: list[str]
) -> dict[str, Member]:
    """The files in `root / archive`, by path. Names that are not all UTF-8 are in `encoding`."""
    file = locate(root, archive)
    with suppress(UnicodeDecodeError):
        return _list(file, archive, "utf-8", "strict", warnings)
    advice = f"{NAME_THE_ENCODING}. Zips from Windows use DOS's cp437, cp850, cp852 or cp866."
    try:
        members = _list(file, archive, codec_name(encoding or "utf-8"), "surrogateescape", warnings)
    except UnicodeDecodeError:
        tried = f"neither UTF-8 nor {encoding}" if encoding else "not UTF-8"
        raise InputError(f"{file} has file names that are {tried}. {advice}") from None
    # A wrong encoding seldom fails, so the user has to see how a name was read.
    if odd := next((path for path in members if "\\x" in path or not path.isascii()), None):
        warnings.append(f"{file.name} has names that are not UTF-8. Is {odd} misread? {advice}")
    return members


def _list(
    file: Location, archive: str, encoding: str, errors: str, warnings: list[str]
) -> dict[str, Member]:
    members: dict[str, Member] = {}
    left_out = defaultdict(list)  # file names, by the reason
    kind, size = "zip" if file.suffix == ".zip" else "tar", 0
    limit = max(_ALWAYS_ALLOWED, limits.MAX_ARCHIVE_GROWTH * file.size())
    limit = min(limit, limits.MAX_ARCHIVE_BYTES)
    try:
        with file.open() if kind == "zip" else open_stream(file) as stream:
            found = (
                _in_zip(file, stream, encoding)
                if kind == "zip"
                else _in_tar(tarfile.TarFile(fileobj=stream, encoding=encoding, errors=errors))
            )
            for count, (name, span) in enumerate(found, 1):
                _check_count(file, count)
                if (size := size + (span[1] if span else 0)) > limit:
                    unpacked = limits.too_large(size, limit)
                    raise InputError(f"{file} unpacks to at least {unpacked}. {_UNPACK}")
                path = escaped(posixpath.normpath(name.replace("\\", "/")))
                if span is None or re.match(r"/|\.\.(/|$)|[A-Za-z]:/", path):
                    left_out["they are links, or paths that lead outside it"].append(name)
                elif not is_junk(path):
                    if path in members:
                        left_out["a later file has the same name"].append(path)
                    members[path] = Member(archive, kind, *span)
    except (*DAMAGE, OSError) as error:
        raise InputError(f"{file} is damaged or not a {kind} ({error}). Copy it again.") from None
    warnings += (
        f"Left out {len(names):,} of {file.name}'s files, such as {names[0]!r}: {reason}."
        for reason, names in left_out.items()
    )
    return members


def _check_count(file: Location, count: int) -> None:
    if count > (most := limits.MAX_ARCHIVE_FILES):
        raise InputError(f"{file} holds more than {most:,} files, the limit. {_UNPACK}")


def _in_zip(file: Location, stream: BinaryIO, encoding: str) -> Iterator[tuple[str, _Span]]:
    # `zipfile` loads every entry at once, so first check the count that a large zip declares.
    stream.seek(max(0, stream.seek(0, 2) - _LONGEST_ZIP_END))
    if end := _ZIP64_END.search(stream.read().rpartition(b"PK\5\6")[0]):
        _check_count(file, int.from_bytes(end["count"], "little"))
    for number, info in enumerate(zipfile.ZipFile(stream, metadata_encoding=encoding).infolist()):
        if info.flag_bits & 1:
            raise InputError(f"{file} has a password. {_UNPACK}")
        if info.compress_type not in _ZIP_METHODS:
            method = "Deflate64" if info.compress_type == 9 else f"method {info.compress_type}"
            raise InputError(f"{file} uses {method}, which cannot be read in place. {_UNPACK}")
        if not info.filename.endswith(("/", "\\")):
            is_link = info.external_attr >> 28 == 0o12
            yield info.filename, None if is_link else (number, info.file_size)


def _in_tar(tar: tarfile.TarFile, nested: bool = False) -> Iterator[tuple[str, _Span]]:
    """A tar within a tar counts as a folder: ImageNet has one for each class."""
    seen: dict[str, _Span] = {}  # A hard link repeats an earlier file.
    for info in tar_members(tar):
        is_tar = info.name.endswith(".tar") and info.size and not SHARD_NAME.search(info.name)
        if is_tar and not nested:
            # Opened on the same stream, the inner tar counts its offsets from the outer's start.
            tar.fileobj.seek(info.offset_data)
            inner = tarfile.TarFile(fileobj=tar.fileobj, encoding=tar.encoding, errors=tar.errors)
            for name, span in _in_tar(inner, nested=True):
                yield unpacked_path(info.name, name), span
        elif not info.isdir():
            span = (info.offset_data, info.size) if info.isfile() and not info.issparse() else None
            seen[info.name] = seen.get(info.linkname) if info.islnk() else span
            yield info.name, seen[info.name]


def tar_members(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """Unlike tarfile, this raises if the file is cut at a header, before its closing zeros."""
    yield from tar
    tar.fileobj.seek(tar.offset)
    if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise EOFError("it is cut short")


def unpacked_path(archive: str, member: str = "") -> str:
    """A member's path once unpacked beside its archive: train.zip's train/1.jpg is train/1.jpg."""
    folder = re.sub(r"(?i)\.(zip|tar|tar\.gz|tgz|7z|rar)$", "", archive)
    return f"{folder}/" + member.removeprefix("./").removeprefix(f"{posixpath.basename(folder)}/")
