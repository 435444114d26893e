"""Embeddings made elsewhere: one .npz file, or a folder of separate .npy arrays."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ccr_ray.core.errors import InputError, some
from ccr_ray.core.problem import Rows
from ccr_ray.data import arrays
from ccr_ray.data.arrays import StoredArray
from ccr_ray.data.layouts.lists import name_labels, read_class_names
from ccr_ray.data.listing import entries, find
from ccr_ray.data.names import (
    SPLIT_WORDS,
    SPLITS,
    check_class_count,
    distinct_classes,
    encode_labels,
    split_named,
    split_within,
    words_of,
)
from ccr_ray.data.text import read_text
from ccr_ray.io.storage import Location, Where

_ROLES = {
    **dict.fromkeys(("x", "embeddings", "embedding", "embeds", "emb", "features", "feats"), "x"),
    **dict.fromkeys(("y", "labels", "label", "targets"), "y"),
}
_EXTRAS = re.compile(r"(?:(.*)_)?(classes|class_names|class_embeddings|encoder)")


@dataclass(frozen=True)
class ReadyEmbeddings:
    classes: tuple[str, ...]
    splits: dict[str, Rows]  # Those that it has, in the order train, val, test.
    encoder: str | None = None
    class_vectors: NDArray[np.float32] | None = None  # classes x dim, unit rows


def is_ready(where: Where) -> bool:
    """Whether `where` names embeddings rather than images. No array is read."""
    location = Location.of(where)
    if not location.is_dir():
        return location.suffix in (".npz", ".npy")
    held = entries(location)
    names = [file.name[:-4] for file in held if file.suffix == ".npy"]
    names = [name for name in names if (meaning := _parse(name)) and meaning[1].endswith("_x")]
    if not names:
        return False
    # Features cached beside split folders or class folders do not hide the images.
    folders = [child.name for child in held if child.is_dir()]
    return not any(map(split_named, folders)) and (
        len(folders) < 2 or any(map(split_within, names))
    )


def read_ready(where: Where, encoding: str | None = None) -> ReadyEmbeddings:
    location = Location.of(where)
    if location.suffix == ".npz" and not location.is_dir():
        with arrays.npz_arrays(location) as stored:
            if "names" in stored and "embeddings" in stored:
                raise InputError(f"{location} holds concepts, not images. Give it as --concepts.")
            return _read(location, _choose(location, stored, None)[1], ())
    if not location.exists():
        raise InputError(f"{location} does not exist. Check the path.")
    folder = location if location.is_dir() else location.parent
    key = None if location.is_dir() else _parse(location.name[:-4])
    if location != folder and key is None:
        return _read(location, {"train_x": arrays.npy_array(location)}, ())
    stored = {f.name[:-4]: arrays.npy_array(f) for f in entries(folder) if f.suffix == ".npy"}
    prefix, chosen = _choose(location, stored, key[0] if key else None)
    ready = _read(location, chosen, read_class_names([folder], f"{prefix}_", encoding=encoding))
    if ready.encoder is None and (file := find([folder], "encoder.txt")):
        return replace(ready, encoder=read_text(file, max_bytes=4096).strip() or None)
    return ready


def read_encoder(stored: Mapping[str, StoredArray]) -> str | None:
    """The encoder that a file of ready vectors names."""
    if "encoder" not in stored:
        return None
    return "".join(arrays.read_strings(stored["encoder"])).strip() or None


def _parse(name: str) -> tuple[str, str] | None:
    """The data set and the key that a name means: cub_test_labels is ("cub", "test_y")."""
    words = words_of(name)
    if extra := _EXTRAS.fullmatch("_".join(words)):
        return extra[1] or "", extra[2].replace("class_names", "classes")
    splits = [SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS]
    roles = {_ROLES[word] for word in words if word in _ROLES}
    if len(splits) > 1 or len(roles) != 1:
        return None
    rest = [word for word in words if word not in SPLIT_WORDS and word not in _ROLES]
    if not splits and set(rest) - {"image", "img", "clip"}:
        return None
    return "_".join(rest) if splits else "", f"{splits[0] if splits else 'train'}_{roles.pop()}"


def _choose(
    location: Location, stored: Mapping[str, StoredArray], prefix: str | None
) -> tuple[str, dict[str, StoredArray]]:
    """The arrays of one data set by their keys, from a place that may hold several."""
    parsed = {name: meaning for name in stored if (meaning := _parse(name))}
    prefixes = sorted({owner for owner, key in parsed.values() if key.endswith("_x")})
    if not prefixes:
        if stored:
            arrays.refuse_pixels(max(stored.values(), key=lambda array: array.size))
        raise InputError(
            f"{location} has no train_x: it holds {some(stored, 10) or 'nothing'}. Save the "
            "embeddings as train_x and the labels as train_y, and likewise for val and test."
        )
    if prefix is None and len(prefixes) > 1:
        raise InputError(
            f"{location} holds the embeddings of several data sets: {some(prefixes)}. "
            "Give one .npy file of the set that you mean, or save each set apart."
        )
    prefix = prefixes[0] if prefix is None else prefix
    chosen: dict[str, StoredArray] = {}
    for name, (owner, key) in parsed.items():
        if owner == prefix and key in chosen:
            raise InputError(f"{chosen[key].place} and {name} both look like {key}. Remove one.")
        if owner == prefix:
            chosen[key] = stored[name]
    for name, (owner, key) in parsed.items():
        # clip_train_features.npy goes with train_labels.npy.
        if not owner and not key.endswith("_x"):
            chosen.setdefault(key, stored[name])
    return prefix, chosen


def _read(
    location: Location, stored: Mapping[str, StoredArray], known: tuple[str, ...]
) -> ReadyEmbeddings:
    if "classes" in stored:
        check_class_count(max(arrays.shape_of(stored["classes"]), default=1), location)
        known = distinct_classes(arrays.read_strings(stored["classes"]))
    counts = _count_rows(location, stored)
    names = [_label_names(stored.get(f"{s}_y"), count, known) for s, count in counts.items()]
    chunks = [chunk for column in names for chunk in column.chunks]
    classes, labels = encode_labels(pa.chunked_array(chunks, pa.string()), location, known=known)
    y = np.asarray(labels).astype(np.int64)

    splits, start = {}, 0
    for split, count in counts.items():
        x = arrays.read_unit_rows(stored[f"{split}_x"], np.float16)
        splits[split] = Rows(x, y[start : start + count], np.arange(start, start + count))
        start += count
    class_vectors = None
    if array := stored.get("class_embeddings"):
        if (shape := arrays.shape_of(array)) != (len(classes), x.shape[1]):
            raise InputError(
                f"{array.place} has the shape {shape}. Save one row of width {x.shape[1]} for "
                f"each of the {len(classes):,} classes."
            )
        class_vectors = arrays.read_unit_rows(array, np.float32)
    return ReadyEmbeddings(classes, splits, read_encoder(stored), class_vectors)


def _count_rows(location: Location, stored: Mapping[str, StoredArray]) -> dict[str, int]:
    """Each split's size, from the headers alone, so that a mismatch costs no reading."""
    shapes: dict[str, tuple[int, ...]] = {}
    for split in SPLITS:
        if f"{split}_x" not in stored:
            if f"{split}_y" in stored:
                raise InputError(
                    f"{stored[f'{split}_y'].place} has no embeddings to go with it. "
                    f"Save them as {split}_x, or remove these labels."
                )
            continue
        array = stored[f"{split}_x"]
        shape = arrays.shape_of(array)
        if shape[:1] == (0,):
            continue
        arrays.refuse_pixels(array)
        arrays.check_matrix_shape(array, shape)
        for other, (_, width) in shapes.items():
            if shape[1] != width:
                raise InputError(
                    f"{array.place} has rows of width {shape[1]}, from row 0 on, but those of "
                    f"{other} have width {width}. Embed every split with one encoder."
                )
        shapes[split] = shape
    if not shapes:
        raise InputError(f"{location} holds no rows. Save one embedding an image.")
    return {split: shape[0] for split, shape in shapes.items()}


def _label_names(array: StoredArray | None, count: int, known: tuple[str, ...]) -> pa.ChunkedArray:
    if array is None:
        return pa.chunked_array([pa.nulls(count, pa.string())])
    if (shape := arrays.shape_of(array)) not in ((count,), (count, 1)):
        raise InputError(
            f"{array.place} has the shape {shape}, beside {count:,} embeddings. "
            "Save one label an embedding, as a class's number or name."
        )
    labels = arrays.read_array(array).ravel()
    if labels.dtype.kind not in "biuf":
        return pa.chunked_array([arrays.read_strings(array)], pa.string())
    # The paper's authors save their labels as floats.
    labels = labels.astype(np.float64)
    bad = np.flatnonzero(~((labels >= -1) & (labels < 2**53) & (labels == labels.round())))
    if len(bad):
        raise InputError(
            f"{array.place}, row {bad[0]}: the label is {labels[bad[0]]:g}. "
            "Use whole numbers from 0, or -1 for an image without a label."
        )
    return name_labels(pa.chunked_array([labels.astype(np.int64)]), known, array.place)
