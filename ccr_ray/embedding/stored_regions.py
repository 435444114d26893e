"""Reading any images' regions from a store, without loading the others'."""

from __future__ import annotations

import functools
import shlex
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.errors import CCRError, InputError
from ccr_ray.core.regions import Grid
from ccr_ray.embedding.shards import DamagedShard, KeyIndex, Shard, list_shards
from ccr_ray.embedding.store import Contents, IncompleteStore, Store, read_index
from ccr_ray.io.storage import Location

_REQUESTS_AT_ONCE = 32  # to an object store
_RECORDS_A_TASK = 64  # so that one shard's requests run side by side too


def regions_of(store: Store) -> StoredRegions:
    if store.contents.regions is None:
        raise InputError(
            f"{store.location} holds no regions, which `grounded` needs. Add them with "
            f"`ccr embed {shlex.quote(str(store.manifest.root))} --out "
            f"{shlex.quote(str(store.location))} --regions`, giving the same DATA as before, or "
            "use the recipe `rules`."
        )
    contents = store.contents.model_copy(update={"classes": ()})
    return StoredRegions(store.location, store.contents.regions, contents.index, contents)


@dataclass(frozen=True)
class _Places:
    shards: list[Shard]
    shard: NDArray[np.int32]  # by position; -1 where no shard has it
    row: NDArray[np.int32]


@dataclass(frozen=True)
class StoredRegions:
    """It pickles as a name. Each process finds once where the images lie."""

    location: Location
    grid: Grid
    index: str  # the name of the index, which tells this state of the store from a later one
    contents: Contents = field(repr=False, hash=False)

    @property
    def is_visible(self) -> bool:
        return (self.location / self.index).is_file()

    def read(self, positions: NDArray[np.int64]) -> NDArray[np.float16]:
        """images x regions x dim, unit along the last axis, in the order asked for."""
        from ccr_ray.embedding.encoders.region_codec import RegionCodec  # It imports PyTorch.

        codec = RegionCodec(len(self.grid), self.contents.dim)
        try:
            return codec.unpack(self._records(positions, codec.size))
        except DamagedShard:  # Another run may have moved the rows to a new shard.
            _places.cache_clear()
        try:
            return codec.unpack(self._records(positions, codec.size))
        except DamagedShard as error:
            raise IncompleteStore(
                f"Cannot read regions from {self.location} ({error}). Run `ccr embed DATA --out "
                f"{shlex.quote(str(self.location))} --regions`, which embeds only what is lost."
            ) from None

    def _records(self, positions: NDArray[np.int64], size: int) -> NDArray[np.uint8]:
        places = _places(self)
        shard, row = places.shard[positions], places.row[positions].astype(np.int64)
        if lost := int((shard < 0).sum()):
            raise DamagedShard(f"those of {lost:,} images are missing")
        records = np.empty((len(shard), size), np.uint8)

        def fetch(at: NDArray[np.int64]) -> None:
            records[at] = places.shards[shard[at[0]]].records(row[at], size)

        order = np.lexsort((row, shard))
        tasks = [
            same[at : at + _RECORDS_A_TASK]
            for same in np.split(order, np.flatnonzero(np.diff(shard[order])) + 1)
            for at in range(0, len(same), _RECORDS_A_TASK)
        ]
        with ThreadPoolExecutor(1 if self.location.local else _REQUESTS_AT_ONCE) as pool:
            list(pool.map(fetch, tasks))
        return records


@functools.lru_cache(maxsize=4)
def _places(regions: StoredRegions) -> _Places:
    location, contents = regions.location, regions.contents
    if not (location / contents.index).is_file():
        raise CCRError(
            f"The regions in {location} are gone, changed, or not visible from this machine. On a "
            "cluster, put the store (or CCR_CACHE) on storage that the workers share, such as "
            "s3://. Otherwise run the command again."
        )
    keys = read_index(location, contents, [])[1]
    index = KeyIndex(keys)
    shards = [s for s in list_shards(location) if s.has_regions and contents.uses(s)]
    places = _Places(shards, np.full(len(keys), -1, np.int32), np.zeros(len(keys), np.int32))
    for number, shard in enumerate(shards):
        try:
            known, at = index.match(shard.read("keys")[0])
        except DamagedShard:
            continue
        places.shard[at], places.row[at] = number, np.flatnonzero(known)
    return places
