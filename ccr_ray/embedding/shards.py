"""The files that hold a store's vectors.

A shard is written once under a new name and never changed. Each vector has a key, not a row number,
so a shard stays valid through crashes, other writers and changes to the data set.
Its regions are in a file beside it, as records of one length, so that any one can be read alone.
"""

from __future__ import annotations

import errno
import hashlib
import io
import itertools
import re
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.errors import CCRError
from ccr_ray.io.storage import Location

KEY = np.dtype("S16")
Keys = NDArray[np.bytes_]
DIGEST_BYTES = KEY.itemsize

_NAME = re.compile(r"(?P<encoder>[0-9a-f]{32})-(?P<precision>b?float\d\d|int8)-[0-9a-f]{32}\.npz")
_REGIONS = ".regions"
_CHECKSUM = np.dtype("<u4")  # CRC-32, after each record
_GAP_WORTH_READING = 8  # records; a longer gap costs more than another request
_RECORDS_AT_ONCE = 1_024


class DamagedShard(Exception):
    """A shard that is cut short, fails its checksum, or has just been removed."""


@dataclass(frozen=True)
class Shard:
    file: Location
    encoder: str  # its fingerprint
    precision: str  # of the computation; vectors are always stored as float16
    has_regions: bool = False

    @property
    def regions_file(self) -> Location:
        return _regions_file(self.file)

    def read(self, *names: str) -> list[NDArray[Any]]:
        """Some of `keys`, `digests` and `vectors`. The others are not fetched."""
        try:
            with self.file.open() as stream, zipfile.ZipFile(stream) as arrays:
                # Each is read whole first, which is what checks its checksum.
                return [np.load(io.BytesIO(arrays.read(f"{name}.npy"))) for name in names]
        except (CCRError, PermissionError, MemoryError):
            raise
        except Exception as error:  # A flipped bit can name any compression, size or offset.
            if getattr(error, "errno", None) not in (None, errno.ENOENT, errno.EINVAL):
                raise  # The disk has failed, and the file may be whole.
            raise DamagedShard(f"{self.file}: {error}") from None

    def records(self, rows: NDArray[np.int64], size: int) -> NDArray[np.uint8]:
        """The regions of these ascending rows: rows x `size` bytes."""
        found, length = np.empty((len(rows), size), np.uint8), size + _CHECKSUM.itemsize
        try:
            with self.regions_file.open() as stream:
                for run in _runs(rows):
                    first, count = int(rows[run][0]), int(rows[run][-1] - rows[run][0]) + 1
                    stream.seek(first * length)
                    content = np.frombuffer(stream.read(count * length), np.uint8)
                    if len(content) < count * length:
                        raise ValueError("it is cut short")
                    read = content.reshape(count, length)[rows[run] - first]
                    found[run] = read[:, :size]
                    if not np.array_equal(_checksums(found[run]), read[:, size:]):
                        raise ValueError("it fails its checksum")
        except (FileNotFoundError, ValueError) as error:
            raise DamagedShard(f"{self.regions_file}: {error}") from None
        return found

    def remove(self) -> None:
        self.file.remove()
        if self.has_regions:
            self.regions_file.remove()


def _regions_file(shard: Location) -> Location:
    return shard.parent / (shard.name.removesuffix(".npz") + _REGIONS)


def _runs(rows: NDArray[np.int64]) -> Iterator[slice]:
    """Parts of the ascending `rows`, each near enough together for one read."""
    apart = (np.diff(rows) > _GAP_WORTH_READING) | (np.diff(rows // _RECORDS_AT_ONCE) > 0)
    edges = [0, *(np.flatnonzero(apart) + 1), len(rows)] if len(rows) else []
    return (slice(start, stop) for start, stop in itertools.pairwise(edges))


def _checksums(records: NDArray[np.uint8]) -> NDArray[np.uint8]:
    sums = np.array([zlib.crc32(record) for record in records], _CHECKSUM)
    return sums.view(np.uint8).reshape(len(records), _CHECKSUM.itemsize)


def digest_of(stored: bytes | NDArray[np.uint8]) -> bytes:
    content = stored if isinstance(stored, bytes) else stored.tobytes()
    return hashlib.sha256(content).digest()[:DIGEST_BYTES]


def list_shards(store: Location) -> list[Shard]:
    files = {file.name: file for file in (store / "shards").children()}
    return [
        Shard(file, parts["encoder"], parts["precision"], _regions_file(file).name in files)
        for name, file in files.items()
        if (parts := _NAME.fullmatch(name))
    ]


def stray_regions(store: Location) -> list[Location]:
    """Region files without a shard, left by a run that was killed between writing the two."""
    owned = {shard.regions_file for shard in list_shards(store)}
    return [
        file
        for file in (store / "shards").children()
        if file not in owned and _NAME.fullmatch(file.name.removesuffix(_REGIONS) + ".npz")
    ]


def write_shard(
    store: Location,
    encoder: str,
    precision: str,
    *,
    keys: Keys,
    digests: NDArray[np.uint8],
    vectors: NDArray[np.float16],
    records: NDArray[np.uint8] | None = None,
) -> None:
    content = io.BytesIO()
    np.savez(content, keys=keys, digests=digests, vectors=vectors)
    file = store / "shards" / f"{encoder}-{precision}-{uuid.uuid4().hex}.npz"
    if records is not None:  # First, so that a shard which exists is whole.
        records = np.ascontiguousarray(records)
        _regions_file(file).write_bytes(np.hstack([records, _checksums(records)]).tobytes())
    file.write_bytes(content.getvalue())


def copy_rows(
    shard: Shard, rows: NDArray[np.int64], keys: Keys, store: Location, record_size: int | None
) -> None:
    """Write these ascending rows as a new shard of `store`, with regions if given their size."""
    digests, vectors = (array[rows] for array in shard.read("digests", "vectors"))
    write_shard(
        store,
        shard.encoder,
        shard.precision,
        keys=keys,
        digests=digests,
        vectors=vectors,
        records=shard.records(rows, record_size) if record_size else None,
    )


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


def shards_of(
    store: Location, encoder: str | None, precision: str | None = None, *, regions: bool = False
) -> list[Shard]:
    """This encoder's shards: all of them, or only those of one precision or with regions."""
    shards = (s for s in list_shards(store) if s.encoder == encoder and s.has_regions >= regions)
    return [shard for shard in shards if precision in (None, shard.precision)]
