"""Masks and thumbnails, which lie among a data set's images but are not examples of a class.

Files count as masks or thumbnails if their names suggest it and they also look the part. The name
alone would remove the class "with_mask", and the look alone would remove every line drawing.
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
    r"[a-z]*mask[a-z]*|trimaps?|mattes?|seg(?:s|mentation\pL*|maps?)?|gt(?:fine|coarse)?|"
    r"ground[ _-]?truths?|label(?:s|ids|maps?)?|ann(?:o|otation)?s?"
)
_THUMBNAIL_WORDS = r"thumb(?:s|nails?)?|previews?"
_AFFIXES = (  # what a file's name may add to its image's, at the end or at the start
    re.compile(r"(?P<before>.*[^/])(?P<affix>[-_. ][^-_. /]+)(?P<after>)"),
    re.compile(r"(?P<before>(?:.*/)?)(?P<affix>[^-_. /]+[-_. ])(?P<after>[^/]+)"),
)
_NAMES = 400  # file names are searched for affixes. A twentieth of them must have it.
_SAMPLE = 8  # images are decoded from each set of candidates.
_FLAT = 0.9  # In a mask, at least this share of the pixels equal their neighbour.
_SMALLER = 3  # An image has at least this many times its thumbnail's area.
_MOST_PER_IMAGE = 5  # Files that outnumber the images by more than this are the data itself.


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
    # Files that differ only in their extension are neighbours, since a listing is sorted.
    twin = np.asarray(pc.equal(stems[1:], stems[:-1]), bool)
    twins = pc.if_else((np.append(twin, False) | np.append(False, twin))[: len(paths)], paths, None)
    by_extension = _sets(pc.replace_substring_regex(twins, r"^.*?(\.\pL{3,4})?$", r"\1"))
    for kind in (*_named(paths, _MASK_WORDS), *by_extension, *affixed):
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
    """The paths that contain one of `words`, in sets by word, folder or file, and extension."""
    has_word = pc.match_substring_regex(paths, rf"(?i)(?:^|\PL)(?:{words})(?:\PL|$)")
    parts = rf"(?i)^(?:.*\PL)?({words})(?:[^\pL/][^/]*?)??(?:(/).*?)?(\.\pL{{3,4}})?$"
    return _sets(pc.replace_substring_regex(pc.if_else(has_word, paths, None), parts, r"\1\2\3"))


def _affixed(stems: pa.ChunkedArray) -> list[NDArray[np.bool_]]:
    """The paths with an affix that is often added to another file's name, in sets by affix."""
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


def _sets(keys: pa.ChunkedArray) -> list[NDArray[np.bool_]]:
    """For each distinct key, which rows have it."""
    distinct = pc.unique(keys).drop_null()
    return [np.asarray(pc.equal(keys, key).fill_null(False)) for key in distinct]


def _are_extras(rows: NDArray[np.bool_]) -> bool:
    return bool(0 < rows.sum() <= _MOST_PER_IMAGE * (~rows).sum())


def _most(votes: list[bool]) -> bool:
    return bool(votes) and 4 * sum(votes) >= 3 * len(votes)


def _flatness(image: Image) -> float:
    pixels = np.asarray(image)
    return float((pixels[:, 1:] == pixels[:, :-1]).all(axis=2).sum() / _area(image))


def _area(image: Image) -> float:
    return image.width * image.height
