"""Embedding pictures through a cache on disk, which folds and parallel jobs share.

A picture is known by its content, so a changed file is embedded again and a moved one is not.
"""

from __future__ import annotations

import hashlib
import itertools
import logging
import sqlite3
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from PIL.Image import Image

from ccr_ray.core.home import ccr_home
from ccr_ray.core.problem import Rows
from ccr_ray.core.progress import progress
from ccr_ray.data.limits import MB
from ccr_ray.embedding.encoders.encoder import Encoder
from ccr_ray.estimator.pictures import Pictures
from ccr_ray.estimator.samples import large_array, rows_of

log = logging.getLogger(__name__)

MOST_BYTES = 4096 * MB  # of one encoder's cache, past which the oldest pictures go
_SHARDS = 16  # Each has its own lock, so this many processes can embed at once.
_BATCH, _BATCH_PIXELS = 32, 50_000_000  # the most that is held decoded


def embed_pictures(pictures: Pictures, encoder: Encoder, *, regions: bool) -> Rows:
    shards: dict[int, dict[bytes, list[int]]] = defaultdict(dict)
    for position in range(len(pictures)):
        digest = _digest(pictures.content(position))
        shards[digest[0] % _SHARDS].setdefault(digest, []).append(position)
    grid = encoder.grid if regions else None
    work = _Work(
        pictures,
        encoder,
        large_array((len(pictures), encoder.dim)),
        large_array((len(pictures), len(grid), encoder.dim)) if grid else None,
    )
    folder = ccr_home() / "pictures" / f"{encoder.id.fingerprint}-{encoder.id.precision}"
    waiting, usable = deque(sorted(shards)), True
    with progress("Embedding", len(pictures), unit="images") as advance:
        while waiting:
            shard = waiting.popleft()
            try:
                work.fill(shards[shard], Path(folder, f"{shard}.sqlite") if usable else None)
                advance(sum(map(len, shards[shard].values())))
            except Timeout:  # Another process has it, and is probably embedding the same pictures.
                waiting.append(shard)
            except (OSError, sqlite3.DatabaseError) as error:
                if not usable:
                    raise
                log.warning("Pictures are not cached, as %s cannot be used: %s", folder, error)
                usable = False
                waiting.append(shard)
    return rows_of(work.pooled, work.regions, grid)


@dataclass(frozen=True)
class _Work:
    pictures: Pictures
    encoder: Encoder
    pooled: NDArray[np.float16] = field(repr=False)
    regions: NDArray[np.float16] | None = field(repr=False)

    def fill(self, wanted: dict[bytes, list[int]], file: Path | None) -> None:
        """The rows of one shard's pictures: from its file, or else embedded and added to it."""
        if file is None:
            deque(self._embed(list(wanted.values())), maxlen=0)
            return
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{file}.lock", timeout=0.1):
            try:
                self._fill_from(file, wanted)
            except sqlite3.DatabaseError:  # It is damaged, and is built again.
                file.unlink(missing_ok=True)
                self._fill_from(file, wanted)

    def _fill_from(self, file: Path, wanted: dict[bytes, list[int]]) -> None:
        with closing(sqlite3.connect(file)) as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS picture (digest UNIQUE, pooled, regions)")
            missing = []
            for digest, positions in wanted.items():
                query = "SELECT pooled, regions FROM picture WHERE digest = ?"
                found = cache.execute(query, [digest]).fetchone()
                if found is None or (self.regions is not None and found[1] is None):
                    missing.append(positions)
                    continue
                self.pooled[positions] = np.frombuffer(found[0], np.float16)
                if self.regions is not None:
                    vectors = np.frombuffer(found[1], np.float16)
                    self.regions[positions] = vectors.reshape(self.regions.shape[1:])
            most = 1 + (len(self.encoder.grid) if self.encoder.image_tower.has_regions else 0)
            kept = MOST_BYTES // (_SHARDS * most * self.pooled[0].nbytes)
            for entries in self._embed(missing):
                with cache:
                    cache.executemany("INSERT OR REPLACE INTO picture VALUES (?, ?, ?)", entries)
                    newest = "SELECT max(rowid) FROM picture"
                    cache.execute(f"DELETE FROM picture WHERE rowid <= ({newest}) - ?", [kept])

    def _embed(self, copies: list[list[int]]) -> Iterator[list[tuple[bytes, bytes, bytes | None]]]:
        """Embeds the first of each list of copies, and yields the cache's entries by the batch."""
        left = iter(copies)
        while batch := self._decoded_batch(left):
            places, digests, images = zip(*batch, strict=True)
            if self.regions is None:
                pooled, regions = self.encoder.encode_images(images).astype(np.float16), None
            else:
                pooled, regions = self.encoder.encode_regions(images)
            entries = []
            for at, (positions, digest) in enumerate(zip(places, digests, strict=True)):
                self.pooled[positions], held = pooled[at], None
                if self.regions is not None and regions is not None:
                    self.regions[positions] = regions[at]
                    held = self.regions[positions[0]].tobytes()
                entries.append((digest, self.pooled[positions[0]].tobytes(), held))
            yield entries

    def _decoded_batch(self, left: Iterator[list[int]]) -> list[tuple[list[int], bytes, Image]]:
        batch, pixels = [], 0
        for positions in itertools.islice(left, _BATCH):
            # Its digest is taken again, as the file may have changed since the first reading.
            content = self.pictures.content(positions[0])
            image = self.pictures.decoded(positions[0], content)
            batch.append((positions, _digest(content), image))
            if (pixels := pixels + image.width * image.height) > _BATCH_PIXELS:
                break
        return batch


def _digest(content: bytes | Image) -> bytes:
    if not isinstance(content, bytes):
        content = f"{content.size}".encode() + content.tobytes()
    return hashlib.sha256(content).digest()
