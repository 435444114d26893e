"""The files that hold a store's vectors.

A shard is written once under a new name and never changed. Each vector has a key, not a row number,
so a shard stays valid through crashes, other writers and changes to the data set. Its images'
regions are in a file beside it, as records of equal length, so that any one can be read alone.
"""

from __future__ import annotations

import errno
import hashlib
import io
import re
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.errors import CCRError
from ccr_ray.io.storage import Location

KEY = np.dtype("S16")  # of both keys and digests
Keys = NDArray[np.bytes_]
Indices = NDArray[np.int64]

SHARD_NAME = re.compile(r"([0-9a-f]{32})-(b?float\d\d|int8)-[0-9a-f]{32}\.(?:npz|regions)")
PARALLEL_REQUESTS = 32  # to an object store
_CHECKSUM = np.dtype("<u4")  # CRC-32, after each record
_LONGEST_GAP = 8  # unwanted records in one read. A longer gap costs more than another request.


class DamagedShard(Exception):
    """A shard is truncated, fails its checksum, or has just been removed."""


class Entries(NamedTuple):
    """What a shard holds for some images, with one row an image."""

    keys: Keys
    digests: Keys  # of the image files' bytes
    vectors: NDArray[np.float16]
    records: NDArray[np.uint8]  # the packed regions. Without regions, it has no columns.


@dataclass(frozen=True)
class Shard:
    file: Location
    encoder: str  # its fingerprint
    precision: str  # of the computation; vectors are always stored as float16
    has_regions: bool = False

    def read(self, *names: str) -> list[NDArray[Any]]:
        """Some of the arrays `keys`, `digests` and `vectors`. The others are not fetched."""
        try:
            with self.file.open() as stream, zipfile.ZipFile(stream) as arrays:
                # zipfile verifies a member's checksum only if the member is read whole.
                return [np.load(io.BytesIO(arrays.read(f"{name}.npy"))) for name in names]
        except (CCRError, PermissionError, MemoryError):
            raise
        except Exception as error:  # A flipped bit can give any compression, size or offset.
            if getattr(error, "errno", None) not in (None, errno.ENOENT, errno.EINVAL):
                raise  # The disk has failed, and the file may be intact.
            raise DamagedShard(f"{self.file}: {error}") from None

    def records(self, rows: Indices, size: int) -> NDArray[np.uint8]:
        """The packed regions of these ascending rows: rows x `size` bytes."""
        if not size:
            return np.empty((len(rows), 0), np.uint8)
        file, length, parts = regions_file(self.file), size + _CHECKSUM.itemsize, []
        try:
            with file.open() as stream:
                for near in np.split(rows, np.flatnonzero(np.diff(rows) > _LONGEST_GAP) + 1):
                    first, count = int(near[0]), int(near[-1] - near[0]) + 1
                    stream.seek(first * length)
                    content = np.frombuffer(stream.read(count * length), np.uint8)
                    parts.append(content.reshape(count, length)[near - first])
        except (FileNotFoundError, ValueError):
            raise DamagedShard(f"{file} is missing or truncated") from None
        records, checksums = np.split(np.concatenate(parts), [size], axis=1)
        if not np.array_equal(_checksums(records), checksums):
            raise DamagedShard(f"{file} fails its checksum")
        return records

    def entries(self, record_size: int, rows: Indices | None = None) -> Entries:
        """These ascending rows, or all. A `record_size` of 0 leaves the regions out."""
        keys, digests, vectors = self.read("keys", "digests", "vectors")
        rows = np.arange(len(keys)) if rows is None else rows
        records = self.records(rows, record_size)
        return Entries(keys[rows], as_keys(digests[rows]), vectors[rows], records)

    def remove(self) -> None:
        self.file.remove()
        if self.has_regions:
            regions_file(self.file).remove()


def regions_file(shard: Location) -> Location:
    return shard.parent / (shard.name.removesuffix(".npz") + ".regions")


