"""Find the image file that each path in a table refers to."""

from __future__ import annotations

import functools
import posixpath
import re
import unicodedata
from collections import defaultdict
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ccr_ray.core.errors import InputError, some
from ccr_ray.data import listing
from ccr_ray.data.listing import IMAGE_SUFFIX
from ccr_ray.data.manifest import MISSING
from ccr_ray.data.names import split_within
from ccr_ray.data.tables import Sheet
from ccr_ray.io.storage import Location

# Label Studio serves a file at one of these, and prefixes an uploaded one's name at random.
_SERVED, _PREFIX = r"^/data/(?:local-files/\?d=|upload/.*/)", r"[0-9a-f]{8}-"
_TABLE_FOLDERS = {"annotations", "labels", "lists", "meta", "metadata", "splits", "csv", "tables"}
_NOT_THE_STEM = re.compile(rf"^(?:.*[/\\=])?(?:{_PREFIX})?|{IMAGE_SUFFIX}$")
_UNTIDY = r"^\.\.?/|/\.\.?/|//|^/|^file:"


class ImageFiles:
    """The images that tables in `root` could refer to. They are listed only if needed."""

    def __init__(self, root: Location, listed: pa.Table | None = None) -> None:
        self.root, self._listed = root, listed

    @functools.cached_property
    def all(self) -> pa.Table:
        """The `path`, `stamp` and `stem` of each. For a folder of tables, they are beside it."""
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

    def resolve(self, table: Sheet, splits: pa.ChunkedArray | str | None) -> list[pa.ChunkedArray]:
        """Each row's file as a path from the root, and its stamp.

        A path starts from the table's folder, in any letter case and with or without extension.
        If no path leads to a file as written, each means the image whose path ends most like it.
        """
        root, home = self.root, table.file.parent
        paths = written = _written_paths(table)
        if home != root or pc.any(pc.match_substring_regex(written, _UNTIDY)).as_py():
            chunks = ([_tidy(root, home, path) for path in c.to_pylist()] for c in written.chunks)
            paths = pa.chunked_array((pa.array(c, pa.string()) for c in chunks), pa.string())
        stamps = listing.stamps_of(root, paths)
        if not len(lost := np.flatnonzero(pc.equal(stamps, MISSING))):
            return [paths, stamps]

        anywhere = len(lost) == len(paths)
        wanted = written if anywhere else paths.take(lost)
        files = self._below(home) if anywhere else self._in_folders_of(wanted)
        names, namesakes = files["path"].to_pylist(), defaultdict(list)
        for at, stem in enumerate(stems_of(files["path"]).to_pylist()):
            namesakes[stem].append(at)
        matches = np.full(len(paths), -1)
        for row, path, stem in zip(lost, wanted.to_pylist(), stems_of(wanted), strict=True):
            split = str(splits[row] if isinstance(splits, pa.ChunkedArray) else splits or "train")
            label = str(table.columns["label"][row]) if "label" in table.columns else ""
            fits = {at: _fit(path, names[at], anywhere) for at in namesakes[str(stem)]}
            best = _best({at: fit for at, fit in fits.items() if fit}, names, split, label)
            if len(best) > 1:
                raise InputError(
                    f"{table.place(int(row))}: {table.columns['path'][row]} could be any of "
                    f"{some(names[at] for at in best)}. Write each path from the table's folder."
                )
            matches[row] = best[0] if best else -1
        found = files.take(pa.array(matches, mask=matches < 0))
        return [pc.coalesce(found["path"], paths), pc.coalesce(found["stamp"], stamps)]

    def _below(self, home: Location) -> pa.Table:
        within = pc.starts_with(self.all["path"], f"{listing.relative(self.root, home)}/")
        return self.all.filter(within) or self.all

    def _in_folders_of(self, paths: pa.ChunkedArray) -> pa.Table:
        """List only these paths' top folders, since the table may be in a large home folder."""
        root, tops = self.root, {_fold(path.partition("/")[0]) for path in paths.to_pylist()}
        lists = [listing.list_files(root, f.name) for f in root.children() if _fold(f.name) in tops]
        files = pa.concat_tables([listing.list_files(root, recursive=False), *lists])
        return listing.images_among(root, files)


def _written_paths(table: Sheet) -> pa.ChunkedArray:
    written = pc.replace_substring(table.columns["path"], "\\", "/")
    on_the_web = pc.match_substring_regex(written, "^https?://", ignore_case=True)
    if (row := pc.index(on_the_web, True).as_py()) >= 0:
        raise InputError(f"{table.place(row)}: images are not fetched from the web. Download them.")
    if pc.any(pc.match_substring_regex(written, _SERVED)).as_py():
        served = re.compile(f"{_SERVED}(.*)")
        paths = [served.sub(lambda found: unquote(f"/{found[1]}"), p) for p in written.to_pylist()]
        return pa.chunked_array([paths], pa.string())
    return written


def _tidy(root: Location, home: Location, path: str) -> str:
    """Relative to `root`, unless `path` is absolute and lies outside it."""
    file = Location.of(path) if "://" in path else home / path
    is_absolute = path.startswith("/") or "://" in path
    is_outside = is_absolute and not file.path.startswith(f"{root.path}/")
    return str(file) if is_outside and file.scheme == root.scheme else listing.relative(root, file)


def _fit(written: str, path: str, anywhere: bool) -> int:
    """How many characters match, if the paths are equal or, with `anywhere`, one ends the other."""
    key, file = f"/{_fold(posixpath.normpath(written)).lstrip('/')}", f"/{_fold(path)}"
    if not key.endswith(listing.IMAGE_SUFFIXES) and file.endswith(listing.IMAGE_SUFFIXES):
        file = posixpath.splitext(file)[0]
    for form in (key, re.sub(f"^/{_PREFIX}", "/", key)) if anywhere else ():
        if form.endswith(file) or file.endswith(form):
            return min(len(form), len(file))
    return len(key) if file == key else 0


def _best(fits: dict[int, int], paths: list[str], split: str, label: str) -> list[int]:
    """The longest fits. Of equal ones, those in a folder named for the split, then the label."""
    if len(fits) < 2:
        return list(fits)
    folders = {at: f"/{posixpath.dirname(_fold(paths[at]))}/" for at in fits}
    scores = {
        at: (fits[at], split_within(folder) == split, f"/{_fold(label)}/" in folder)
        for at, folder in folders.items()
    }
    highest = max(scores.values())
    return [at for at, score in scores.items() if score == highest]


def stems_of(paths: pa.ChunkedArray) -> pa.ChunkedArray:
    """Each file's name in lower case, without folder, extension or Label Studio's prefix."""
    names = pc.utf8_lower(pc.utf8_normalize(paths, "NFD"))
    return pc.replace_substring_regex(names, _NOT_THE_STEM.pattern, "")


def _fold(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()
