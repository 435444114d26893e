"""What is wrong with a data set, beyond what stops it from being read."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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

TINY_CLASS = 5  # A class with fewer train images than this is tiny.
LONG_PHRASE = 40  # words. Encoders read about 60 to 75 tokens.
MOST_DECODED = 5_000
MOST_COMPARED = 200_000
_THUMBNAIL = 16  # pixels a side
_THUMBNAIL_COSINE = 0.98

_ImageDigest = tuple[bytes, str, str]  # An image's digest, its split and its name.


def label_warnings(classes: Sequence[str], labels: Mapping[str, NDArray[Any]]) -> list[str]:
    """Of classes that are empty, tiny, unseen in train or nearly namesakes. `labels` by split."""
    if not classes:
        return ["No image has a label. You can predict these images, but not train on them."]
    counts = {s: np.bincount(y[y != UNLABELLED], minlength=len(classes)) for s, y in labels.items()}
    total = np.sum(list(counts.values()), axis=0)
    train = counts.get("train", np.zeros_like(total))
    warnings = [
        f"No label in {split}: {counted(count, 'image')}. Training and scoring leave them out."
        for split, y in labels.items()
        if (count := int((y == UNLABELLED).sum()))
    ]

    def named(mask: NDArray[np.bool_]) -> str:
        return some((repr(classes[label]) for label in np.flatnonzero(mask).tolist()), 20)

    if (total == 0).any():
        warnings.append(f"Empty classes, with no image at all: {named(total == 0)}.")
    if not train.any():
        return [*warnings, "No labelled image is in train, so there is nothing to learn from."]
    if np.count_nonzero(train) == 1:
        advice = " Move some images of each class into train." if (total > 0).sum() > 1 else ""
        warnings.append(
            f"Train has only the class {named(train > 0)}, and a classifier needs two.{advice}"
        )
    for split, held in counts.items():
        if (unseen := (held > 0) & (train == 0)).any():
            warnings.append(
                f"Classes in {split} that train lacks, so the model cannot learn them: "
                f"{named(unseen)}."
            )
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
    """Of groups that the data set's own splits divide."""
    grouped = table.select(["group", "split"]).drop_null()
    spread = grouped.group_by("group").aggregate([("split", "count_distinct")])
    divided = spread["group"].filter(pc.greater(spread["split_count_distinct"], 1)).to_pylist()
    if not (names := some(map(repr, sorted(divided)))):
        return []
    return [f"Groups in two splits, which makes the scores too high: {names}."]


def image_warnings(manifest: Manifest) -> list[str]:
    """Of unreadable images, and of duplicates in two splits.

    A small set is decoded whole, and compared by pixels and by thumbnails. Of a large one a sample
    is decoded, and images are compared as stored, which needs no decoding.
    """
    table = manifest.table.filter(pc.not_equal(manifest.table["stamp"], MISSING))
    reader = ImageReader(manifest.root)
    whole = len(table) <= MOST_DECODED
    sample = table if whole else table.take(np.linspace(0, len(table) - 1, MOST_DECODED, dtype=int))

    thumbnails: list[NDArray[np.float32]] = []
    labels: list[int] = []

    def pixels(row: Mapping[str, Any]) -> bytes:
        image = reader.read(row)
        thumbnails.append(_thumbnail(image))
        labels.append(row["label"])
        return repr(image.size).encode() + image.tobytes()

    rejected: list[str] = []
    digests = list(_digests(sample, pixels, rejected, "Reading images"))
    warnings = []
    if rejected:
        among = counted(len(table), "image") if whole else f"a sample of {len(sample):,} images"
        warnings.append(f"Unreadable: {len(rejected):,} of {among}. {some(rejected)}.")
    if whole:
        return warnings + _identical(digests) + _alike_thumbnails(digests, thumbnails, labels)
    candidates, complete = _could_be_identical(table)
    stored = _digests(candidates, lambda row: bytes(reader.stored(row)), [], "Comparing splits")
    warnings += _identical(stored)
    if not complete:
        warnings.append(
            f"The search for identical images in two splits covered only {len(candidates):,} "
            f"of {len(table):,} images."
        )
    return warnings


