"""Warnings about a data set that can be read, but may give poor or misleading results."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from PIL import Image

from ccr_ray.core.errors import some
from ccr_ray.core.problem import UNLABELLED, Rows
from ccr_ray.core.progress import progress
from ccr_ray.data.class_names import restates_class
from ccr_ray.data.duplicates import find_duplicates
from ccr_ray.data.images import ImageReader, RejectedImage
from ccr_ray.data.manifest import MISSING, Manifest
from ccr_ray.data.names import SPLITS, counted, words_of
from ccr_ray.data.splits import why_untrainable

TINY_CLASS = 5  # A class with fewer train images than this is tiny.
LONG_PHRASE = 40  # words. Encoders read about 60 to 75 tokens.
MOST_DECODED = 5_000
MOST_COMPARED = 200_000
_THUMBNAIL_COSINE = 0.98

_Image = tuple[str, str]  # its split and its name


def label_warnings(classes: Sequence[str], splits: Mapping[str, Rows], groups: Any) -> list[str]:
    """About unlabelled images, and classes that are empty, tiny, not in train or named alike."""
    if not classes:
        return ["No image has a label. You can predict these images, but not train on them."]
    counts = {s: np.bincount(r.y[r.y >= 0], minlength=len(classes)) for s, r in splits.items()}
    total = np.sum(list(counts.values()), axis=0)
    train = counts.get("train", np.zeros_like(total))
    warnings = [
        f"No label in {split}: {counted(count, 'image')}. Training and scoring leave them out."
        for split, rows in splits.items()
        if (count := int((rows.y == UNLABELLED).sum()))
    ]
    warnings += filter(None, [why_untrainable(classes, splits, groups)])
    faults = {"Empty classes, with no image at all": total == 0} | {
        f"Classes in {split} that train lacks, so the model cannot learn them": (n > 0)
        & (train == 0)
        for split, n in counts.items()
    }
    for fault, mask in faults.items():
        if mask.any():
            warnings.append(f"{fault}: {some((repr(classes[c]) for c in mask.nonzero()[0]), 20)}.")
    if tiny := np.flatnonzero((train > 0) & (train < TINY_CLASS)).tolist():
        sizes = some((f"{classes[label]!r} ({train[label]})" for label in tiny), 20)
        warnings.append(f"Tiny classes, with fewer than {TINY_CLASS} train images: {sizes}.")
    spellings = defaultdict(list)
    for name in classes:
        spellings[tuple(words_of(name)) or name].append(repr(name))
    if alike := [" and ".join(names) for names in spellings.values() if len(names) > 1]:
        warnings.append(f"Classes that differ only in case or punctuation: {some(alike)}.")
    return warnings


def phrase_warnings(phrases: Sequence[str], classes: Sequence[str]) -> list[str]:
    warnings = []
    if long := [f"{phrase[:40]!r}…" for phrase in phrases if len(phrase.split()) > LONG_PHRASE]:
        warnings.append(
            f"An encoder may cut off phrases of more than {LONG_PHRASE} words: {some(long)}. "
            "Shorten or split them."
        )
    if same := [repr(phrase) for phrase in phrases if restates_class(phrase, classes)]:
        warnings.append(
            f"Phrases that only restate a class explain nothing: {some(same)}. "
            "--drop-class-names removes them."
        )
    return warnings


def group_warnings(table: pa.Table) -> list[str]:
    """About groups that lie in more than one of the data set's own splits."""
    grouped = table.select(["group", "split"]).drop_null()
    spread = grouped.group_by("group").aggregate([("split", "count_distinct")])
    divided = spread["group"].filter(pc.greater(spread["split_count_distinct"], 1)).to_pylist()
    if not (names := some(map(repr, sorted(divided)))):
        return []
    return [f"Groups in two splits, which makes the scores too high: {names}."]


