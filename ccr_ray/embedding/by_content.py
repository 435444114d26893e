"""Caches the embeddings of images outside a data set, in a store's shards keyed by content.

Folds and parallel jobs share the cache. A changed file is embedded again, and a moved one is not.
"""

from __future__ import annotations

import itertools
import logging
import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from PIL.Image import Image

from ccr_ray.core.errors import InputError
from ccr_ray.core.home import ccr_home
from ccr_ray.core.problem import EncoderId
from ccr_ray.core.progress import progress
from ccr_ray.embedding.encoders.region_codec import RegionCodec
from ccr_ray.embedding.shards import (
    KEY,
    DamagedShard,
    KeyIndex,
    Keys,
    Shard,
    digest_of,
    list_shards,
    write_shard,
)
from ccr_ray.io.storage import Location

if TYPE_CHECKING:
    from ccr_ray.embedding.encoders.encoder import Encoder

log = logging.getLogger(__name__)

MOST_BYTES = 4 * 2**30  # for one encoder and precision, past which the oldest shards go
_SMALL_SHARD = 2 * 2**20  # bytes. New rows are added to a smaller shard, to keep files few.
_PARTS = 16  # Each has its own lock, so this many processes can embed at once.
_BATCH, _BATCH_PIXELS = 32, 50_000_000  # the most that is held decoded


class Contents(Protocol):
    def __len__(self) -> int: ...

    def content(self, position: int) -> bytes | Image: ...

    def decoded(self, position: int, content: bytes | Image) -> Image: ...


def embed_by_content(
    images: Contents,
    identity: EncoderId,
    encoder: Callable[[], Encoder],
    pooled: NDArray[np.float16],
    regions: NDArray[np.float16] | None = None,
) -> None:
    """Fill `pooled` and `regions` with a row an image. `encoder` is called only to embed some."""
    keys = np.array([_key(images.content(at)) for at in range(len(images))], KEY)
    _, first, copy_of = np.unique(keys, return_index=True, return_inverse=True)
    part_of = keys.view(np.uint8)[:: KEY.itemsize] % _PARTS
    work = _Work(images, identity, encoder, keys, pooled, regions)
    name = f"{identity.fingerprint}-{work.precision}{'' if identity.whole_strips else '-cropped'}"
    waiting = deque(np.unique(part_of).tolist())
    with progress("Embedding", len(first), unit="images") as advance:
        while waiting:
            part = waiting.popleft()
            folder = ccr_home() / "embeddings" / name / str(part)
            with ExitStack() as stack:
                try:
                    folder.mkdir(parents=True, exist_ok=True)
                    stack.enter_context(FileLock(folder / ".lock", timeout=0.1))
                except Timeout:  # Another process is probably embedding the same images.
                    waiting.append(part)
                    continue
                except OSError as error:
                    work.stop_saving(error)
                work.fill(Location.of(folder), rows := first[part_of[first] == part])
            advance(len(rows))
    for at in np.flatnonzero(first[copy_of] != np.arange(len(keys))):
        for values in (pooled,) if regions is None else (pooled, regions):
            values[at] = values[first[copy_of[at]]]


@dataclass
class _Work:
    images: Contents
    identity: EncoderId
    encoder: Callable[[], Encoder]
    keys: Keys
    pooled: NDArray[np.float16]
    regions: NDArray[np.float16] | None
    saving: bool = True

    def __post_init__(self) -> None:
        self.precision = self.identity.precision or "float32"
        self.codec = None if self.regions is None else RegionCodec(*self.regions.shape[1:])

    def stop_saving(self, error: Exception) -> None:
        if self.saving:
            log.warning("The embeddings cannot be cached, so they are computed again: %s", error)
        self.saving = False

    def fill(self, store: Location, positions: NDArray[np.int64]) -> None:
        index, missing = KeyIndex(self.keys[positions]), np.ones(len(positions), bool)
        for shard in list_shards(store):
            if self.codec and not shard.has_regions:
                continue
            try:
                known, at = index.match(shard.read("keys")[0])
                if len(at):
                    self._put(positions[at], *self._read(shard, np.flatnonzero(known)))
                    missing[at] = False
            except DamagedShard:
                shard.remove()
        left = iter(positions[missing].tolist())
        while batch := self._decoded(left):
            rows, keys, images = zip(*batch, strict=True)
            vectors, records = self.encoder().as_stored(images, regions=bool(self.codec))
            self._put(np.array(rows), vectors, records)
            try:
                if self.saving:
                    self._save(store, np.array(keys, KEY), vectors, records)
            except (OSError, InputError, DamagedShard) as error:
                self.stop_saving(error)

    def _read(
        self, shard: Shard, rows: NDArray[np.int64]
    ) -> tuple[NDArray[np.float16], NDArray[np.uint8]]:
        none = np.empty((len(rows), 0), np.uint8)
        records = shard.records(rows, self.codec.size) if self.codec else none
        return shard.read("vectors")[0][rows], records

    def _put(
        self, rows: NDArray[np.int64], vectors: NDArray[np.float16], records: NDArray[np.uint8]
    ) -> None:
        self.pooled[rows] = vectors
        if self.codec and self.regions is not None:
            self.regions[rows] = self.codec.unpack(records)

    def _decoded(self, left: Iterator[int]) -> list[tuple[int, bytes, Image]]:
        batch, pixels = [], 0
        for position in itertools.islice(left, _BATCH):
            # Its key is taken again, as the file may have changed since the first reading.
            content = self.images.content(position)
            batch.append((position, _key(content), image := self.images.decoded(position, content)))
            if (pixels := pixels + image.width * image.height) > _BATCH_PIXELS:
                break
        return batch

    def _save(
        self, store: Location, keys: Keys, vectors: NDArray[np.float16], records: NDArray[np.uint8]
    ) -> None:
        alike = (shard for shard in list_shards(store) if shard.has_regions == bool(self.codec))
        if small := next((shard for shard in alike if _bytes(shard) < _SMALL_SHARD), None):
            (held,) = small.read("keys")
            old_vectors, old_records = self._read(small, np.arange(len(held)))
            keys, vectors = np.concatenate([held, keys]), np.concatenate([old_vectors, vectors])
            records = np.concatenate([old_records, records])
        write_shard(
            store,
            str(self.identity.fingerprint),
            self.precision,
            keys=keys,
            digests=keys.view(np.uint8).reshape(len(keys), -1),
            vectors=vectors,
            records=records if self.codec else None,
        )
        if small:
            small.remove()
        total = 0
        for shard in sorted(list_shards(store), key=lambda s: -os.path.getmtime(s.file.path)):
            if (total := total + _bytes(shard)) > MOST_BYTES // _PARTS:
                shard.remove()


def _bytes(shard: Shard) -> int:
    return shard.file.size() + (shard.regions_file.size() if shard.has_regions else 0)


def _key(content: bytes | Image) -> bytes:
    if isinstance(content, bytes):
        return digest_of(content)
    return digest_of(f"{content.size}".encode() + content.tobytes())
