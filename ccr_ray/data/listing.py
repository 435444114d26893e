"""List a folder's files as Arrow columns, without hidden and system files."""

from __future__ import annotations

import os
import posixpath
import re
import stat
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.fs import FileInfo, FileType

from ccr_ray.core.errors import InputError
from ccr_ray.data.manifest import MISSING
from ccr_ray.io.storage import Location

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".gif", ".webp", ".avif"),
    *(".tif", ".tiff", ".bmp", ".dib", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm"),
    *(".heic", ".heif", ".hif", ".dcm", ".dicom"),
)
IMAGE_SUFFIX = f"(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})"
_IMAGE_NAME = re.compile(rf"{IMAGE_SUFFIX}(?: +\S+)?$", re.IGNORECASE)
# Files that are too common beside images to open each one and look at its first bytes.
_NOT_IMAGES = (
    *(".txt", ".md", ".json", ".jsonl", ".xml", ".xmp", ".csv", ".tsv", ".yaml", ".yml", ".cls"),
    *(".npy", ".npz", ".mat", ".pt", ".parquet", ".tar", ".gz", ".tgz", ".zip", ".py", ".html"),
)
_IMAGE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0|"
    rb"....ftyp(?:avif|hei[cx]|mif1)|.{128}DICM",
    re.DOTALL,
)
_JUNK = {
    *("__macosx", "thumbs.db", "desktop.ini", "__pycache__", "dicomdir", "lost+found"),
    *("$recycle.bin", "system volume information", "network trash folder"),
    # The thumbnails, bins and snapshots of Synology, QNAP and NetApp.
    *("@eadir", "#recycle", "#snapshot", "@__thumb", "@recycle", "@recently-snapshot", "~snapshot"),
}
_LISTING = pa.schema([("path", pa.string()), ("stamp", pa.string())])
_CHUNK = 65_536
_BASE = r"\w+://[^/]*/|/|(?:\.\./)*"


def names_image(text: str) -> bool:
    """Whether `text` ends with an image's extension, perhaps followed by one word."""
    return _IMAGE_NAME.search(text) is not None


def is_junk(path: str) -> bool:
    """Whether `path` is, or lies in, a hidden file or one that Windows, Office or a NAS made."""
    names = (name for name in path.split("/") if name not in (".", ".."))
    return any(name.startswith((".", "~$")) or name.lower() in _JUNK for name in names)


def entries(folder: Location) -> list[Location]:
    return [child for child in folder.children() if not is_junk(child.name)]


def find(folders: Iterable[Location], *names: str) -> Location | None:
    """The first of `names` that lies in one of `folders`, in any letter case."""
    for folder in folders:
        held = {child.name.lower(): child for child in folder.children()}
        for name in names:
            if name.lower() in held:
                return held[name.lower()]
    return None


def relative(root: Location, file: Location) -> str:
    """`file` as a manifest's path: relative to `root`, or a URI if it is on another filesystem."""
    if file.scheme != root.scheme:
        return f"file://{file}" if file.local else str(file)
    return escaped(posixpath.relpath(file.path, root.path))


def folders_of(paths: pa.ChunkedArray) -> pa.ChunkedArray:
    """Each path's folder with its final slash, as in "a/b/". At the top it is ""."""
    return pc.replace_substring_regex(paths, "[^/]*$", "", max_replacements=1)


def escaped(name: str) -> str:
    r"""Arrow holds only UTF-8, so the other bytes of a file name are written as \xe9."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


def locate(root: Location, path: str) -> Location:
    """Where a manifest's `path` lies. A URI of the root's kind shares the root's credentials."""
    if "://" in path:
        file = Location.of(path)
        return replace(root, path=file.path) if file.scheme == root.scheme else file
    file = root / path
    if "\\x" in path and file.local and not file.exists():
        return root / re.sub(r"\\x([89a-f][0-9a-f])", lambda m: chr(0xDC00 + int(m[1], 16)), path)
    return file


def list_files(root: Location, folder: str = "", *, recursive: bool = True) -> pa.Table:
    """The `path` from `root` and the `stamp` of each file below `root / folder`, sorted by path."""
    start = locate(root, folder)
    prefix = f"{folder}/" if folder else ""
    found = _walk(start.path, prefix, recursive) if start.local else _list(start, prefix, recursive)
    chunks = [_LISTING.empty_table()]
    while chunk := list(islice(found, _CHUNK)):
        chunks.append(pa.table(list(zip(*chunk, strict=True)), schema=_LISTING))
    return pa.concat_tables(chunks).sort_by("path")


