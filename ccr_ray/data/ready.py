"""Embeddings made elsewhere: an .npz file, or a folder of .npy arrays. Pickle is never used."""

from __future__ import annotations

import math
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from tokenize import TokenError
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy
from numpy.typing import NDArray

from ccr_ray.core.errors import InputError, some
from ccr_ray.core.problem import Rows
from ccr_ray.data import limits, names
from ccr_ray.data.listing import entries, find
from ccr_ray.data.text import read_class_names, read_text
from ccr_ray.io.storage import Location, Where

SAVE_AS_IMAGES = (
    "Save each image as a PNG file in a folder for its class, or pass the pixels to "
    "`ccr_ray.ConceptClassifier` in Python."
)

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


@dataclass(frozen=True)
class StoredArray:
    """An array in a file. Its shape can be checked before its values are read."""

    place: str  # the file, and the key within it, for messages
    size: int  # in bytes, with the header
    open: Callable[[], IO[bytes]]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        with self._reading() as (shape, *_):
            return shape

    def read(self, limit: int = limits.MAX_TABLE_BYTES) -> NDArray[Any]:
        if self.size > limit:
            raise InputError(f"{self.place} has {limits.too_large(self.size, limit)}. Shorten it.")
        with self._reading() as (shape, order, dtype, stream):
            content = stream.read(math.prod(shape) * dtype.itemsize)
            return np.frombuffer(content, dtype, math.prod(shape)).reshape(shape, order=order)

    def strings(self) -> list[str]:
        if math.prod(self.shape) != max(self.shape, default=1):
            raise InputError(f"{self.place} has the shape {self.shape}. Save one list of names.")
        items = self.read().ravel().tolist()
        return [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in items]

    def unit_rows(self, result_type: type[np.floating[Any]]) -> NDArray[Any]:
        """The matrix with each row scaled to length 1. It is read a little at a time."""
        self.check_matrix()
        rows = np.empty(self.shape, result_type)
        with self._reading() as ((count, width), order, dtype, stream):
            if dtype.kind not in "fiu":
                raise InputError(f"{self.place} holds {dtype}. Save embeddings as floats.")
            if order == "F":  # Data frames are saved by column, so lengths take their own pass.
                squares = sum(_floats(stream, dtype, count) ** 2 for _ in range(width))
                lengths = self._lengths(np.asarray(squares), 0)
                with self._reading() as (*_, again):
                    for column in range(width):
                        rows[:, column] = _floats(again, dtype, count) / lengths
                return rows
            for start in range(0, count, step := limits.MB // width):
                chunk = _floats(stream, dtype, min(step, count - start) * width).reshape(-1, width)
                lengths = self._lengths(np.einsum("ij,ij->i", chunk, chunk), start)
                rows[start : start + step] = np.divide(chunk, lengths[:, None], out=chunk)
        return rows

    def _lengths(self, squares: NDArray[np.float64], first_row: int) -> NDArray[np.float64]:
        for row in np.flatnonzero(~np.isfinite(squares) | (squares == 0))[:1]:
            problem = "is all zeros" if squares[row] == 0 else "holds NaN or infinity"
            raise InputError(
                f"{self.place}, row {first_row + row} (counting from 0) {problem}. "
                "Embed it again, or remove the row."
            )
        return np.sqrt(squares)

    def refuse_pixels(self) -> None:
        """Pixels need their own advice: flattened into rows, they would train a useless model."""
        with self._reading() as (shape, _, dtype, _):
            if len(shape) > 3 or (len(shape) == 3 and (dtype.kind in "iu" or shape[1] == shape[2])):
                raise InputError(f"{self.place} holds pixels, of shape {shape}. {SAVE_AS_IMAGES}")

    def check_matrix(self) -> None:
        has_shape = f"{self.place} has the shape {self.shape}"
        if len(self.shape) != 2 or self.shape[1] == 0:
            raise InputError(f"{has_shape}. Save a matrix with one embedding in each row.")
        rows, width = limits.MAX_EMBEDDING_ROWS, limits.MAX_EMBEDDING_WIDTH
        if self.shape[0] > rows or self.shape[1] > width:
            raise InputError(f"{has_shape}, and the limit is {rows:,} rows of width {width:,}.")

    @contextmanager
    def _reading(self) -> Iterator[tuple[tuple[int, ...], Any, np.dtype[Any], IO[bytes]]]:
        """The shape, order and type, and a stream at the first value."""
        try:
            with self.open() as stream:
                first_version = npy.read_magic(stream) == (1, 0)
                read = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
                shape, by_columns, dtype = read(stream)
                if dtype.hasobject:
                    raise InputError(
                        f"{self.place} holds Python objects, which only pickle could read. Save "
                        "names with dtype=str, and embeddings as floats in rows of one width."
                    )
                if math.prod(shape) * dtype.itemsize > self.size:
                    raise EOFError(f"too short for the shape {shape}")
                yield shape, "F" if by_columns else "C", dtype, stream
        except InputError:
            raise
        except (zipfile.BadZipFile, zlib.error, EOFError, TokenError, SyntaxError, ValueError) as e:
            problem = f"{self.place} is truncated or not a NumPy array ({e})"
            raise InputError(f"{problem}. Copy or save it again.") from None


@contextmanager
def npz_arrays(file: Location) -> Iterator[dict[str, StoredArray]]:
    if not file.is_file():
        raise InputError(f"{file} does not exist. Check the path.")
    try:
        with file.open() as stream, zipfile.ZipFile(stream) as archive:
            keys = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
            yield {
                key: StoredArray(f"{file}: {key}", info.file_size, partial(archive.open, info))
                for key, info in keys.items()
            }
    except zipfile.BadZipFile:
        raise InputError(f"{file} is truncated or not an .npz file. Save it again.") from None


def is_ready(where: Where) -> bool:
    """Whether `where` names embeddings rather than images. No array is read."""
    if not (location := Location.of(where)).is_dir():
        return location.suffix in (".npz", ".npy")
    held = entries(location)
    stems = [file.name[:-4] for file in held if file.suffix == ".npy"]
    if not (stems := [stem for stem in stems if _parse(stem)[1].endswith("_x")]):
        return False
    # Features cached beside split folders or class folders do not hide the images.
    folders = [child.name for child in held if child.is_dir()]
    has_classes = len(folders) > 1 and not any(map(names.split_within, stems))
    return not has_classes and not any(map(names.split_named, folders))


def read_ready(where: Where, encoding: str | None = None) -> ReadyEmbeddings:
    location = Location.of(where)
    if location.suffix == ".npz" and not location.is_dir():
        with npz_arrays(location) as stored:
            if "names" in stored and "embeddings" in stored:
                raise InputError(f"{location} holds concepts, not images. Give it as --concepts.")
            return _read(location, _choose(location, stored, None)[1], ())
    if not location.exists():
        raise InputError(f"{location} does not exist. Check the path.")
    folder, prefix = location, None
    if not location.is_dir():
        folder, (prefix, key) = location.parent, _parse(location.name[:-4])
        if not key:
            return _read(location, {"train_x": _npy(location)}, ())
    stored = {file.name[:-4]: _npy(file) for file in entries(folder) if file.suffix == ".npy"}
    prefix, chosen = _choose(location, stored, prefix)
    ready = _read(location, chosen, read_class_names([folder], encoding, f"{prefix}_"))
    if ready.encoder is None and (file := find([folder], "encoder.txt")):
        return replace(ready, encoder=read_text(file, max_bytes=4096).strip() or None)
    return ready


def read_encoder(stored: Mapping[str, StoredArray]) -> str | None:
    """The encoder that a file of embeddings names, if any."""
    return "".join(stored["encoder"].strings()).strip() or None if "encoder" in stored else None


def _npy(file: Location) -> StoredArray:
    return StoredArray(str(file), file.size(), file.open)


def _parse(name: str) -> tuple[str, str]:
    """The data set and key in an array's name, or "": cub_test_labels gives ("cub", "test_y")."""
    words = names.words_of(name)
    if extra := _EXTRAS.fullmatch("_".join(words)):
        return extra[1] or "", extra[2].replace("class_names", "classes")
    splits = [names.SPLIT_WORDS[word] for word in words if word in names.SPLIT_WORDS]
    roles = {_ROLES[word] for word in words if word in _ROLES}
    rest = [word for word in words if word not in names.SPLIT_WORDS and word not in _ROLES]
    if len(splits) > 1 or len(roles) != 1 or (not splits and set(rest) - {"image", "img", "clip"}):
        return "", ""
    return "_".join(rest) if splits else "", f"{splits[0] if splits else 'train'}_{roles.pop()}"


def _choose(
    location: Location, stored: Mapping[str, StoredArray], prefix: str | None
) -> tuple[str, dict[str, StoredArray]]:
    """The name and the arrays of one data set, from a file or folder that may hold several."""
    parsed = [(*_parse(name), array) for name, array in stored.items()]
    if not (prefixes := sorted({owner for owner, key, _ in parsed if key.endswith("_x")})):
        if stored:
            max(stored.values(), key=lambda array: array.size).refuse_pixels()
        raise InputError(
            f"{location} has no train_x: it holds {some(stored, 10) or 'nothing'}. Save the "
            "embeddings as train_x and the labels as train_y, and likewise for val and test."
        )
    if prefix is None and len(prefixes) > 1:
        raise InputError(
            f"{location} holds the embeddings of several data sets: {some(prefixes)}. "
            "Give one .npy file of the set that you mean, or save each set separately."
        )
    prefix = prefixes[0] if prefix is None else prefix
    own: dict[str, StoredArray] = {}
    for owner, key, array in parsed:
        if key and owner == prefix and own.setdefault(key, array) is not array:
            raise InputError(f"{own[key].place} and {array.place} are both {key}. Remove one.")
    # clip_train_features.npy goes with train_labels.npy.
    shared = {key: array for owner, key, array in parsed[::-1] if not owner and key[-2:] != "_x"}
    return prefix, shared | own


def _read(
    location: Location, stored: Mapping[str, StoredArray], known: tuple[str, ...]
) -> ReadyEmbeddings:
    if "classes" in stored:
        names.check_class_count(max(stored["classes"].shape, default=1), location)
        known = names.distinct_classes(stored["classes"].strings())
    # Every shape and label is checked before any embedding is read.
    matrices, columns = {}, []
    for split in names.SPLITS:
        x, y = stored.get(f"{split}_x"), stored.get(f"{split}_y")
        if y and not x:
            raise InputError(f"{y.place} has no embeddings. Save them as {split}_x, or remove it.")
        if x and x.shape[:1] != (0,):
            x.refuse_pixels()
            x.check_matrix()
            matrices[split] = x
            columns += _label_names(y, x.shape[0], known).chunks
    if not matrices:
        raise InputError(f"{location} holds no rows. Save one embedding for each image.")
    first, *others = matrices.values()
    for other in (other for other in others if other.shape[1] != first.shape[1]):
        raise InputError(
            f"{other.place} has rows of width {other.shape[1]}, but those of {first.place} have "
            f"width {first.shape[1]}. Embed every split with one encoder."
        )
    classes, labels = names.encode_labels(pa.chunked_array(columns), location, known=known)
    if (vectors := stored.get("class_embeddings")) and vectors.shape != (
        len(classes),
        first.shape[1],
    ):
        raise InputError(
            f"{vectors.place} has the shape {vectors.shape}. Save one row of width "
            f"{first.shape[1]} for each of the {len(classes):,} classes."
        )
    splits, numbers, start = {}, np.asarray(labels).astype(np.int64), 0
    for split, x in matrices.items():
        positions = np.arange(start, start := start + x.shape[0])
        splits[split] = Rows(x.unit_rows(np.float16), numbers[positions], positions)
    class_vectors = vectors.unit_rows(np.float32) if vectors else None
    return ReadyEmbeddings(classes, splits, read_encoder(stored), class_vectors)


def _label_names(array: StoredArray | None, count: int, known: tuple[str, ...]) -> pa.ChunkedArray:
    if array is None:
        return pa.chunked_array([pa.nulls(count, pa.string())])
    if array.shape not in ((count,), (count, 1)):
        raise InputError(
            f"{array.place} has the shape {array.shape}, beside {count:,} embeddings. "
            "Save one label for each embedding, as a class's number or name."
        )
    if (labels := array.read().ravel()).dtype.kind not in "biuf":
        return pa.chunked_array([array.strings()], pa.string())
    labels = labels.astype(np.float64)  # The paper's authors save their labels as floats.
    is_valid = (labels >= -1) & (labels < 2**53) & (labels == labels.round())
    for row in np.flatnonzero(~is_valid)[:1]:
        raise InputError(
            f"{array.place}, row {row}: the label is {labels[row]:g}. "
            "Use whole numbers from 0, or -1 for an image without a label."
        )
    return names.name_labels(labels, known, array.place)


def _floats(stream: Any, dtype: np.dtype[Any], count: int) -> NDArray[np.float64]:
    return np.frombuffer(stream.read(count * dtype.itemsize), dtype, count).astype(np.float64)
