"""What runs in Ray's workers. Only the actors load PyTorch."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import ray

from ccr_ray.data.images import ImageReader
from ccr_ray.embedding.encoders.preprocessing import Preprocessing
from ccr_ray.embedding.steps import Decoded, Embedded, decode, encode


class Encode:
    """Takes the driver's own weights from the object store, so it needs no disk and no hub."""

    def __init__(self, tower: list[ray.ObjectRef[Any]], threads: int) -> None:
        import torch

        torch.set_num_threads(threads)
        # A GPU may be only a number that the cluster was started with.
        self._on_gpu = bool(ray.get_gpu_ids()) and torch.cuda.is_available()
        self._tower = ray.get(tower[0]).to("cuda" if self._on_gpu else "cpu")

    def __call__(self, batch: Decoded) -> Embedded:
        embedded = encode(batch, self._tower)
        embedded["on_gpu"] = np.full(len(embedded["position"]), self._on_gpu)
        return embedded


class DecodeAndEncode:
    def __init__(
        self,
        tower: list[ray.ObjectRef[Any]],
        threads: int,
        *,
        reader: ImageReader,
        preprocessing: Preprocessing,
    ) -> None:
        self._encode = Encode(tower, threads)
        self._reader, self._preprocessing = reader, preprocessing

    def __call__(self, rows: pa.Table) -> Embedded:
        return self._encode(decode(rows, self._reader, self._preprocessing))


def decodes(rows: pa.Table, reader: ImageReader, preprocessing: Preprocessing) -> None:
    """Return if the worker survives these images."""
    decode(rows, reader, preprocessing)
