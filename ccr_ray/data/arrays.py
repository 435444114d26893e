"""NumPy's .npy and .npz files, read in chunks and never through pickle."""

from __future__ import annotations

import math
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from ccr_ray.core.errors import InputError
from ccr_ray.data.limits import (
    MAX_EMBEDDING_ROWS,
    MAX_EMBEDDING_WIDTH,
    MAX_TABLE_BYTES,
    MB,
    too_large,
)
from ccr_ray.io.storage import Location

SAVE_AS_IMAGES = (
    "Save each image as a PNG file in a folder for its class, or pass the pixels to "
    "`ccr_ray.ConceptClassifier` in Python."
)

_CHUNK_VALUES = 1 * MB
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, TokenError, SyntaxError, ValueError)


@dataclass(frozen=True)
class StoredArray:
    """An array of which nothing has been read yet."""

    place: str  # The file, and the key within it, for messages.
    size: int  # bytes, with the header
    open: Callable[[], IO[bytes]]


@dataclass(frozen=True)
class _Header:
    shape: tuple[int, ...]
    by_columns: bool
    dtype: np.dtype[Any]


def npy_array(file: Location) -> StoredArray:
    return StoredArray(str(file), file.size(), file.open)


@contextmanager
def npz_arrays(file: Location) -> Iterator[dict[str, StoredArray]]:
    if not file.is_file():
        raise InputError(f"{file} does not exist. Check the path.")
    with ExitStack() as closing:
        try:
            archive = closing.enter_context(zipfile.ZipFile(closing.enter_context(file.open())))
        except zipfile.BadZipFile:
            raise InputError(
                f"{file} is not a whole .npz file. Copy it again, or write it with numpy.savez."
            ) from None
        keys = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
        yield {
            key: StoredArray(f"{file}: {key}", info.file_size, partial(archive.open, info))
            for key, info in keys.items()
        }


def shape_of(array: StoredArray) -> tuple[int, ...]:
    with _reading(array) as (header, _):
        return header.shape


def refuse_pixels(array: StoredArray) -> None:
    """Flattened, as the advice for embeddings would have it, images train a useless model."""
    with _reading(array) as (header, _):
        shape, whole = header.shape, header.dtype.kind in "iu"
    if len(shape) > 3 or (len(shape) == 3 and (whole or shape[1] == shape[2])):
        raise InputError(
            f"{array.place} has the shape {shape}, so it holds pixels and not embeddings. "
            + SAVE_AS_IMAGES
        )


def read_array(array: StoredArray) -> NDArray[Any]:
    """A small array whole, such as labels or names."""
    if array.size > MAX_TABLE_BYTES:
        raise InputError(f"{array.place} has {too_large(array.size, MAX_TABLE_BYTES)}. Shorten it.")
    with _reading(array) as (header, stream):
        values = _read(stream, header.dtype, math.prod(header.shape))
        return values.reshape(header.shape, order="F" if header.by_columns else "C")


def read_strings(array: StoredArray) -> list[str]:
    values = read_array(array)
    if values.size != max(values.shape, default=1):
        raise InputError(f"{array.place} has the shape {values.shape}. Save one list of names.")
    items = values.ravel().tolist()
    return [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in items]


def read_unit_rows(array: StoredArray, dtype: type[np.floating[Any]]) -> NDArray[Any]:
    """A matrix with each row scaled to length 1. Beside the result it holds one chunk."""
    with _reading(array) as (header, stream):
        check_matrix_shape(array, header.shape)
        if header.dtype.kind not in "fiu":
            raise InputError(f"{array.place} holds {header.dtype}. Save embeddings as floats.")
        count, width = header.shape
        rows = np.empty((count, width), dtype)
        if header.by_columns:
            _fill_by_columns(rows, array, header)
            return rows
        step = max(1, _CHUNK_VALUES // width)
        for start in range(0, count, step):
            size = min(step, count - start) * width
            chunk = _read(stream, header.dtype, size).reshape(-1, width).astype(np.float64)
            lengths = _lengths(np.einsum("ij,ij->i", chunk, chunk), array, start)
            chunk /= lengths[:, None]
            rows[start : start + step] = chunk
    return rows


def _fill_by_columns(rows: NDArray[Any], array: StoredArray, header: _Header) -> None:
    """Data frames save column after column, so the lengths take a pass of their own."""
    count, width = header.shape
    squares = np.zeros(count)
    with _reading(array) as (_, stream), np.errstate(over="ignore"):
        for _column in range(width):
            squares += _read(stream, header.dtype, count).astype(np.float64) ** 2
    lengths = _lengths(squares, array, 0)
    with _reading(array) as (_, stream):
        for column in range(width):
            rows[:, column] = _read(stream, header.dtype, count) / lengths


def _lengths(squares: NDArray[np.float64], array: StoredArray, first: int) -> NDArray[np.float64]:
    bad = np.flatnonzero(~np.isfinite(squares) | (squares == 0))
    if len(bad):
        problem = "is all zeros" if squares[bad[0]] == 0 else "holds NaN or infinity"
        raise InputError(
            f"{array.place}, row {first + bad[0]} (counting from 0) {problem}. "
            "Embed it again, or remove the row."
        )
    return np.sqrt(squares)


def check_matrix_shape(array: StoredArray, shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or shape[1] == 0:
        raise InputError(
            f"{array.place} has the shape {shape}. Save a matrix with one embedding a row."
        )
    if shape[0] > MAX_EMBEDDING_ROWS or shape[1] > MAX_EMBEDDING_WIDTH:
        raise InputError(
            f"{array.place} has the shape {shape}, and the limit is "
            f"{MAX_EMBEDDING_ROWS:,} rows of width {MAX_EMBEDDING_WIDTH:,}. "
            "Check that each row is one embedding."
        )


@contextmanager
def _reading(array: StoredArray) -> Iterator[tuple[_Header, IO[bytes]]]:
    try:
        with array.open() as stream:
            first_version = npy.read_magic(stream) == (1, 0)
            read = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
            header = _Header(*read(stream))
            if header.dtype.hasobject:
                raise InputError(
                    f"{array.place} holds Python objects, which only pickle could read. Save names "
                    "with dtype=str, and embeddings as floats in rows of one width."
                )
            if math.prod(header.shape) * header.dtype.itemsize > array.size:
                raise EOFError(f"too short for the shape {header.shape}")
            yield header, stream
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(
            f"{array.place} is truncated or not a NumPy array ({error}). Copy or save it again."
        ) from None


def _read(stream: IO[bytes], dtype: np.dtype[Any], count: int) -> NDArray[Any]:
    return np.frombuffer(stream.read(count * dtype.itemsize), dtype, count)
