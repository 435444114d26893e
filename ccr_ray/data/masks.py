"""Masks and thumbnails, which lie among a data set's images but are not examples of a class.

A file counts as one when it is named like one, or after another image, and unlike the other
images looks like one. The name alone would lose the class "with_mask", and the look alone every
line drawing.
"""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Callable
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from PIL.Image import Image

from ccr_ray.data.images import ImageReader, RejectedImage
from ccr_ray.io.storage import Location

_MASK_WORDS = (
    r"[a-z]*mask[a-z]*|trimaps?|mattes?|seg(?:s|mentation\w*|maps?)?|gt(?:fine|coarse)?|"
    r"ground[ _-]?truths?|label(?:s|ids|maps?)?|ann(?:o|otation)?s?"
)
_THUMBNAIL_WORDS = r"thumb(?:s|nails?)?|previews?"
_AFFIXES = (  # what a file's name may add to its image's, at the end or at the start
    re.compile(r"(?P<before>.*[^/])(?P<affix>[-_. ][^-_. /]+)(?P<after>)"),
    re.compile(r"(?P<before>(?:.*/)?)(?P<affix>[^-_. /]+[-_. ])(?P<after>[^/]+)"),
)
_NAMES = 400  # among which an affix is looked for. A twentieth of them must have it.
_SAMPLE = 8  # images decoded of each kind
_FLAT = 0.9  # In a mask, at least this share of the pixels equal their neighbour.
_SMALLER = 3  # An image has at least this many times its thumbnail's area.
_MOST_AN_IMAGE = 5  # Files that outnumber the images by more than this are the data itself.


def sort_images(root: Location, images: pa.Table) -> tuple[pa.Table, dict[str, pa.Table]]:
    """The rows of a listing that are images to classify, and those of "masks" and "thumbnails"."""
    paths, reader = images["path"], ImageReader(root)

    def sampled(measure: Callable[[Image], float], rows: NDArray[np.bool_]) -> list[float]:
        at, values = np.flatnonzero(rows), []
        for row in at[np.linspace(0, len(at) - 1, min(len(at), _SAMPLE), dtype=int)]:
            with contextlib.suppress(RejectedImage):
                values.append(measure(reader.read({"path": paths[row].as_py()})))
        return values

    masks, thumbnails = np.zeros((2, len(images)), bool)
    stems = pc.replace_substring_regex(paths, r"\.[^./]*$", "", max_replacements=1)
    affixed = _affixed(stems)
    for kind in (*_named(paths, _MASK_WORDS), *_namesakes(paths, stems), *affixed):
        if _most([flat >= _FLAT for flat in sampled(_flatness, kind & ~masks)]):
            masks |= kind
    if not (_are_extras(masks) and _most([flat < _FLAT for flat in sampled(_flatness, ~masks)])):
        masks[:] = False

    if kinds := [*_named(paths, _THUMBNAIL_WORDS), *affixed]:
        full = float(np.median(sampled(_area, ~masks & ~np.any(kinds, axis=0)) or [0]))
        for kind in kinds:
            if _most([area * _SMALLER <= full for area in sampled(_area, kind)]):
                thumbnails |= kind & ~masks
        thumbnails &= _are_extras(thumbnails)
    extras = {"masks": images.filter(masks), "thumbnails": images.filter(thumbnails)}
    return images.filter(~masks & ~thumbnails), extras


def _named(paths: pa.ChunkedArray, words: str) -> list[NDArray[np.bool_]]:
    """The paths that have one of `words`, apart by that word, its place, and their extension."""
    pattern = rf"(?i)(?:^|\PL)(?:{words})(?:\PL|$)"
    rows = np.flatnonzero(pc.match_substring_regex(paths, pattern))
    last = rf"(?i)^(?:.*\PL)?(?P<word>{words})(?:[^\pL/][^/]*)?(?P<below>/.*)?$"
    named = paths.take(rows)
    found = pc.extract_regex(named, last)
    kinds = pc.binary_join_element_wise(
        pc.replace_substring_regex(pc.struct_field(found, "word"), r"[\d_].*", ""),
        pc.utf8_slice_codeunits(pc.struct_field(found, "below"), 0, 1),
        _extensions(named),
        "",
    )
    return _apart(len(paths), rows, kinds)


def _namesakes(paths: pa.ChunkedArray, stems: pa.ChunkedArray) -> list[NDArray[np.bool_]]:
    """The paths that differ from another only in their extension, apart by that extension."""
    twin = np.asarray(pc.equal(stems[1:], stems[:-1]), bool)  # A listing is sorted.
    rows = np.union1d(np.flatnonzero(twin), np.flatnonzero(twin) + 1)
    return _apart(len(paths), rows, _extensions(paths.take(rows)))


def _affixed(stems: pa.ChunkedArray) -> list[NDArray[np.bool_]]:
    """The paths with an affix that is often added to another's name, apart by that affix."""
    sample = stems.take(np.random.default_rng(0).permutation(len(stems))[:_NAMES]).to_pylist()
    parts = [found for stem in sample for form in _AFFIXES if (found := form.fullmatch(stem))]
    bare = pa.array([part["before"] + part["after"] for part in parts], pa.string())
    held = np.asarray(pc.is_in(bare, stems.filter(pc.is_in(stems, bare)).combine_chunks()))
    uses = Counter(
        f"(?:^|/){re.escape(p['affix'])}[^/]+$" if p["after"] else f"{re.escape(p['affix'])}$"
        for p in compress(parts, held)
    )
    often = (pattern for pattern, count in uses.items() if count >= max(3, len(sample) / 20))
    return [np.asarray(pc.match_substring_regex(stems, pattern)) for pattern in often]


def _extensions(paths: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.struct_field(pc.extract_regex(paths, r"(?P<end>\.\pL{3,4}|)$"), "end")


def _apart(count: int, rows: NDArray[np.intp], kinds: pa.ChunkedArray) -> list[NDArray[np.bool_]]:
    groups = np.zeros((len(distinct := pc.unique(kinds)), count), bool)
    groups[np.asarray(pc.index_in(kinds, distinct), int), rows] = True
    return list(groups)


def _are_extras(rows: NDArray[np.bool_]) -> bool:
    return bool(0 < rows.sum() <= _MOST_AN_IMAGE * (~rows).sum())


def _most(votes: list[bool]) -> bool:
    return bool(votes) and 4 * sum(votes) >= 3 * len(votes)


def _flatness(image: Image) -> float:
    pixels = np.asarray(image)
    return float((pixels[:, 1:] == pixels[:, :-1]).all(axis=2).sum() / _area(image))


def _area(image: Image) -> float:
    return image.width * image.height
