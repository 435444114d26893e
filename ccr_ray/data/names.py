"""What people call splits and classes, and how labels become indices."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import UNLABELLED
from ccr_ray.data.limits import MAX_CLASSES

SPLITS = ("train", "val", "test")
SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
    "t10k": "test",
}
_FILLERS = {"set", "split", "data", "dataset", "images", "imgs", "seg"}


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).casefold())


def split_named(name: str) -> str | None:
    """The split that `name` means as a whole: "Validation" or "test_set", not "train_station"."""
    words = [word for word in words_of(name) if word not in _FILLERS]
    return SPLIT_WORDS.get(words[0]) if len(words) == 1 else None


def splits_within(path: str) -> list[str]:
    """The splits that `path` mentions, as "TrainingSet_v2" and "trainval.txt" do."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", path)).casefold()
    spaced = re.sub(r"(?<=train)(?=val)|(?:set|data|images|imgs|list|labels)(?![a-z])", " ", spaced)
    words = re.findall(r"t10k|[^\W\d_]+", spaced)
    return [SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS]


def split_within(path: str) -> str | None:
    """The last split that a path mentions, as in "data/validation-00000-of-00002.parquet"."""
    return next(reversed(splits_within(path)), None)


def class_name(text: str) -> str:
    """A label without padding, no-break spaces or the decomposed accents of macOS."""
    return unicodedata.normalize("NFC", text.strip().replace("\u00a0", " "))


def encode_labels(
    names: pa.Array | pa.ChunkedArray, source: object, *, known: Sequence[str] = ()
) -> tuple[tuple[str, ...], pa.Array]:
    """The classes, and each name's index among them. Null and "" are UNLABELLED.

    `known` classes come first. The rest are sorted by value if all are numbers, or else as text.
    """
    written = pc.unique(names).drop_null()
    check_class_count(len(written), source)
    cleaned = _merge_whole_numbers([class_name(name) for name in written.to_pylist()])
    others = sorted(set(cleaned) - {"", *known})
    if all(re.fullmatch(r"-?[0-9]{1,18}", name) for name in others):
        others.sort(key=int)
    classes = (*known, *others)
    index = {name: label for label, name in enumerate(classes)}
    labels = pa.array([index.get(name, UNLABELLED) for name in cleaned], pa.int32())
    return classes, labels.take(pc.index_in(names, written)).fill_null(UNLABELLED)


def _merge_whole_numbers(names: list[str]) -> list[str]:
    """Beside "1", "1.0" is the same label: a data frame writes a column with gaps that way."""
    held = set(names)
    plain = (re.sub(r"[.,]0+$", "", unicodedata.normalize("NFKC", name)) for name in names)
    return [p if p.isdigit() and p in held else n for n, p in zip(names, plain, strict=True)]


def name_labels(numbers: Any, classes: Sequence[str], source: object) -> pa.ChunkedArray:
    """Whole-number labels as class names, or as digits if `classes` is empty.

    A negative label becomes null: published test sets use -1 to withhold their labels.
    """
    labels = pa.chunked_array(numbers if isinstance(numbers, pa.ChunkedArray) else [numbers])
    labels = labels.cast(pa.int64())
    labels = pc.if_else(pc.less(labels, 0), None, labels)
    if not classes:
        return labels.cast(pa.string())
    if (highest := pc.max(labels).as_py() or 0) >= len(classes):
        raise InputError(
            f"{source}, row {pc.index(labels, highest).as_py()}: the label is {highest}, but only "
            f"{len(classes):,} classes are named. Labels count from 0; name every class."
        )
    return pa.chunked_array([classes], pa.string()).take(labels)


def check_class_count(count: int, source: object) -> None:
    if count > MAX_CLASSES:
        raise InputError(
            f"{source} has {count:,} classes, and the limit is {MAX_CLASSES:,}. "
            "Check that the labels are classes, not ids or captions."
        )


def distinct_classes(names: Sequence[str], ids: Sequence[object] = ()) -> tuple[str, ...]:
    """`names`, with an id added to each that is empty or repeated. The default id is the label."""
    cleaned = [class_name(name) for name in names]
    uses = Counter(["", *cleaned])
    return tuple(
        f"{name} ({id})".lstrip() if uses[name] > 1 else name
        for name, id in zip(cleaned, ids or range(len(names)), strict=True)
    )


def counted(count: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{count:,} {noun if count == 1 else plural}"