def _checksums(records: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.array([[zlib.crc32(record)] for record in records], _CHECKSUM).view(np.uint8)


def digest_of(stored: bytes | NDArray[np.uint8]) -> bytes:
    content = stored if isinstance(stored, bytes) else stored.tobytes()
    return hashlib.sha256(content).digest()[: KEY.itemsize]


def as_keys(digests: NDArray[np.uint8]) -> Keys:
    """Files and Ray's batches hold digests as images x bytes. This makes each row one value."""
    return np.ascontiguousarray(digests).view(KEY)[:, 0]


def list_shards(store: Location, encoder: str | None = None, regions: bool = False) -> list[Shard]:
    """The store's shards: all, or only those of one encoder, or only those with regions."""
    files = {file.name: file for file in (store / "shards").children()}
    shards = [
        Shard(file, parts[1], parts[2], regions_file(file).name in files)
        for name, file in files.items()
        if name.endswith(".npz") and (parts := SHARD_NAME.fullmatch(name))
    ]
    return [s for s in shards if encoder in (None, s.encoder) and (s.has_regions or not regions)]


def write_shard(store: Location, encoder: str, precision: str, *parts: Entries) -> None:
    keys, digests, vectors, records = map(np.concatenate, zip(*parts, strict=True))
    content = io.BytesIO()
    np.savez(content, keys=keys, digests=digests[:, None].view(np.uint8), vectors=vectors)
    file = store / "shards" / f"{encoder}-{precision}-{uuid.uuid4().hex}.npz"
    if records.size:  # The regions go first, so that any shard which exists is complete.
        records = np.ascontiguousarray(records)
        regions_file(file).write_bytes(np.hstack([records, _checksums(records)]).tobytes())
    file.write_bytes(content.getvalue())


def lookup(known: Keys, wanted: Keys) -> Indices:
    """The index in `known` of each wanted key, or -1."""
    if not len(known):
        return np.full(len(wanted), -1)
    order = np.argsort(known)
    nearest = order[np.searchsorted(known[order], wanted).clip(max=len(known) - 1)]
    return np.where(known[nearest] == wanted, nearest, -1)


def read_ids(shards: Sequence[Shard]) -> tuple[Keys, Keys, Indices]:
    """The keys and digests of all the shards, joined, and the offsets between the shards.

    A damaged shard counts as empty.
    """
    empty = np.empty((2, 0), KEY)

    def read(shard: Shard) -> Keys:
        try:
            keys, digests = shard.read("keys", "digests")
        except DamagedShard:
            return empty
        return np.stack([keys, as_keys(digests)])

    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        parts = [empty, *pool.map(read, shards)]
    keys, digests = np.hstack(parts)
    return keys, digests, np.cumsum([part.shape[1] for part in parts])


@dataclass(frozen=True)
class Places:
    """Which shard and row holds each of some images."""

    shards: Sequence[Shard]
    offsets: Indices  # as `read_ids` gives them
    rows: Indices  # counted through all the shards; -1 for an image that none holds

    def require(self, images: Indices | slice = slice(None)) -> Places:
        """The places of these images only. It raises if any of them is missing."""
        if missing := np.count_nonzero(self.rows[images] < 0):
            raise DamagedShard(f"{missing:,} are in no readable shard")
        return Places(self.shards, self.offsets, self.rows[images])

    def by_shard(self) -> Iterator[tuple[Shard, Indices, Indices]]:
        """Each shard that holds some of the images, their ascending rows in it, and the images."""
        order = np.argsort(self.rows)
        groups = np.split(order, np.searchsorted(self.rows[order], self.offsets))[1:]
        for shard, offset, images in zip(self.shards, self.offsets, groups, strict=False):
            if len(images):
                yield shard, self.rows[images] - offset, images


def locate(shards: Sequence[Shard], wanted: Keys, *, by_digest: bool = False) -> Places:
    """Find images in `shards` by their keys, or by their digests."""
    keys, digests, offsets = read_ids(shards)
    return Places(shards, offsets, lookup(digests if by_digest else keys, wanted))
