"""Gathers embedded batches into shards, and times the stages that they came through."""

from __future__ import annotations

import time
from dataclasses import dataclass

import numpy as np

from ccr_ray.embedding.shards import Keys, write_shard
from ccr_ray.embedding.steps import Embedded
from ccr_ray.io.storage import Location

_MOST_ROWS, _MOST_ROWS_WITH_REGIONS = 16_384, 4_096
# A crash loses what is not yet written: a tenth of the run so far, within these bounds.
_SHORTEST_WAIT, _LONGEST_WAIT = 2.0, 60.0


@dataclass(frozen=True)
class Seconds:
    startup: float  # on the clock, until work on the first batch began
    streaming: float  # on the clock, from then until the last shard was written
    decoding: float  # reading and resizing too; summed over the workers
    encoding: float  # summed over the workers
    writing: float


class ShardWriter:
    """Runs on the driver, so a local store works although workers cannot see its disk."""

    def __init__(self, store: Location, encoder: str, keys: Keys) -> None:
        self._store, self._encoder, self._keys = store, encoder, keys
        self._waiting: list[Embedded] = []
        self._rows = 0
        self._decoding = self._encoding = self._writing = 0.0
        self._opened = self._written = time.perf_counter()
        self._began: float | None = None

    def __enter__(self) -> ShardWriter:
        return self

    def __exit__(self, *exception: object) -> None:
        self._flush()

    def add(self, batch: Embedded) -> None:
        now = time.perf_counter()
        decoding, encoding = float(batch["decoding"].sum()), float(batch["encoding"].sum())
        if self._began is None:
            self._began = self._written = max(self._opened, now - decoding - encoding)
        self._decoding += decoding
        self._encoding += encoding
        if (batch["rejected"] == "").any():
            self._waiting.append(batch)
        self._rows += len(batch["position"])
        wait = min(max((now - self._began) / 10, _SHORTEST_WAIT), _LONGEST_WAIT)
        most = _MOST_ROWS_WITH_REGIONS if "regions" in batch else _MOST_ROWS
        if self._rows >= most or now - self._written >= wait:
            self._flush()

    def seconds(self) -> Seconds:
        began = self._opened if self._began is None else self._began
        return Seconds(
            startup=began - self._opened,
            streaming=self._written - began,
            decoding=self._decoding,
            encoding=self._encoding,
            writing=self._writing,
        )

    def _flush(self) -> None:
        batches, self._waiting, self._rows = self._waiting, [], 0
        if not batches:
            return
        began = time.perf_counter()
        good = np.concatenate([batch["rejected"] == "" for batch in batches])
        precisions = np.concatenate([batch["precision"] for batch in batches])
        keys = self._keys[np.concatenate([batch["position"] for batch in batches])]
        digests = np.concatenate([batch["digest"] for batch in batches])
        vectors = np.concatenate([batch["vector"] for batch in batches])
        regions = [batch["regions"] for batch in batches if "regions" in batch]
        for precision in set(precisions[good]):
            rows = good & (precisions == precision)
            arrays = {"keys": keys[rows], "digests": digests[rows], "vectors": vectors[rows]}
            records = np.concatenate(regions)[rows] if regions else None
            write_shard(self._store, self._encoder, precision, **arrays, records=records)
        self._written = time.perf_counter()
        self._writing += self._written - began
