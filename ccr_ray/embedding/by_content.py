"""Embeds images that belong to no data set, and keeps them in a store's shards, keyed by content.

Folds and parallel jobs share these shards. A changed file is embedded again; a moved one is not.
"""

from __future__ import annotations

import logging
import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from PIL.Image import Image

from ccr_ray.core.errors import InputError
from ccr_ray.core.home import ccr_home
from ccr_ray.core.problem import EncoderId
from ccr_ray.core.progress import progress
from ccr_ray.embedding import shards
from ccr_ray.embedding.encoders.region_codec import RegionCodec
from ccr_ray.embedding.shards import KEY, DamagedShard, Entries, Indices, Shard, list_shards
from ccr_ray.io.storage import Location

if TYPE_CHECKING:
    from ccr_ray.embedding.encoders.encoder import Encoder

log = logging.getLogger(__name__)

MOST_BYTES = 4 * 2**30  # for one encoder and precision. Past it, the oldest shards are deleted.
_SMALL_SHARD = 2 * 2**20  # bytes. New rows are merged with a smaller shard, to keep files few.
_PARTS = 16  # Each is a folder with its own lock, so this many processes can embed at once.
_BATCH = 32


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
    """Fill `pooled` and `regions` with a row an image. `encoder` is called only for new images."""
    fingerprint, precision = str(identity.fingerprint), identity.precision or "float32"
    name = f"{fingerprint}-{precision}{'' if identity.whole_strips else '-cropped'}"
    codec = None if regions is None else RegionCodec(*regions.shape[1:])
    record_size, failures = codec.size if codec else 0, []
    keys = np.array([_key(images.content(at)) for at in range(len(images))], KEY)
    _, first, copy_of = np.unique(keys, return_index=True, return_inverse=True)
    part_of = keys[first].view(np.uint8)[:: KEY.itemsize] % _PARTS
    done = np.zeros(len(keys), bool)

    def fill(positions: Indices, entries: Entries) -> None:
        pooled[positions], done[positions] = entries.vectors, True
        if codec and regions is not None:
            regions[positions] = codec.unpack(entries.records)
        advance(len(positions))

    with progress("Embedding", len(first), unit="images") as advance:
        for part, store in _locked_in_turn(ccr_home() / "embeddings" / name, part_of):
            wanted, cached = first[part_of == part], list_shards(store, regions=bool(codec))
            for shard, rows, found in shards.locate(cached, keys[wanted]).by_shard():
                try:
                    fill(wanted[found], shard.entries(record_size, rows))
                except DamagedShard:
                    shard.remove()
            missing = wanted[~done[wanted]]
            for batch in (missing[at : at + _BATCH] for at in range(0, len(missing), _BATCH)):
                fill(batch, entries := _embed(images, batch.tolist(), encoder(), bool(codec)))
                try:
                    _save(store, fingerprint, precision, entries)
                except (OSError, InputError) as error:
                    failures.append(error)
    if failures:
        log.warning("The embeddings cannot be cached, and will be recomputed: %s", failures[0])
    for at in np.flatnonzero(~done):  # These are copies of other images.
        for values in (pooled,) if regions is None else (pooled, regions):
            values[at] = values[first[copy_of[at]]]


def _locked_in_turn(root: Path, parts: NDArray[np.uint8]) -> Iterator[tuple[int, Location]]:
    """Yield each part's folder while it is locked. One that another process holds comes later."""
    waiting = deque(np.unique(parts).tolist())
    while waiting:
        folder = root / str(part := waiting.popleft())
        with ExitStack() as stack:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(folder / ".lock", timeout=0.1))
            except Timeout:
                waiting.append(part)
                continue
            except OSError:
                pass  # A cache that cannot be written can still be read.
            yield part, Location.of(folder)


def _embed(images: Contents, positions: list[int], encoder: Encoder, regions: bool) -> Entries:
    keys = []  # They are computed again, since a file may have changed after it was first read.

    def decoded(at: int) -> Image:
        keys.append(_key(content := images.content(at)))
        return images.decoded(at, content)

    stored = encoder.as_stored(map(decoded, positions), regions=regions)  # one full image at a time
    return Entries(np.array(keys, KEY), np.array(keys, KEY), *stored)


def _save(store: Location, fingerprint: str, precision: str, new: Entries) -> None:
    record_size, parts = new.records.shape[1], [new]
    alike = (shard for shard in list_shards(store) if shard.has_regions == bool(record_size))
    if small := next((shard for shard in alike if _bytes(shard) < _SMALL_SHARD), None):
        with suppress(DamagedShard):
            parts.append(small.entries(record_size))
    shards.write_shard(store, fingerprint, precision, *parts)
    if small:
        small.remove()
    total = 0
    for shard in sorted(list_shards(store), key=lambda s: -os.path.getmtime(s.file.path)):
        if (total := total + _bytes(shard)) > MOST_BYTES // _PARTS:
            shard.remove()


def _bytes(shard: Shard) -> int:
    return shard.file.size() + (shards.regions_file(shard.file).size() if shard.has_regions else 0)


def _key(content: bytes | Image) -> bytes:
    if isinstance(content, bytes):
        return shards.digest_of(content)
    return shards.digest_of(f"{content.size}".encode() + content.tobytes())
