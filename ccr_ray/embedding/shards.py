"""The files that hold a store's vectors.

A shard is written whole under a new name and never changed. It knows each vector by a key, not by
a place in the data set, so it stays true through crashes, other writers and changes to the data.
"""

from __future__ import annotations

import io
import re
import uuid
import zipfile
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccr_ray.io.storage import Location

KEY = np.dtype("S16")
Keys = NDArray[np.bytes_]

_NAME = re.compile(r"(?P<encoder>[0-9a-f]{32})-(?P<precision>b?float\d\d|int8)-[0-9a-f]{32}\.npz")


class DamagedShard(Exception):
    """A shard that is cut short, fails its checksum, or has just been removed."""


@dataclass(frozen=True)
class Shard:
    file: Location
    encoder: str  # its fingerprint
    precision: str  # of the computation; vectors are always stored as float16

    def read(self, *names: str) -> list[NDArray[Any]]:
        """Some of `keys`, `digests` and `vectors`. The others are not fetched."""
        try:
            with self.file.open() as stream, np.lib.npyio.NpzFile(stream) as arrays:
                return [arrays[name] for name in names]
        except (FileNotFoundError, zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
            raise DamagedShard(f"{self.file}: {error}") from None


def list_shards(store: Location) -> list[Shard]:
    named = ((file, _NAME.fullmatch(file.name)) for file in (store / "shards").children())
    return [Shard(file, name["encoder"], name["precision"]) for file, name in named if name]


def write_shard(
    store: Location,
    encoder: str,
    precision: str,
    *,
    keys: Keys,
    digests: NDArray[np.uint8],
    vectors: NDArray[np.float16],
) -> None:
    content = io.BytesIO()
    np.savez(content, keys=keys, digests=digests, vectors=vectors)
    file = store / "shards" / f"{encoder}-{precision}-{uuid.uuid4().hex}.npz"
    file.write_bytes(content.getvalue())


class KeyIndex:
    """Finds where keys stand in one array of distinct keys."""

    def __init__(self, keys: Keys) -> None:
        self._order = np.argsort(keys)
        self._sorted = keys[self._order]

    def match(self, keys: Keys) -> tuple[NDArray[np.bool_], NDArray[np.int64]]:
        """Which of `keys` are known, and where those stand."""
        if not len(self._sorted):
            return np.zeros(len(keys), bool), np.empty(0, np.int64)
        at = np.minimum(np.searchsorted(self._sorted, keys), len(self._sorted) - 1)
        known = self._sorted[at] == keys
        return known, self._order[at[known]]


def shards_of(store: Location, encoder: str | None, precision: str | None = None) -> list[Shard]:
    """This encoder's shards: all of them, or those of one precision."""
    shards = (shard for shard in list_shards(store) if shard.encoder == encoder)
    return [shard for shard in shards if precision in (None, shard.precision)]
