"""Recognising a model's training images, wherever they lie and whatever they are called.

A model keeps a sketch of each: a few random projections of its embedding. That is enough to know
the embedding again, and far too little to rebuild it.
"""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ccr_ray.method.tensors import as_tensor, chunks

_PROJECTIONS = 6
# How far a projection can move when its image is embedded again, in full and in lower precision.
# Those of two different images are typically 0.2 to 0.8 apart.
_EXACT, _ROUNDED = 0.003, 0.03


def sketches(x: NDArray[np.float16]) -> Tensor:
    """Images x projections. `RandomState` gives the same directions in every NumPy version."""
    directions = as_tensor(np.random.RandomState(0).randn(x.shape[1], _PROJECTIONS)).float()
    return torch.cat([as_tensor(x[part]).float() @ directions for part in chunks(len(x))]).half()


def are_among(x: NDArray[np.float16], known: Tensor, precision: str | None) -> NDArray[np.bool_]:
    """Which of the embeddings `x` have a sketch in `known`. Both are in this `precision`."""
    from scipy.spatial import KDTree  # It imports slowly.

    limit = _EXACT if precision in (None, "float32") else _ROUNDED
    tree = KDTree(known.cpu().numpy())
    distances, _ = tree.query(sketches(x).numpy(), p=np.inf, distance_upper_bound=limit)
    return np.asarray(np.isfinite(distances))


def are_in_order(x: NDArray[np.float16], known: Tensor) -> bool:
    """Whether `x` are the images of `known`, row for row, even if another CPU rounded them."""
    if len(x) != len(known):
        return False
    ours, theirs = sketches(x).float(), known.cpu().float()
    own, next_image = ((ours - theirs.roll(by, 0)).norm(dim=1).median() for by in (0, 1))
    return bool(own < next_image / 2)
