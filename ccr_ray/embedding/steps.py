"""The three timed steps of embedding: decode the images, encode them, and write shards.

The first two run in this process or in Ray's workers. Writing always runs on the driver, so a local
store works even if the workers cannot see its disk.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias, TypedDict

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ccr_ray.data.images import ImageReader, RejectedImage, to_image
from ccr_ray.data.manifest import Manifest
from ccr_ray.embedding.encoders.precision import Precision, warn_of_idle_gpu
from ccr_ray.embedding.encoders.preprocessing import Preprocessing
from ccr_ray.embedding.shards import KEY, Entries, Indices, Keys, as_keys, digest_of, write_shard
from ccr_ray.io.storage import Location

if TYPE_CHECKING:
    from ccr_ray.embedding.encoders.encoder import Encoder
    from ccr_ray.embedding.encoders.image_tower import ImageTower

CRASHES_WORKER = "decoding it keeps killing the worker"  # a reason for rejecting an image
_SAMPLE_SIZE, _ROWS_AT_ONCE = 64, 4_096
_BATCH, _SLOW_BATCH = 64, 16  # The second is for a large encoder on a CPU.
_SHARD_ROWS, _SHARD_ROWS_WITH_REGIONS = 16_384, 4_096
# A crash loses what is not yet written: a tenth of the run so far, within these bounds in seconds.
_SHORTEST_WAIT, _LONGEST_WAIT = 2.0, 60.0


@dataclass(frozen=True)
class Job:
    """Which images to embed, and how."""

    manifest: Manifest
    encoder: Encoder
    precision: Precision = field(default_factory=Precision)
    regions: bool = False


class Batch(TypedDict, total=False):
    """Arrays with one row an image, as Ray Data passes them from step to step."""

    position: Indices  # in the manifest
    rejected: NDArray[np.object_]  # the reason, or ""
    digest: NDArray[np.uint8]  # of the image file's bytes
    decoding: NDArray[np.float64]  # seconds
    pixels: NDArray[np.uint8]  # `encode` replaces them with the columns below.
    encoding: NDArray[np.float64]  # seconds
    precision: NDArray[np.object_]
    vector: NDArray[np.float16]
    regions: NDArray[np.uint8]  # packed by the tower's codec, if they were asked for
    on_gpu: NDArray[np.bool_]  # only from Ray's workers


Batches: TypeAlias = Generator[Batch, None, None]


def rows_at(manifest: Manifest, positions: Indices) -> pa.Table:
    """What `decode` needs of these rows of the manifest."""
    rows = manifest.table.drop_columns(["id", "label", "split", "group"])
    return rows.take(positions).append_column("position", pa.array(positions, pa.int64()))


def sample(positions: Indices) -> Indices:
    """An evenly spaced sample, for checks that cannot afford to read every image."""
    return positions[:: max(1, len(positions) // _SAMPLE_SIZE)]


def read_digests(manifest: Manifest, positions: Indices) -> Keys:
    """The digest of each image's bytes. It is empty for an image that cannot be read."""
    reader, digests = ImageReader(manifest.root), np.zeros(len(positions), KEY)
    for start in range(0, len(positions), _ROWS_AT_ONCE):
        rows = rows_at(manifest, positions[start : start + _ROWS_AT_ONCE]).to_pylist()
        for at, read in enumerate(reader.ahead(rows), start):
            with suppress(RejectedImage):
                digests[at] = digest_of(read())
    return digests


def decode(rows: pa.Table, reader: ImageReader, preprocessing: Preprocessing) -> Batch:
    """An unreadable image does not fail the batch. It gets a reason, and black pixels."""
    count = len(rows)
    batch = Batch(
        position=rows["position"].to_numpy(),
        rejected=np.full(count, "", object),
        digest=np.zeros((count, KEY.itemsize), np.uint8),
        decoding=np.zeros(count),
        pixels=np.zeros((count, preprocessing.height, preprocessing.width, 3), np.uint8),
    )
    for at, read in enumerate(reader.ahead(rows.to_pylist())):
        began = time.perf_counter()
        try:
            stored = read()
            batch["digest"][at] = np.frombuffer(digest_of(stored), np.uint8)
            batch["pixels"][at] = preprocessing.pixels(to_image(stored))
        except RejectedImage as error:
            batch["rejected"][at] = str(error) or "cannot be read"
        batch["decoding"][at] = time.perf_counter() - began
    return batch


