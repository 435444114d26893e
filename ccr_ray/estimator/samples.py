"""Whatever X a user passes, as either pictures or unit embeddings."""

from __future__ import annotations

import math
import tempfile
from dataclasses import dataclass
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
from ccr_ray.estimator.pictures import CHANNELS, PATH, Pictures

_MOST_IN_MEMORY = 256 * MB
_CHUNK_VALUES = 1 * MB


@dataclass(frozen=True)
class Samples:
    """One of `pictures` and `embeddings` is given."""

    pictures: Pictures | None
    embeddings: Any  # images x dim or images x regions x dim, not yet checked
    index: pd.Index | None  # of a data frame or a series

    def names(self) -> list[str] | None:
        """What the rows are called in every fold: their files, or else their index."""
        if self.pictures:
            files = [file for at in range(len(self.pictures)) if (file := self.pictures.file(at))]
            if len(files) == len(self.pictures):
                return files
        return None if self.index is None else list(map(str, self.index))


def samples_of(X: Any) -> Samples:
    if isinstance(X, PATH | bytes | Image):
        raise InputError(
            "X holds a row for each picture, so put a single one in a list: [picture]. For a "
            "folder, give its files, or pass it to `ccr_ray.train` or `ccr_ray.predict`."
        )
    if scipy.sparse.issparse(X):
        return Samples(None, X, None)
    index = X.index if isinstance(X, pd.DataFrame | pd.Series) else None
    if isinstance(X, torch.Tensor):
        X = X.detach().cpu()
        X = (X.float() if X.dtype == torch.bfloat16 else X).numpy()
    elif not hasattr(X, "shape"):
        X = np.asarray(X) if hasattr(X, "__array__") else list(X)
    if len(getattr(X, "shape", ())) == 2:
        first = np.asarray(X[:1]).ravel()
        if not any(isinstance(cell, PATH | bytes | Image) or np.ndim(cell) for cell in first):
            return Samples(None, X, index)
        if X.shape[1] != 1:
            raise InputError(
                f"X has {X.shape[1]} columns, and not all hold numbers. Give only the column of "
                "pictures, or only the columns of the embeddings."
            )
        X = np.asarray(X)[:, 0]
    items: Any = X if isinstance(X, list | np.ndarray) else list(X)
    if len(items) and _are_pictures(items):
        if getattr(items, "ndim", 0) == 3 and items.shape[2] in CHANNELS:
            raise InputError(
                f"X has the shape {items.shape} of a single picture. Put it in a list: [picture]."
            )
        return Samples(Pictures(items), None, index)
    return Samples(None, list(items) if getattr(items, "dtype", None) == "O" else items, index)


def _are_pictures(items: Any) -> bool:
    """Regions x dim and a grey picture have one shape, but only the first is signed or unit."""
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
    unit = large_array(embeddings.shape)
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
        return rows_of(unit)
    count, side = unit.shape[1], math.isqrt(unit.shape[1])
    grid = grid or (Grid(side, side) if side**2 == count else Grid(1, count))
    if len(grid) != count:
        raise InputError(
            f"X was read as embeddings with {count} regions an image, and the encoder gives "
            f"{len(grid)}. If it holds grey pictures, give their pixels before any normalising."
        )
    means = unit.mean(axis=1, dtype=np.float32)
    means /= np.linalg.norm(means, axis=1, keepdims=True).clip(1e-12)
    return rows_of(means.astype(np.float16), unit, grid)


def embed_pictures(pictures: Pictures, encoder: Encoder, *, regions: bool) -> Rows:
    grid, pooled = encoder.grid if regions else None, large_array((len(pictures), encoder.dim))
    values = large_array((len(pictures), len(grid), encoder.dim)) if grid else None
    embed_by_content(pictures, encoder.id, lambda: encoder, pooled, values)
    return rows_of(pooled, values, grid)


def rows_of(
    pooled: NDArray[np.float16],
    regions: NDArray[np.float16] | None = None,
    grid: Grid | None = None,
) -> Rows:
    positions = np.arange(len(pooled))
    held = RegionsInMemory(grid, positions, regions) if grid and regions is not None else None
    return Rows(pooled, np.full(len(pooled), UNLABELLED), positions, held)


def large_array(shape: tuple[int, ...]) -> NDArray[np.float16]:
    """An empty array. A large one lies in a temporary file, which goes when the array does."""
    if 2 * math.prod(shape) <= _MOST_IN_MEMORY:
        return np.empty(shape, np.float16)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, np.float16, "w+", shape=shape)