def stamp_of(file: Location) -> str:
    try:
        return _local_stamp(file.path) if file.local else _stamp(file.info())
    except PermissionError:
        return "0:forbidden"  # The file is rejected, with the reason, when it is read.


def stamps_of(root: Location, paths: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    """The stamp of each of `paths`, or MISSING. An object store is listed in bulk."""
    remote = pc.match_substring(paths, "://")
    if root.local and not pc.any(remote).as_py():
        chunks = (paths[at : at + _CHUNK].to_pylist() for at in range(0, len(paths), _CHUNK))
        stamps = ([_local_stamp(os.path.join(root.path, p)) for p in chunk] for chunk in chunks)
        return pa.chunked_array((pa.array(chunk, pa.string()) for chunk in stamps), pa.string())
    # A path's first folder, past any bucket or leading "..", bounds the listing that holds it.
    tops = pc.extract_regex(paths, f"^(?P<top>(?:{_BASE})(?:[^/]+/)?)")
    listings = [_LISTING.empty_table()]
    for top in pc.unique(pc.struct_field(tops, "top")).to_pylist():
        only_base = re.fullmatch(_BASE, top)
        listings.append(list_files(root, top.rstrip("/"), recursive=not only_base))
    listed = pa.concat_tables(listings)
    return listed["stamp"].take(pc.index_in(paths, listed["path"])).fill_null(MISSING)


def with_suffix(files: pa.Table, *suffixes: str) -> list[str]:
    """The paths among `files` that have one of these extensions."""
    return list(files["path"].filter(_ends_with(files["path"], suffixes)).to_pylist())


def images_among(root: Location, files: pa.Table) -> pa.Table:
    """The files with an image's extension, and those with an unknown one that begin as images."""
    keep = np.array(_ends_with(files["path"], IMAGE_SUFFIXES), bool)
    for row in np.flatnonzero(~keep & ~np.array(_ends_with(files["path"], _NOT_IMAGES), bool)):
        keep[row] = begins_as_image(locate(root, files["path"][row].as_py()))
    return files if keep.all() else files.filter(keep)


def begins_as_image(file: Location) -> bool:
    try:
        with file.open() as stream:
            return _IMAGE_START.match(stream.read(132)) is not None
    except (OSError, zipfile.BadZipFile):
        return False


def _ends_with(paths: pa.ChunkedArray, suffixes: Iterable[str]) -> pa.ChunkedArray:
    pattern = "(?:" + "|".join(map(re.escape, suffixes)) + ")$"
    return pc.match_substring_regex(paths, pattern, ignore_case=True)


def _walk(
    folder: str, prefix: str, recursive: bool, above: tuple[str, ...] = ()
) -> Iterator[tuple[str, str]]:
    real = os.path.realpath(folder)
    # A link back to a folder that is being walked, or to one above it, would never end.
    if any(f"{walking}/".startswith(f"{real.rstrip('/')}/") for walking in above):
        return
    try:
        with os.scandir(folder) as held:
            for entry in held:
                if is_junk(entry.name):
                    continue
                path = prefix + escaped(entry.name)
                if (stamp := _local_stamp(entry.path)) != MISSING or not os.path.isdir(entry):
                    yield path, stamp
                elif recursive:
                    yield from _walk(entry.path, f"{path}/", True, (*above, real))
    except (FileNotFoundError, NotADirectoryError):
        return
    except PermissionError:
        raise InputError(f"Cannot list {folder}: permission denied. Make it readable.") from None


def _list(folder: Location, prefix: str, recursive: bool) -> Iterator[tuple[str, str]]:
    # Arrow returns a listing whole, so taking it one subfolder at a time keeps it small.
    for child in folder.infos():
        descend = recursive and child.type == FileType.Directory and not is_junk(child.base_name)
        for info in replace(folder, path=child.path).infos(True) if descend else [child]:
            path = info.path[len(folder.path) + 1 :]
            if info.is_file and not is_junk(path):
                yield prefix + path, _stamp(info)


def _local_stamp(path: str) -> str:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return MISSING
    return f"{status.st_size}:{status.st_mtime_ns}" if stat.S_ISREG(status.st_mode) else MISSING


def _stamp(info: FileInfo) -> str:
    return f"{info.size}:{info.mtime_ns}" if info.is_file else MISSING
