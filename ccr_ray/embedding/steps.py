"""The two steps that every image takes, in a Ray worker or in this process."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Generator, Mapping
from typing import TYPE_CHECKING, Any, NotRequired, TypeAlias, TypedDict

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from ccr_ray.data.decoding import decode_image
from ccr_ray.data.images import ImageReader, RejectedImage
from ccr_ray.data.manifest import Manifest
from ccr_ray.embedding.encoders.precision import (
    SAMPLE,
    Precision,
    measure,
    report,
    warn_of_idle_gpu,
)
from ccr_ray.embedding.encoders.preprocessing import Preprocessing

if TYPE_CHECKING:
    from ccr_ray.embedding.encoders.encoder import Encoder
    from ccr_ray.embedding.encoders.image_tower import ImageTower

DIGEST_BYTES = 16
KILLER = "decoding it keeps killing the worker"
_BATCH, _SLOW_BATCH = 64, 16  # The second is for a large encoder on a CPU.

Positions: TypeAlias = NDArray[np.int64]


class Decoded(TypedDict):
    """Arrays with one row an image, which is the form that Ray Data passes between steps."""

    position: Positions  # in the manifest
    rejected: NDArray[np.object_]  # the reason, or ""
    digest: NDArray[np.uint8]  # of the image as it is stored
    decoding: NDArray[np.float64]  # seconds
    pixels: NDArray[np.uint8]


class Embedded(TypedDict):
    position: Positions
    rejected: NDArray[np.object_]
    digest: NDArray[np.uint8]
    decoding: NDArray[np.float64]
    encoding: NDArray[np.float64]
    precision: NDArray[np.object_]  # of the computation
    vector: NDArray[np.float16]
    regions: NotRequired[NDArray[np.uint8]]  # records of the tower's codec
    on_gpu: NotRequired[NDArray[np.bool_]]  # from a worker, for the driver


EmbeddedBatches: TypeAlias = Generator[Embedded, None, None]


def rejection(positions: Positions, reason: str, dim: int) -> Embedded:
    count = len(positions)
    return Embedded(
        position=positions,
        rejected=np.full(count, reason, object),
        digest=np.zeros((count, DIGEST_BYTES), np.uint8),
        decoding=np.zeros(count),
        encoding=np.zeros(count),
        precision=np.full(count, "", object),
        vector=np.zeros((count, dim), np.float16),
    )


def rows_to_embed(manifest: Manifest, positions: Positions) -> pa.Table:
    """The rows at `positions`, each knowing its position."""
    rows = manifest.table.drop_columns(["id", "label", "split", "group"])
    return rows.take(positions).append_column("position", pa.array(positions, pa.int64()))


def content_digest(reader: ImageReader, row: Mapping[str, Any]) -> bytes:
    return _digest(reader.stored(row))


def decode(rows: pa.Table, reader: ImageReader, preprocessing: Preprocessing) -> Decoded:
    """Never fails for one image: that image gets a reason, and black pixels."""
    count = len(rows)
    batch = Decoded(
        position=rows["position"].to_numpy(),
        rejected=np.full(count, "", object),
        digest=np.zeros((count, DIGEST_BYTES), np.uint8),
        decoding=np.zeros(count),
        pixels=np.zeros((count, preprocessing.height, preprocessing.width, 3), np.uint8),
    )
    for at, read in enumerate(reader.ahead(rows.to_pylist())):
        began = time.perf_counter()
        try:
            stored = read()
            batch["digest"][at] = np.frombuffer(_digest(stored), np.uint8)
            batch["pixels"][at] = preprocessing.pixels(_picture(stored))
        except RejectedImage as error:
            batch["rejected"][at] = str(error) or "cannot be read"
        batch["decoding"][at] = time.perf_counter() - began
    return batch


def encode(batch: Decoded, tower: ImageTower, regions: bool = False) -> Embedded:
    began, count = time.perf_counter(), len(batch["position"])
    pixels = batch["pixels"]
    vectors, records = tower.encode_regions(pixels) if regions else (tower.encode(pixels), None)
    rejected = batch["rejected"].copy()
    broken = ~(np.linalg.norm(vectors, axis=1) > 0.5)
    rejected[broken & (rejected == "")] = "the encoder gave it a vector of NaN or zeros"
    embedded = Embedded(
        position=batch["position"],
        rejected=rejected,
        digest=batch["digest"],
        decoding=batch["decoding"],
        encoding=np.full(count, (time.perf_counter() - began) / count),
        precision=np.full(count, tower.precision, object),
        vector=vectors.astype(np.float16),
    )
    if records is not None:
        embedded["regions"] = records
    return embedded


def sample_rows(manifest: Manifest, positions: Positions) -> pa.Table:
    """A few rows from all over the data set, on which precisions are compared."""
    return rows_to_embed(manifest, positions[:: max(1, len(positions) // SAMPLE)][:SAMPLE])


def readable_pixels(batch: Decoded) -> NDArray[np.uint8]:
    return np.asarray(batch["pixels"][batch["rejected"] == ""])


def embed_here(
    manifest: Manifest,
    positions: Positions,
    encoder: Encoder,
    precision: Precision | None = None,
    regions: bool = False,
) -> EmbeddedBatches:
    """Without Ray. By default in float32, or float16 on a GPU, with nothing measured."""
    import torch

    from ccr_ray.method.devices import best_device

    reader, device = ImageReader(manifest.root), best_device()
    if precision and precision.needs_measuring(encoder.image_tower, len(positions)):
        sample = decode(sample_rows(manifest, positions), reader, encoder.preprocessing)
        tower, measurements = measure(encoder.image_tower, device, readable_pixels(sample))
        report(measurements)
    else:
        tower = (precision or Precision()).apply(encoder.image_tower, device)
    if tower.precision == "int8" and device.type == "cuda":
        warn_of_idle_gpu()
    size = _SLOW_BATCH if tower.is_large and device.type == "cpu" else _BATCH
    size = max(size, 4 * torch.get_num_threads())
    order = rows_to_embed(manifest, positions)
    for at in range(0, len(order), size):
        yield encode(decode(order.slice(at, size), reader, encoder.preprocessing), tower, regions)


def _digest(stored: bytes | NDArray[np.uint8]) -> bytes:
    content = stored if isinstance(stored, bytes) else stored.tobytes()
    return hashlib.sha256(content).digest()[:DIGEST_BYTES]


def _picture(stored: bytes | NDArray[np.uint8]) -> Image.Image:
    return decode_image(stored) if isinstance(stored, bytes) else Image.fromarray(stored)
