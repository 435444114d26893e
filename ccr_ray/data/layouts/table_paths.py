"""From the paths that a table writes to the files that they mean."""

from __future__ import annotations

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from ccr_ray.core.errors import InputError
from ccr_ray.data.listing import (
    IMAGE_SUFFIXES,
    entries,
    images_among,
    list_files,
    relative,
    stamps_of,
)
from ccr_ray.data.manifest import MISSING
from ccr_ray.data.names import some, split_within
from ccr_ray.data.tables import Table
from ccr_ray.io.storage import Location

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
# Label Studio serves a file at one of these, and prefixes an uploaded one's name at random.
_LOCAL_FILES = "/data/local-files/?d="
_UPLOADED = re.compile(r"^/data/upload/.*/([0-9a-f]{8}-)?")
_TABLE_FOLDERS = {"annotations", "labels", "lists", "meta", "metadata", "splits", "csv", "tables"}
_UNTIDY = r"^\.\.?/|/\.\.?/|//|^/|^file:"


def resolve_paths(
    root: Location, table: Table, splits: pa.ChunkedArray
) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    """Each row's file as a path from `root`, and its stamp.

    A path starts from the table's own folder. One that leads nowhere is matched as Windows and
    macOS would match it. If none leads anywhere, they are looked for below the table.
    """
    home = table.file.parent
    written = pc.replace_substring(table.columns["path"], "\\", "/")
    if pc.any(pc.starts_with(written, _LOCAL_FILES)).as_py():
        decoded = [unquote(path.replace(_LOCAL_FILES, "/")) for path in written.to_pylist()]
        written = pa.chunked_array([decoded], pa.string())
    on_the_web = pc.match_substring_regex(written, "^https?://", ignore_case=True)
    if (row := pc.index(on_the_web, True).as_py()) >= 0:
        raise InputError(
            f"{table.place(row)}: images are not fetched from the web. "
            "Download them, and list the files."
        )
    paths = written
    if home != root or pc.any(pc.match_substring_regex(written, _UNTIDY)).as_py():
        chunks = ([_tidy(root, home, path) for path in c.to_pylist()] for c in written.chunks)
        paths = pa.chunked_array((pa.array(chunk, pa.string()) for chunk in chunks), pa.string())
    stamps = stamps_of(root, paths)
    lost = pc.equal(stamps, MISSING).combine_chunks()
    if not lost.true_count:
        return paths, stamps

    rows = pc.indices_nonzero(lost).to_pylist()
    anywhere = len(rows) == len(paths)
    wanted = (written if anywhere else paths).take(rows).to_pylist()
    files = _candidates(root, home, None if anywhere else wanted)
    by_stem = defaultdict(list)
    for path, stamp in zip(files["path"].to_pylist(), files["stamp"].to_pylist(), strict=True):
        by_stem[_stem(_fold(path))].append((path, stamp))
    found = []
    for row, path in zip(rows, wanted, strict=True):
        key = _fold(posixpath.normpath(path))
        fits = [file for file in by_stem[_stem(key)] if _fits(key, file[0], root, anywhere)]
        if not fits and _UPLOADED.match(key):
            key = _UPLOADED.sub("", unquote(key))
            fits = by_stem[_stem(posixpath.basename(path).casefold())] or by_stem[_stem(key)]
        if len(fits) > 1:
            fits = _narrow(fits, key, table, row, splits[row].as_py())
        found.append(fits[0] if fits else (paths[row].as_py(), MISSING))
    new_paths, new_stamps = (pa.array(column, pa.string()) for column in zip(*found, strict=True))
    return (
        pa.chunked_array([pc.replace_with_mask(paths.combine_chunks(), lost, new_paths)]),
        pa.chunked_array([pc.replace_with_mask(stamps.combine_chunks(), lost, new_stamps)]),
    )


def images_near(root: Location, home: Location) -> pa.Table:
    """The images below a table's folder, or beside that folder if it is one for tables."""
    found = images_among(root, list_files(root, "" if home == root else relative(root, home)))
    if len(found) or (home == root and home.name.lower() not in _TABLE_FOLDERS):
        return found
    return images_among(root, list_files(root, ".." if home == root else ""))


def stems_of(paths: pa.ChunkedArray) -> pa.ChunkedArray:
    """What stays of a picture's name however a table writes its path."""
    suffixes = "|".join(map(re.escape, IMAGE_SUFFIXES))
    names = pc.utf8_lower(pc.utf8_normalize(paths, "NFD"))
    return pc.replace_substring_regex(
        names, rf"^(?:.*[/\\=])?(?:[0-9a-f]{{8}}-)?|(?:{suffixes})$", ""
    )


def _tidy(root: Location, home: Location, path: str) -> str:
    file = Location.of(path) if "://" in path else home / path
    if file.scheme == root.scheme:
        inside = file.path.startswith(f"{root.path}/")
        if inside or not (path.startswith("/") or "://" in path):
            return relative(root, file)
    return f"file://{file}" if file.local and not root.local else str(file)


def _candidates(root: Location, home: Location, wanted: Sequence[str] | None) -> pa.Table:
    """The images that lost paths could mean: all below `home`, or those in the folders named."""
    if wanted is None:
        return images_near(root, home)
    tops = {_fold(path.partition("/")[0]) for path in wanted if "/" in path}
    listings = [list_files(root, recursive=False)]
    listings += [list_files(root, f.name) for f in entries(root) if _fold(f.name) in tops]
    return images_among(root, pa.concat_tables(listings))


def _fits(key: str, path: str, root: Location, anywhere: bool) -> bool:
    file = _fold(path)
    if not key.endswith(IMAGE_SUFFIXES) and not file.endswith(posixpath.basename(key)):
        file = posixpath.splitext(file)[0]
    if not anywhere:
        return file == key
    if _ABSOLUTE.match(key) or f"/{_fold(root.name)}/" in f"/{key}":
        # Written on another machine, or from the folder above.
        return f"/{key}".endswith(f"/{file}") or f"/{file}".endswith(f"/{key}")
    return f"/{file}".endswith(f"/{key}")


def _narrow(
    fits: list[tuple[str, str]], key: str, table: Table, row: int, split: str
) -> list[tuple[str, str]]:
    """Choose among files of one name by the folders that they lie in, or refuse to guess."""
    label = _fold(table.columns["label"][row].as_py()) if "label" in table.columns else ""
    if tails := [file for file in fits if key.endswith(f"/{_fold(file[0])}")]:
        longest = max(len(file[0]) for file in tails)
        fits = [file for file in tails if len(file[0]) == longest]
    fits = [file for file in fits if split_within(posixpath.dirname(file[0])) == split] or fits
    fits = [file for file in fits if label in _fold(file[0]).split("/")[:-1]] or fits
    if len(fits) > 1:
        raise InputError(
            f"{table.place(row)}: {table.columns['path'][row].as_py()} could be any of "
            f"{some(file[0] for file in fits)}. Write each path from the table's folder."
        )
    return fits


def _fold(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


def _stem(path: str) -> str:
    name = posixpath.basename(path)
    return posixpath.splitext(name)[0] if name.endswith(IMAGE_SUFFIXES) else name
