"""The two steps that every image takes, in a Ray worker or in this process."""

from __future__ import annotations

import time
from collections.abc import Generator
from contextlib import suppress
from typing import TYPE_CHECKING, NotRequired, TypeAlias, TypedDict

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from ccr_ray.core.regions import is_strip
from ccr_ray.data.decoding import decode_image
from ccr_ray.data.images import ImageReader, RejectedImage
from ccr_ray.data.manifest import Manifest
from ccr_ray.embedding.encoders.precision import Precision, warn_of_idle_gpu
from ccr_ray.embedding.encoders.preprocessing import Preprocessing
from ccr_ray.embedding.shards import DIGEST_BYTES, digest_of

if TYPE_CHECKING:
    from ccr_ray.embedding.encoders.encoder import Encoder
    from ccr_ray.embedding.encoders.image_tower import ImageTower

KILLER = "decoding it keeps killing the worker"
_SAMPLE, _ROWS_AT_ONCE = 64, 4_096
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


def content_digests(manifest: Manifest, positions: Positions) -> NDArray[np.uint8]:
    """Of the images' stored bytes. Zeros for one that cannot be read."""
    reader = ImageReader(manifest.root)
    digests = np.zeros((len(positions), DIGEST_BYTES), np.uint8)
    for start in range(0, len(positions), _ROWS_AT_ONCE):
        rows = rows_to_embed(manifest, positions[start : start + _ROWS_AT_ONCE]).to_pylist()
        for at, read in enumerate(reader.ahead(rows), start):
            with suppress(RejectedImage):
                digests[at] = np.frombuffer(digest_of(read()), np.uint8)
    return digests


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
            batch["digest"][at] = np.frombuffer(digest_of(stored), np.uint8)
            batch["pixels"][at] = preprocessing.pixels(_image(stored))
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


def has_strips(manifest: Manifest) -> bool:
    """Whether a sample of the images holds one that is long and narrow."""
    reader = ImageReader(manifest.root)
    for at in spread(np.arange(len(manifest))):
        with suppress(RejectedImage):
            if is_strip(_image(reader.stored(manifest.row(at))).size):
                return True
    return False


def spread(positions: Positions) -> Positions:
    """An even sample, for checks that cannot afford to read every image."""
    return positions[:: max(1, len(positions) // _SAMPLE)]


def embed_here(
    manifest: Manifest,
    positions: Positions,
    encoder: Encoder,
    precision: Precision | None = None,
    regions: bool = False,
) -> EmbeddedBatches:
    """Without Ray."""
    import torch

    from ccr_ray.method.devices import best_device

    reader, device = ImageReader(manifest.root), best_device()
    tower = (precision or Precision()).apply(encoder.image_tower, device)
    if tower.precision == "int8" and device.type == "cuda":
        warn_of_idle_gpu()
    size = _SLOW_BATCH if tower.is_large and device.type == "cpu" else _BATCH
    size = max(size, 4 * torch.get_num_threads())
    order = rows_to_embed(manifest, positions)
    for at in range(0, len(order), size):
        yield encode(decode(order.slice(at, size), reader, encoder.preprocessing), tower, regions)


def _image(stored: bytes | NDArray[np.uint8]) -> Image.Image:
    return decode_image(stored) if isinstance(stored, bytes) else Image.fromarray(stored)
