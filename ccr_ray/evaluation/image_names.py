"""Finding the images that a table names in a data set."""

from __future__ import annotations

import contextlib
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.problem import Images, Rows
from ccr_ray.io.storage import Location

MISSING, AMBIGUOUS = -1, -2
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/|\w+://")
_FORMULA_GUARD = re.compile(r"^'(?=[-+=@])")  # as `io.formats` writes a CSV cell


def find_images(
    names: Sequence[str], splits: Sequence[Rows], images: Images, folder: Location
) -> NDArray[np.int64]:
    """`match_names` among the images of a data set."""

    def ids() -> Iterator[str]:
        end = 1 + max(int(rows.positions.max()) for rows in splits)
        # Images in no split, such as unreadable ones, lie between those in one and after the last.
        with contextlib.suppress(IndexError):
            yield from map(images.name, range(2 * end))

    return match_names(names, ids(), folder)


def match_names(names: Sequence[str], ids: Iterable[str], folder: Location) -> NDArray[np.int64]:
    """The index of each name among `ids`, or else MISSING or AMBIGUOUS, which are negative.

    A name may be an id, the end of an id with or without its extension, or a path, absolute or from
    `folder`. For paths, the data set's root is taken to be the folder that makes most of them ids.
    """
    written = [_tidy(name) for name in names]
    bare = [_FORMULA_GUARD.sub("", name) for name in written]
    alike = _ids_like({*written, *bare}, ids)
    found = [alike.get(a, alike.get(b, MISSING)) for a, b in zip(written, bare, strict=True)]
    ends = defaultdict(list)
    for name, at in alike.items():
        for end in {name[start:] for start in _starts(name)}:
            for spelling in {end, posixpath.splitext(end)[0]}:
                ends[spelling].append(at)
    # The ids of a table that lies beside its images' folder begin with "../".
    alike = {re.sub(r"^(\.\./)+", "", name): at for name, at in alike.items()} | alike
    readings = {row: _by_root(bare[row], folder, alike) for row, at in enumerate(found) if at < 0}
    votes = Counter(root for roots in readings.values() for root in roots)
    root = max(votes, key=votes.__getitem__, default="")
    for row, roots in readings.items():
        fitting = [roots[root]] if root in roots else ends.get(bare[row], [])
        found[row] = fitting[0] if len(fitting) == 1 else AMBIGUOUS if fitting or roots else MISSING
    return np.array(found, np.int64)


def _starts(path: str) -> list[int]:
    return [0, *(slash.end() for slash in re.finditer("/", path))]


def _by_root(path: str, folder: Location, ids: dict[str, int]) -> dict[str, int]:
    """Each root from which `path` is an id, the highest first, with that id's position."""
    if not _ABSOLUTE.match(path):
        path = posixpath.normpath(_tidy(f"{folder.path}/{path}"))
    return {path[:start]: ids[path[start:]] for start in _starts(path) if path[start:] in ids}


def _ids_like(names: set[str], ids: Iterable[str]) -> dict[str, int]:
    """The ids that have the file name of one of `names`, with their positions."""
    files = set(map(posixpath.basename, names))
    found: dict[str, int] = {}
    for position, name in enumerate(map(_tidy, ids)):
        file = posixpath.basename(name)
        if file in files or posixpath.splitext(file)[0] in files:
            found.setdefault(name, position)
            names.discard(name)
        if not names:
            break
    return found


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")