def image_warnings(manifest: Manifest) -> list[str]:
    """About unreadable images, and about duplicates in two splits.

    A small set is decoded whole, and its thumbnails are compared. In a large set only a sample is
    decoded, and the stored bytes are compared instead.
    """
    table = manifest.table.filter(pc.not_equal(manifest.table["stamp"], MISSING))
    reader, is_small = ImageReader(manifest.root), len(table) <= MOST_DECODED
    spread = np.linspace(0, len(table) - 1, MOST_DECODED, dtype=int)
    sample = table if is_small else table.take(spread)
    images, labels, thumbnails, rejected = [], [], [], []
    for row in _rows(sample, "Reading images"):
        try:
            thumbnails.append(_thumbnail(reader.read(row)))
        except RejectedImage as error:
            rejected.append(f"{row['id']} ({error})")
            continue
        images.append((row["split"], row["id"]))
        labels.append(row["label"])
    among = counted(len(table), "image") if is_small else f"a sample of {len(sample):,} images"
    warnings = [f"Unreadable: {len(rejected):,} of {among}. {some(rejected)}."] if rejected else []
    if not is_small:
        return warnings + _identical_files(table, reader)
    if len({split for split, _ in images}) < 2:
        return warnings
    found = find_duplicates([np.stack(thumbnails)], np.array(labels), min_cosine=_THUMBNAIL_COSINE)
    return warnings + _across_splits((images[a], images[b]) for a, b in np.concatenate(found))


def embedding_warnings(
    splits: Mapping[str, Rows], name: Callable[[int], str] | None = None
) -> list[str]:
    """About duplicates in two splits. `name` gives an image's name from its position."""
    if len(splits) < 2:
        return []
    parts = list(splits.items())
    starts = np.cumsum([0, *map(len, splits.values())])

    def image(row: int) -> _Image:
        at = int(np.searchsorted(starts, row, "right")) - 1
        (split, rows), row = parts[at], row - int(starts[at])
        return split, f"{split} row {row}" if name is None else name(int(rows.positions[row]))

    y = np.concatenate([rows.y for rows in splits.values()])
    found = find_duplicates([rows.x for rows in splits.values()], y, first_query=int(starts[1]))
    pairs = np.concatenate(found)
    split_of = np.searchsorted(starts, pairs, "right")
    return _across_splits((image(a), image(b)) for a, b in pairs[split_of[:, 0] != split_of[:, 1]])


def _rows(table: pa.Table, task: str) -> Iterator[dict[str, Any]]:
    with progress(task, len(table)) as advance:
        for batch in table.to_batches(1024):
            for row in batch.to_pylist():
                yield row
                advance(1)


def _thumbnail(image: Image.Image) -> NDArray[np.float32]:
    """A unit vector that hardly changes when the image is resized, recompressed or brightened."""
    small = np.asarray(image.resize((16, 16), Image.Resampling.BOX), np.float32)
    colour = small.mean(axis=(0, 1))
    # The mean colour, with a small weight, tells plain images apart.
    vector = np.concatenate([(small - colour).ravel(), colour - 127.25])
    return np.asarray(vector / np.linalg.norm(vector), np.float32)


def _identical_files(table: pa.Table, reader: ImageReader) -> list[str]:
    """Compare the bytes of the images whose stored size occurs in two splits."""
    file_sizes = pc.list_element(pc.split_pattern(table["stamp"], ":"), 0).cast(pa.int64())
    sizes = pc.if_else(pc.equal(table["kind"], "file"), file_sizes, table["length"]).to_numpy()
    splits = pc.index_in(table["split"], pa.array(SPLITS)).to_numpy()
    values, seen = np.unique(np.unique(np.stack([sizes, splits]), axis=1)[0], return_counts=True)
    rows = np.flatnonzero(np.isin(sizes, values[seen > 1]))
    # Under the limit, equal sizes stay together, and held-out images come before train's.
    compared = np.sort(rows[np.lexsort((-splits[rows], sizes[rows]))[:MOST_COMPARED]])
    first, pairs = dict[bytes, _Image](), []
    for row in _rows(table.take(compared), "Comparing splits"):
        with suppress(RejectedImage):
            digest, image = hashlib.sha256(bytes(reader.stored(row))), (row["split"], row["id"])
            pairs.append((first.setdefault(digest.digest(), image), image))
    partial = f"The search for duplicates covered only {len(compared):,} of {len(table):,} images."
    return _across_splits(pairs) + ([partial] if len(compared) < len(rows) else [])


def _across_splits(duplicates: Iterable[tuple[_Image, _Image]]) -> list[str]:
    """A warning for each two splits that share duplicates."""
    shared: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for (first_split, first_name), (split, name) in duplicates:
        if first_split != split:
            shared[first_split, split].setdefault(name, f"{first_name} = {name}")
    return [
        f"Identical or nearly identical images in {one} and {other} make the scores too high: "
        f"{counted(len(found), 'duplicate')}, {some(found.values(), 3)}."
        for (one, other), found in shared.items()
    ]
