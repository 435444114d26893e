"""Zip and tar files: what they hold, and reading one member. Nothing is ever unpacked to disk."""

from __future__ import annotations

import gzip
import io
import posixpath
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO, NamedTuple, cast

from ccr_ray.core.errors import InputError
from ccr_ray.data.limits import (
    MAX_ARCHIVE_BYTES,
    MAX_ARCHIVE_FILES,
    MAX_ARCHIVE_GROWTH,
    MB,
    too_large,
)
from ccr_ray.data.listing import escaped, in_junk
from ccr_ray.data.text import NAME_THE_ENCODING, codec_name
from ccr_ray.io.storage import Location

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")
ARCHIVE_SUFFIXES = (".zip", *TAR_SUFFIXES)
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, NotImplementedError)
SHARD_NAME = re.compile(r"(?:^|[-_/])\d{3,}\.t[^/]+$")  # as train-000012.tar

_ALWAYS_ALLOWED = 256 * MB  # unpacked, however small the archive
_ZIP_METHODS = {
    *(zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA),
    getattr(zipfile, "ZIP_ZSTANDARD", None),  # from Python 3.14
}
# The Zip64 end record and its locator, which come just before the plain end record and a comment.
_ZIP64_END = re.compile(rb"PK\x06\x06.{28}(?P<count>.{8}).{16}PK\x06\x07.{16}\Z", re.DOTALL)
_LONGEST_ZIP_END = 56 + 20 + 22 + 65_535
_NAME_THE_CODE_PAGE = (
    "Give --encoding with the DOS code page of the Windows that made it, such as cp437 (US), "
    "cp850 (Western), cp852 (Central European), cp866 (Cyrillic), gbk, big5, cp932 or cp949"
)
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


class Member(NamedTuple):
    kind: str  # "zip" or "tar"
    offset: int  # in a zip its number, in a tar its first byte
    length: int  # unpacked


class OpenArchive:
    def __init__(self, file: Location) -> None:
        with ExitStack() as closing:
            self._archive = (
                zipfile.ZipFile(closing.enter_context(file.open()))
                if file.suffix == ".zip"
                else tarfile.TarFile(fileobj=open_stream(file, closing, random_access=True))
            )
            self._closing = closing.pop_all()

    def open(self, offset: int, length: int) -> BinaryIO:
        if isinstance(self._archive, zipfile.ZipFile):
            return cast(BinaryIO, self._archive.open(self._archive.infolist()[offset]))
        info = tarfile.TarInfo()
        info.offset_data, info.size = offset, length
        return cast(BinaryIO, self._archive.extractfile(info))

    def read(self, offset: int, length: int) -> bytes:
        with self.open(offset, length) as stream:
            return stream.read(length)

    def close(self) -> None:
        self._closing.close()


def list_members(file: Location, encoding: str | None, warnings: list[str]) -> dict[str, Member]:
    """The files in an archive by path. A tar within a tar, one a class of ImageNet, is a folder.

    As with text, names are UTF-8 if all of them can be, and otherwise what `encoding` says.
    """
    with suppress(UnicodeDecodeError):
        return _list(file, "utf-8", "strict", warnings)
    is_zip, codec = file.suffix == ".zip", codec_name(encoding or "utf-8")
    advice = _NAME_THE_CODE_PAGE if is_zip else NAME_THE_ENCODING
    try:
        members = _list(file, codec, "surrogateescape", warnings)
    except UnicodeDecodeError:
        tried = f"neither UTF-8 nor {encoding}" if encoding else "not UTF-8"
        raise InputError(f"{file} has file names that are {tried}. {advice}.") from None
    # A wrong code page seldom fails, so the user has to see how a name came out.
    if odd := next((path for path in members if "\\x" in path or not path.isascii()), None):
        warnings.append(
            f"The names in {file.name} are not UTF-8, and one is read as {odd}. "
            f"Is that wrong? {advice}."
        )
    return members