def encode(decoded: Batch, tower: ImageTower, regions: bool) -> Batch:
    began, batch, count = time.perf_counter(), decoded.copy(), len(decoded["position"])
    if regions:
        vectors, batch["regions"] = tower.encode_regions(batch.pop("pixels"))
    else:
        vectors = tower.encode(batch.pop("pixels"))
    invalid = ~(np.linalg.norm(vectors, axis=1) > 0.5) & (batch["rejected"] == "")
    batch["rejected"] = np.where(invalid, "its embedding is NaN or zero", batch["rejected"])
    batch["vector"] = vectors.astype(np.float16)
    batch["precision"] = np.full(count, tower.precision, object)
    batch["encoding"] = np.full(count, (time.perf_counter() - began) / count)
    return batch


def embed_here(job: Job, positions: Indices) -> Batches:
    """Embed these rows of the manifest in this process."""
    import torch

    from ccr_ray.method.devices import best_device

    reader, device = ImageReader(job.manifest.root), best_device()
    tower = job.precision.apply(job.encoder.image_tower, device)
    if tower.precision == "int8" and device.type == "cuda":
        warn_of_idle_gpu()
    size = _SLOW_BATCH if tower.is_large and device.type == "cpu" else _BATCH
    size, rows = max(size, 4 * torch.get_num_threads()), rows_at(job.manifest, positions)
    for at in range(0, len(rows), size):
        decoded = decode(rows.slice(at, size), reader, job.encoder.preprocessing)
        yield encode(decoded, tower, job.regions)


@dataclass
class Seconds:
    startup: float = 0.0  # elapsed until work on the first batch began
    streaming: float = 0.0  # elapsed from then until the last shard was written
    decoding: float = 0.0  # with reading and resizing, summed over the workers
    encoding: float = 0.0  # summed over the workers
    writing: float = 0.0


class ShardWriter:
    """Collects batches and writes them as shards. Call `flush` after the last one."""

    def __init__(self, store: Location, encoder: str, keys: Keys) -> None:
        self.seconds = Seconds()
        self._store, self._encoder, self._keys = store, encoder, keys
        self._unsaved: dict[str, list[Entries]] = defaultdict(list)  # by precision
        self._opened = time.perf_counter()

    def add(self, batch: Batch) -> None:
        seconds, elapsed = self.seconds, time.perf_counter() - self._opened
        decoding, encoding = float(batch["decoding"].sum()), float(batch["encoding"].sum())
        if not seconds.encoding:
            seconds.startup = max(0.0, elapsed - decoding - encoding)
        seconds.decoding += decoding
        seconds.encoding += encoding

        keys, good = self._keys[batch["position"]], batch["rejected"] == ""
        records = batch.get("regions", np.empty((len(keys), 0), np.uint8))
        columns = (keys, as_keys(batch["digest"]), batch["vector"], records)
        for precision in set(batch["precision"][good]):
            rows = good & (batch["precision"] == precision)
            self._unsaved[precision].append(Entries._make(column[rows] for column in columns))

        count = sum(len(part.keys) for parts in self._unsaved.values() for part in parts)
        is_full = count >= (_SHARD_ROWS_WITH_REGIONS if records.size else _SHARD_ROWS)
        running = elapsed - seconds.startup
        wait = min(max(running / 10, _SHORTEST_WAIT), _LONGEST_WAIT)
        if is_full or running - seconds.streaming >= wait:
            self.flush()

    def flush(self) -> None:
        began = time.perf_counter()
        while self._unsaved:
            precision, parts = self._unsaved.popitem()
            write_shard(self._store, self._encoder, precision, *parts)
        self.seconds.writing += time.perf_counter() - began
        self.seconds.streaming = time.perf_counter() - self._opened - self.seconds.startup
