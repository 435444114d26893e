"""From the paths that a table writes to the files that they mean."""

from __future__ import annotations

import functools
import posixpath
import re
import unicodedata
from collections import defaultdict
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from ccr_ray.core.errors import InputError, some
from ccr_ray.data import listing
from ccr_ray.data.delimited import IMAGE_SUFFIX
from ccr_ray.data.manifest import MISSING
from ccr_ray.data.names import split_within
from ccr_ray.data.tables import Table
from ccr_ray.io.storage import Location

# Label Studio serves a file at one of these, and prefixes an uploaded one's name at random.
_SERVED, _PREFIX = r"^/data/(?:local-files/\?d=|upload/.*/)", r"[0-9a-f]{8}-"
_TABLE_FOLDERS = {"annotations", "labels", "lists", "meta", "metadata", "splits", "csv", "tables"}
_NOT_THE_STEM = re.compile(rf"^(?:.*[/\\=])?(?:{_PREFIX})?|{IMAGE_SUFFIX}$")
_UNTIDY = r"^\.\.?/|/\.\.?/|//|^/|^file:"


class ImageFiles:
    """Those that the tables in `root` could mean. Listing is slow, so it waits for a need."""

    def __init__(self, root: Location, listed: pa.Table | None = None) -> None:
        self.root, self._listed = root, listed

    @functools.cached_property
    def all(self) -> pa.Table:
        """The `path`, `stamp` and `stem` of each. A folder of tables has them beside it."""
        found = self._listed or listing.images_among(self.root, listing.list_files(self.root))
        if not len(found) and self.root.name.lower() in _TABLE_FOLDERS:
            found = listing.images_among(self.root, listing.list_files(self.root, ".."))
        return found.append_column("stem", stems_of(found["path"]))

    @functools.cached_property
    def stems(self) -> set[str]:
        return set(self.all["stem"].to_pylist())

    def has(self, cell: str) -> bool:
        """Whether `cell` names one of them, in whatever folder."""
        return _NOT_THE_STEM.sub("", unicodedata.normalize("NFD", cell).lower()) in self.stems

    def resolve(self, table: Table, splits: pa.ChunkedArray) -> list[pa.ChunkedArray]:
        """Each row's file as a path from the root, and its stamp.

        A path starts from the table's folder, in any letter case and with or without extension.
        If none leads to a file as written, each means the image whose path ends most like it.
        """
        root, home, written = self.root, table.file.parent, _written_paths(table)
        paths = written
        if home != root or pc.any(pc.match_substring_regex(written, _UNTIDY)).as_py():
            chunks = ([_tidy(root, home, path) for path in c.to_pylist()] for c in written.chunks)
            paths = pa.chunked_array((pa.array(c, pa.string()) for c in chunks), pa.string())
        stamps = listing.stamps_of(root, paths)
        lost = pc.equal(stamps, MISSING).combine_chunks()
        if not lost.true_count:
            return [paths, stamps]

        anywhere = not lost.false_count
        wanted = written if anywhere else paths.filter(lost)
        files = self._below(home) if anywhere else self._in_folders_of(wanted)
        namesakes = defaultdict(list)
        for path, stamp, stem in zip(*files.to_pydict().values(), strict=True):
            namesakes[stem].append((f"/{_fold(path)}", path, stamp))
        found = []
        rows = pc.indices_nonzero(lost).to_pylist()
        for row, path, stem in zip(rows, wanted.to_pylist(), stems_of(wanted), strict=True):
            key = f"/{_fold(posixpath.normpath(path)).lstrip('/')}"
            fits = [(n, *f) for f in namesakes[stem.as_py()] if (n := _fit(key, f[0], anywhere))]
            best = _best(fits, table, row, splits) if len(fits) > 1 else fits
            found.append(best[0][2:] if best else (paths[row].as_py(), MISSING))
        return [
            pa.chunked_array([pc.replace_with_mask(old.combine_chunks(), lost, pa.array(new))])
            for old, new in zip((paths, stamps), zip(*found, strict=True), strict=True)
        ]

    def _below(self, home: Location) -> pa.Table:
        within = pc.starts_with(self.all["path"], f"{listing.relative(self.root, home)}/")
        return self.all.filter(within) or self.all

    def _in_folders_of(self, paths: pa.ChunkedArray) -> pa.Table:
        """A table may lie in a home folder, which one missing file is no reason to search."""
        root, tops = self.root, {_fold(path.partition("/")[0]) for path in paths.to_pylist()}
        lists = [listing.list_files(root, recursive=False)]
        lists += [
            listing.list_files(root, f.name) for f in root.children() if _fold(f.name) in tops
        ]
        found = listing.images_among(root, pa.concat_tables(lists))
        return found.append_column("stem", stems_of(found["path"]))


def _written_paths(table: Table) -> pa.ChunkedArray:
    written = pc.replace_substring(table.columns["path"], "\\", "/")
    on_the_web = pc.match_substring_regex(written, "^https?://", ignore_case=True)
    if (row := pc.index(on_the_web, True).as_py()) >= 0:
        raise InputError(
            f"{table.place(row)}: images are not fetched from the web. "
            "Download them, and list the files."
        )
    if pc.any(pc.match_substring_regex(written, _SERVED)).as_py():
        unserved = (
            re.sub(f"{_SERVED}(.*)", lambda m: unquote(f"/{m[1]}"), p) for p in written.to_pylist()
        )
        return pa.chunked_array([list(unserved)], pa.string())
    return written


def _tidy(root: Location, home: Location, path: str) -> str:
    file = Location.of(path) if "://" in path else home / path
    if file.scheme == root.scheme:
        inside = file.path.startswith(f"{root.path}/")
        if inside or not (path.startswith("/") or "://" in path):
            return listing.relative(root, file)
    return f"file://{file}" if file.local and not root.local else str(file)


def _fit(key: str, file: str, anywhere: bool) -> int:
    """How much of a file's path is as `key` writes it, where one ends in the other. Else 0."""
    if not key.endswith(listing.IMAGE_SUFFIXES) and file.endswith(listing.IMAGE_SUFFIXES):
        file = posixpath.splitext(file)[0]
    for form in (key, re.sub(f"^/{_PREFIX}", "/", key)) if anywhere else ():
        if form.endswith(file) or file.endswith(form):
            return min(len(form), len(file))
    return len(key) if file == key else 0


def _best(
    fits: list[tuple[int, str, str, str]], table: Table, row: int, splits: pa.ChunkedArray
) -> list[tuple[int, str, str, str]]:
    """Of equal fits, one in a folder named for the row's split, and then for its label."""
    label = _fold(table.columns["label"][row].as_py()) if "label" in table.columns else ""
    split = splits[row].as_py()
    merits = [
        (length, split_within(posixpath.dirname(file)) == split, f"/{label}/" in file)
        for length, file, _, _ in fits
    ]
    most = max(merits)
    if len(best := [fit for fit, merit in zip(fits, merits, strict=True) if merit == most]) > 1:
        raise InputError(
            f"{table.place(row)}: {table.columns['path'][row].as_py()} could be any of "
            f"{some(fit[2] for fit in best)}. Write each path from the table's folder."
        )
    return best


def stems_of(paths: pa.ChunkedArray) -> pa.ChunkedArray:
    """What stays of an image's name however a table writes its path."""
    names = pc.utf8_lower(pc.utf8_normalize(paths, "NFD"))
    return pc.replace_substring_regex(names, _NOT_THE_STEM.pattern, "")


def _fold(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()