def embedding_warnings(
    splits: Mapping[str, Rows], name: Callable[[int], str] | None = None
) -> list[str]:
    """Of duplicates in two splits. `name` names a row by its position, if anything does."""
    if len(splits) < 2:
        return []
    parts = list(splits.items())
    starts = np.cumsum([0, *map(len, splits.values())])

    def describe(row: int) -> tuple[str, str]:
        at = int(np.searchsorted(starts, row, "right")) - 1
        (split, rows), row = parts[at], row - int(starts[at])
        return split, f"{split} row {row}" if name is None else name(int(rows.positions[row]))

    y = np.concatenate([rows.y for rows in splits.values()])
    found = find_duplicates([rows.x for rows in splits.values()], y, first_query=int(starts[1]))
    warnings = []
    for kind, pairs in zip(("Identical", "Nearly identical"), found, strict=True):
        split_of = np.searchsorted(starts, pairs, "right")
        across = pairs[split_of[:, 0] != split_of[:, 1]].tolist()
        warnings += _across_splits(kind, ((describe(a), describe(b)) for a, b in across))
    return warnings


def _thumbnail(image: Image.Image) -> NDArray[np.float32]:
    """A unit vector that resizing, recompressing or brightening the image hardly moves."""
    small = np.asarray(image.resize((_THUMBNAIL, _THUMBNAIL), Image.Resampling.BOX), np.float32)
    colour = small.mean(axis=(0, 1))
    # The mean colour, with a small weight, tells plain images apart.
    vector = np.concatenate([(small - colour).ravel(), colour - 127.25])
    return np.asarray(vector / np.linalg.norm(vector), np.float32)


def _alike_thumbnails(
    digests: Sequence[_ImageDigest], thumbnails: Sequence[NDArray[np.float32]], labels: list[int]
) -> list[str]:
    if len({split for _, split, _ in digests}) < 2:
        return []
    found = find_duplicates([np.stack(thumbnails)], np.array(labels), min_cosine=_THUMBNAIL_COSINE)
    pairs = ((digests[a], digests[b]) for a, b in np.concatenate(found).tolist())
    return _across_splits("Nearly identical", ((a[1:], b[1:]) for a, b in pairs if a[0] != b[0]))


def _digests(
    table: pa.Table, content: Callable[[Mapping[str, Any]], bytes], rejected: list[str], task: str
) -> Iterator[_ImageDigest]:
    with progress(task, len(table)) as advance:
        for batch in table.to_batches(1024):
            for row in batch.to_pylist():
                try:
                    yield hashlib.sha256(content(row)).digest(), row["split"], row["id"]
                except RejectedImage as error:
                    rejected.append(f"{row['id']} ({error.reason})")
                advance(1)


def _could_be_identical(table: pa.Table) -> tuple[pa.Table, bool]:
    """The rows whose stored size occurs in two splits, and whether there was room for them all."""
    file_sizes = pc.list_element(pc.split_pattern(table["stamp"], ":"), 0).cast(pa.int64())
    sizes = pc.if_else(pc.equal(table["kind"], "file"), file_sizes, table["length"]).to_numpy()
    splits = pc.index_in(table["split"], pa.array(SPLITS)).to_numpy()
    pairs = np.unique(sizes * len(SPLITS) + splits)
    values, seen = np.unique(pairs // len(SPLITS), return_counts=True)
    rows = np.flatnonzero(np.isin(sizes, values[seen > 1]))
    # Whole sizes are kept together, and within one the held-out images come before train's.
    first = rows[np.lexsort((-splits[rows], sizes[rows]))[:MOST_COMPARED]]
    return table.take(np.sort(first)), len(first) == len(rows)


def _identical(digests: Iterable[_ImageDigest]) -> list[str]:
    first: dict[bytes, tuple[str, str]] = {}
    pairs = ((first.setdefault(key, (split, name)), (split, name)) for key, split, name in digests)
    return _across_splits("Identical", pairs)


def _across_splits(
    kind: str, pairs: Iterable[tuple[tuple[str, str], tuple[str, str]]]
) -> list[str]:
    """A warning for each two splits that share duplicates. An image is its split and its name."""
    shared: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for (first_split, first_name), (split, name) in pairs:
        if first_split != split:
            shared[first_split, split].setdefault(name, f"{first_name} = {name}")
    return [
        f"{kind} images in {one} and {other}, which makes the scores too high: "
        f"{counted(len(found), 'duplicate')}, {some(found.values(), 3)}."
        for (one, other), found in shared.items()
    ]
