"""What runs in Ray's workers. Only the actors load PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import ray

from ccr_ray.data.images import ImageReader
from ccr_ray.embedding.encoders.precision import Precision
from ccr_ray.embedding.encoders.preprocessing import Preprocessing
from ccr_ray.embedding.steps import Decoded, Embedded, decode, encode

if TYPE_CHECKING:
    import torch


def _take_device(cpus: int) -> torch.device:
    """The GPU that Ray gave this worker, or else as many cores as are its share."""
    import torch

    from ccr_ray.method.devices import best_device

    device = best_device() if ray.get_gpu_ids() else torch.device("cpu")
    if not cpus:  # It was placed by its GPU, which PyTorch may be unable to use.
        here = ray.get_runtime_context().get_node_id()
        has = next(node["Resources"] for node in ray.nodes() if node["NodeID"] == here)
        cpus = max(1, int(has.get("CPU", 1) // has.get("GPU", 1)))
    torch.set_num_threads(cpus)
    return device


def precision_here(tower: list[ray.ObjectRef[Any]], cpus: int) -> str:
    """What `auto` means on a worker, whose hardware may differ from the driver's."""
    return Precision().on(ray.get(tower[0]), _take_device(cpus))


class Encode:
    """Takes the driver's weights from Ray's object store, so it needs no disk and no hub."""

    def __init__(
        self,
        tower: list[ray.ObjectRef[Any]],
        cpus: int,
        precision: Precision,
        regions: bool,
        decoder: Callable[[Any], Decoded] | None,  # None if its batches are decoded already
    ) -> None:
        device = _take_device(cpus)
        self._on_gpu, self._regions, self._decoder = device.type == "cuda", regions, decoder
        self._tower = precision.apply(ray.get(tower[0]), device)

    def __call__(self, batch: Any) -> Embedded:
        decoded = self._decoder(batch) if self._decoder else batch
        embedded = encode(decoded, self._tower, self._regions)
        embedded["on_gpu"] = np.full(len(embedded["position"]), self._on_gpu)
        return embedded


def decodes(rows: pa.Table, reader: ImageReader, preprocessing: Preprocessing) -> None:
    """Return if the worker survives these images."""
    decode(rows, reader, preprocessing)
