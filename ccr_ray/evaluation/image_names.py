"""From the names that people give images to their positions in a data set."""

from __future__ import annotations

import contextlib
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.problem import Images, Rows
from ccr_ray.io.storage import Location

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/|\w+://")
_FORMULA_GUARD = re.compile(r"^'(?=[-+=@])")  # as `io.formats` writes a CSV cell


def find_images(
    names: Sequence[str], splits: Sequence[Rows], images: Images, folder: Location | None = None
) -> NDArray[np.int64]:
    """The position of each name, or -1. It is an id, or a path: absolute, or from `folder`.

    A store does not say where its pictures lie, so the data set is taken to be in the one folder
    from which the most paths are ids.
    """
    written = [_tidy(name) for name in names]
    ids = _ids_like(written, splits, images)
    found = [ids.get(name, ids.get(_FORMULA_GUARD.sub("", name), -1)) for name in written]
    if folder is not None:
        # The ids of a table that lies beside its pictures' folder begin with "../".
        ids = {re.sub(r"^(\.\./)+", "", name): at for name, at in ids.items()} | ids
        readings = {
            row: _by_root(name if _ABSOLUTE.match(name) else _from(folder, name), ids)
            for row, name in enumerate(written)
            if found[row] < 0
        }
        for root, _ in Counter(r for roots in readings.values() for r in roots).most_common(1):
            for row, roots in readings.items():
                found[row] = roots.get(root, -1)
    return np.array(found, np.int64)


def _from(folder: Location, path: str) -> str:
    return posixpath.normpath(_tidy(f"{folder.path}/{path}"))


def _by_root(path: str, ids: dict[str, int]) -> dict[str, int]:
    """Each folder from which `path` is an id, the highest first, with that id's position."""
    starts = [0, *(slash.end() for slash in re.finditer("/", path))]
    return {path[:start]: ids[path[start:]] for start in starts if path[start:] in ids}


def _ids_like(names: Sequence[str], splits: Sequence[Rows], images: Images) -> dict[str, int]:
    """The ids that end in the same file name as one of `names`, with their positions."""
    missing = set(names)
    files = {posixpath.basename(n) for name in names for n in (name, _FORMULA_GUARD.sub("", name))}
    ids: dict[str, int] = {}
    end = 1 + max(int(rows.positions.max()) for rows in splits)
    # Images in no split, such as unreadable ones, lie between those in one and after the last.
    with contextlib.suppress(IndexError):
        for position in range(2 * end):
            if not missing:
                break
            if posixpath.basename(name := _tidy(images.name(position))) in files:
                ids.setdefault(name, position)
                missing.discard(name)
    return ids


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")
