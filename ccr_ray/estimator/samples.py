"""Tells whether X holds images or embeddings, and turns either into embedded rows."""

from __future__ import annotations

import functools
import math
import tempfile
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from numpy.typing import NDArray
from PIL.Image import Image

from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import UNLABELLED, Rows
from ccr_ray.core.regions import Grid, RegionsInMemory
from ccr_ray.data.limits import MB
from ccr_ray.embedding.by_content import embed_by_content
from ccr_ray.embedding.encoders.encoder import Encoder
from ccr_ray.embedding.encoders.precision import AUTO
from ccr_ray.estimator.images import CHANNELS, PATH, GivenImages
from ccr_ray.inputs.pairing import cpu_encoder

_MOST_IN_MEMORY = 256 * MB
_CHUNK_VALUES = 1 * MB


# Folds share the encoder. No estimator holds one, so a pickle stays small.
loaded_encoder = functools.lru_cache(maxsize=2)(cpu_encoder)


@functools.lru_cache(maxsize=2)
def image_encoder(spec: str, precision: str | None, whole_strips: bool = True) -> Encoder:
    """The encoder converted to `precision`. `auto` means float32."""
    name = "float32" if precision in (None, AUTO) else precision
    return loaded_encoder(spec).with_whole_strips(whole_strips).in_precision(name)


def row_names(X: Any, samples: Any) -> list[str] | None:
    """Names that identify the rows in every fold: their files, or else the index of X."""
    if isinstance(samples, GivenImages):
        files = [file for at in range(len(samples)) if (file := samples.file(at))]
        if len(files) == len(samples):
            return files
    return list(map(str, X.index)) if isinstance(X, pd.DataFrame | pd.Series) else None


def samples_of(X: Any) -> Any:
    """`GivenImages`, or else embeddings that are not yet checked."""
    if isinstance(X, PATH | bytes | Image):
        raise InputError(
            "X needs a row for each image, so put a single one in a list: [image]. For a "
            "folder, give its files, or pass it to `ccr_ray.train` or `ccr_ray.predict`."
        )
    if scipy.sparse.issparse(X):
        return X
    if isinstance(X, torch.Tensor):
        X = X.detach().cpu()
        X = (X.float() if X.dtype == torch.bfloat16 else X).numpy()
    elif not hasattr(X, "shape"):
        X = np.asarray(X) if hasattr(X, "__array__") else list(X)
    if len(getattr(X, "shape", ())) == 2:
        first = np.asarray(X[:1]).ravel()
        if not any(isinstance(cell, PATH | bytes | Image) or np.ndim(cell) for cell in first):
            return X
        if X.shape[1] != 1:
            raise InputError(
                f"X has {X.shape[1]} columns, and not all hold numbers. Give only the column of "
                "images, or only the columns of the embeddings."
            )
        X = np.asarray(X)[:, 0]
    items: Any = X if isinstance(X, list | np.ndarray) else list(X)
    if len(items) and _are_images(items):
        if getattr(items, "ndim", 0) == 3 and items.shape[2] in CHANNELS:
            raise InputError(
                f"X has the shape {items.shape} of a single image. Put it in a list: [image]."
            )
        return GivenImages(items)
    return list(items) if getattr(items, "dtype", None) == "O" else items


def _are_images(items: Any) -> bool:
    """Region embeddings have the shape of a grey image, but are signed or have unit rows."""
    if any(isinstance(item, PATH | bytes | Image) for item in items):
        return True
    first = np.asarray(items[0])
    if first.ndim != 2:
        return first.ndim > 2
    if first.dtype.kind != "f":
        return True
    return not ((first < 0).any() or np.allclose(np.linalg.norm(first, axis=1), 1, atol=0.01))


def rows_of_embeddings(embeddings: NDArray[Any], grid: Grid | None) -> Rows:
    """Unit vectors in half precision, as a store has them. `grid` is by default a square."""
    unit = _large_array(embeddings.shape)
    step = 1 + _CHUNK_VALUES // embeddings[0].size
    for at in range(0, len(unit), step):
        chunk = embeddings[at : at + step].astype(np.float64)
        lengths = np.linalg.norm(chunk, axis=-1, keepdims=True)
        if len(zeros := np.argwhere(lengths == 0)):
            raise InputError(
                f"Row {at + zeros[0, 0]} of X has an embedding of all zeros, which has no "
                "direction. Embed it again, or remove the row."
            )
        unit[at : at + step] = chunk / lengths
    if unit.ndim == 2:
        return _rows(unit, None, None)
    count, side = unit.shape[1], math.isqrt(unit.shape[1])
    grid = grid or (Grid(side, side) if side**2 == count else Grid(1, count))
    if len(grid) != count:
        raise InputError(
            f"X was read as embeddings with {count} regions per image, but the encoder gives "
            f"{len(grid)}. If it holds grey images, give their pixels before any normalising."
        )
    means = unit.mean(axis=1, dtype=np.float32)
    means /= np.linalg.norm(means, axis=1, keepdims=True).clip(1e-12)
    return _rows(means.astype(np.float16), unit, grid)


def embed_images(images: GivenImages, encoder: Encoder, *, regions: bool) -> Rows:
    grid, pooled = encoder.grid if regions else None, _large_array((len(images), encoder.dim))
    values = _large_array((len(images), len(grid), encoder.dim)) if grid else None
    embed_by_content(images, encoder.id, lambda: encoder, pooled, values)
    return _rows(pooled, values, grid)


def _rows(pooled: NDArray[Any], regions: NDArray[Any] | None, grid: Grid | None) -> Rows:
    positions = np.arange(len(pooled))
    held = RegionsInMemory(grid, positions, regions) if grid and regions is not None else None
    return Rows(pooled, np.full(len(pooled), UNLABELLED), positions, held)


def _large_array(shape: tuple[int, ...]) -> NDArray[np.float16]:
    """An empty array. A large one is backed by a temporary file."""
    if 2 * math.prod(shape) <= _MOST_IN_MEMORY:
        return np.empty(shape, np.float16)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, np.float16, "w+", shape=shape)
