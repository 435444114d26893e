"""A folder seen as if its archives were unpacked, so that every layout is read in place."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import BinaryIO

import pyarrow as pa
from pyarrow.fs import FileInfo, FileType

from ccr_ray.core.errors import InputError
from ccr_ray.data.archives import DAMAGE, Member, OpenArchive
from ccr_ray.data.listing import locate, stamp_of
from ccr_ray.data.manifest import MISSING, SCHEMA, Manifest
from ccr_ray.io.storage import Location

# A file's path on disk, from the root; and where in that it lies, if that is an archive.
Origin = tuple[str, Member | None]


class ArchiveView:
    """`files` gives each file's origin by its path from `top`. Origins start from `root`."""

    def __init__(self, root: Location, top: Location, files: Mapping[str, Origin]) -> None:
        self.root, self.files = root, files
        self.top = ViewedLocation(top.path, top.scheme, view=self)
        self.folders: dict[str, set[str]] = defaultdict(set, {".": set()})
        for path in files:
            while path != ".":
                folder = posixpath.dirname(path) or "."
                known = folder in self.folders
                self.folders[folder].add(path)
                path = "." if known else folder
        self._open: dict[str, OpenArchive] = {}

    def open(self, path: str) -> BinaryIO:
        source, member = self.files[path]
        if member is None:
            return locate(self.root, source).open()
        if source not in self._open:
            self._open[source] = OpenArchive(locate(self.root, source))
        return self._open[source].open(member.offset, member.length)

    def close(self) -> None:
        for archive in self._open.values():
            archive.close()

    def on_disk(self, manifest: Manifest) -> Manifest:
        """A manifest of this view, with its rows pointing into the archives."""
        inner = posixpath.relpath(manifest.root.path, self.top.path)
        stamps: dict[str, str] = {}
        parts = [SCHEMA.empty_table()]
        for batch in manifest.table.to_batches(65_536):
            rows = batch.to_pylist()
            for row in rows:
                path = posixpath.normpath(posixpath.join(inner, row["path"]))
                if path not in self.files:
                    row["stamp"] = MISSING
                    continue
                source, member = self.files[path]
                if source not in stamps:
                    stamps[source] = stamp_of(locate(self.root, source))
                row.update(path=source, stamp=stamps[source])
                if member and row["kind"] == "file":
                    row.update(member._asdict())
                elif member:
                    row["kind"] += f" at {member.offset} {member.length} {posixpath.basename(path)}"
            parts.append(pa.Table.from_pylist(rows, SCHEMA))
        return replace(manifest, root=self.root, table=pa.concat_tables(parts))


def open_member(
    archive: Location, name: str, offset: int, length: int
) -> tuple[Location, ArchiveView]:
    """One member of an archive as a file, and what to close afterwards."""
    member = Member(archive.suffix, offset, length)
    view = ArchiveView(archive.parent, archive, {name: (archive.name, member)})
    return view.top / name, view


@dataclass(frozen=True)
class ViewedLocation(Location):
    """A file or folder of a view. It can only be read."""

    view: ArchiveView = field(kw_only=True, repr=False, compare=False)

    @property
    def local(self) -> None:
        return None

    def info(self) -> FileInfo:
        return self._info(self._within)

    def infos(self, recursive: bool = False) -> list[FileInfo]:
        def below(folder: str) -> Iterator[str]:
            for path in self.view.folders.get(folder, ()):
                yield path
                if recursive:
                    yield from below(path)

        return list(map(self._info, below(self._within)))

    def size(self) -> int:
        source, member = self.view.files[self._within]
        return member.length if member else locate(self.view.root, source).size()

    def open(self) -> BinaryIO:
        if self._within not in self.view.files:
            raise FileNotFoundError(f"{self} does not exist")
        return self.view.open(self._within)

    def read_bytes(self) -> bytes:
        try:
            return super().read_bytes()
        except DAMAGE as error:
            raise InputError(f"{self} is damaged ({error}). Download the archive again.") from None

    @property
    def _within(self) -> str:
        return posixpath.relpath(self.path, self.view.top.path)

    def _info(self, path: str) -> FileInfo:
        whole = f"{self.view.top.path}/{path}"
        if path in self.view.files:
            member = self.view.files[path][1]
            return FileInfo(whole, FileType.File, size=member.length if member else 0, mtime_ns=0)
        return FileInfo(
            whole, FileType.Directory if path in self.view.folders else FileType.NotFound
        )
