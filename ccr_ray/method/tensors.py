"""Arrays as tensors, a chunk at a time."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

_CHUNK = 2048  # images scored at once, so that memory does not grow with a split
REGION_CHUNK = 64  # the same where each image has regions


def chunks(count: int, size: int = _CHUNK) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def as_tensor(values: ArrayLike | Tensor | NDArray[Any]) -> Tensor:
    """`values` without a copy. The result may be read-only shared memory: never write to it."""
    if isinstance(values, Tensor):
        return values.detach()
    array = np.asarray(values)
    if any(stride < 0 for stride in array.strides):
        array = array.copy()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)