def _list(file: Location, encoding: str, errors: str, warnings: list[str]) -> dict[str, Member]:
    members: dict[str, Member] = {}
    outside, repeated = [], []
    limit = min(max(_ALWAYS_ALLOWED, MAX_ARCHIVE_GROWTH * file.size()), MAX_ARCHIVE_BYTES)
    size = 0
    try:
        with ExitStack() as closing:
            if file.suffix == ".zip":
                stream = closing.enter_context(file.open())
                _check_count(file, _declared_count(stream))
                found = _in_zip(zipfile.ZipFile(stream, metadata_encoding=encoding), file)
            else:
                stream = open_stream(file, closing)
                found = _in_tar(tarfile.TarFile(fileobj=stream, encoding=encoding, errors=errors))
            for count, (name, member) in enumerate(found, 1):
                _check_count(file, count)
                if (size := size + (member.length if member else 0)) > limit:
                    raise _over_limit(file, f"unpacks to at least {too_large(size, limit)}")
                path = escaped(posixpath.normpath(name.replace("\\", "/")))
                if member is None or re.match(r"/|\.\.(/|$)|[A-Za-z]:/", path):
                    outside.append(name)
                elif not in_junk(path):
                    if path in members:
                        repeated.append(path)
                    members[path] = member
    except (*DAMAGE, OSError) as error:
        kind = "zip" if file.suffix == ".zip" else "tar"
        raise InputError(
            f"{file} is not a whole {kind} file ({error}). Download it again."
        ) from None
    for names, reason in (
        (outside, "they are links, or paths that lead outside it"),
        (repeated, "a later file has the same name"),
    ):
        if names:
            warnings.append(
                f"Left out {len(names):,} of {file.name}'s files, such as {names[0]!r}: {reason}."
            )
    return members


def _declared_count(stream: BinaryIO) -> int:
    """What a zip of over 65,535 members says that it holds. `zipfile` would first load them all."""
    stream.seek(max(0, stream.seek(0, 2) - _LONGEST_ZIP_END))
    end = _ZIP64_END.search(stream.read().rpartition(b"PK\5\6")[0])
    return int.from_bytes(end["count"], "little") if end else 0


def _check_count(file: Location, count: int) -> None:
    if count > MAX_ARCHIVE_FILES:
        raise _over_limit(file, f"holds more than {MAX_ARCHIVE_FILES:,} files, the limit")


def _in_zip(archive: zipfile.ZipFile, file: Location) -> Iterator[tuple[str, Member | None]]:
    for number, info in enumerate(archive.infolist()):
        if info.flag_bits & 1:
            raise InputError(f"{file} has a password. Unpack it, and give the folder.")
        if (method := info.compress_type) not in _ZIP_METHODS:
            raise InputError(
                f"{file} is compressed with {'Deflate64' if method == 9 else f'method {method}'}, "
                "which Python cannot read. Unpack it with 7-Zip or `unzip`, and give the folder."
            )
        if not info.filename.endswith(("/", "\\")):
            is_link = info.external_attr >> 28 == 0o12
            yield info.filename, None if is_link else Member("zip", number, info.file_size)


def _in_tar(archive: tarfile.TarFile, nested: bool = False) -> Iterator[tuple[str, Member | None]]:
    stream = cast(BinaryIO, archive.fileobj)
    seen: dict[str, Member | None] = {}  # A hard link repeats an earlier file.
    for info in whole_tar(archive):
        if (
            info.name.endswith(".tar")
            and info.size
            and not (nested or SHARD_NAME.search(info.name))
        ):
            # Opened on the same stream, the inner tar counts its offsets from the outer's start.
            stream.seek(info.offset_data)
            inner = tarfile.TarFile(
                fileobj=stream, encoding=archive.encoding, errors=archive.errors
            )
            for name, member in _in_tar(inner, nested=True):
                yield within_folder(info.name, name), member
        elif not info.isdir():
            plain = info.isfile() and not info.issparse()
            member = Member("tar", info.offset_data, info.size) if plain else None
            seen[info.name] = seen.get(info.linkname) if info.islnk() else member
            yield info.name, seen[info.name]


def whole_tar(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """Its members. tarfile takes a cut at a header for the end, which is a block of zeros."""
    yield from archive
    stream = cast(BinaryIO, archive.fileobj)
    stream.seek(archive.offset)
    if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise EOFError("it is cut short")


def folder_of(archive: str) -> str:
    """The folder that unpacking `archive` would make."""
    return re.sub(r"(?i)\.(zip|tar|tar\.gz|tgz|7z|rar)$", "", archive)


def within_folder(archive: str, member: str) -> str:
    """A member's path once unpacked beside its archive: train.zip's train/1.jpg is train/1.jpg."""
    folder = folder_of(archive)
    return f"{folder}/" + member.removeprefix("./").removeprefix(f"{posixpath.basename(folder)}/")


def _over_limit(file: Location, fact: str) -> InputError:
    return InputError(f"{file} {fact}. If it is the right file, unpack it and give the folder.")
