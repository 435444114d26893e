"""Reads the regions of chosen images from a store, without loading those of the others."""

from __future__ import annotations

import functools
import shlex
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.errors import CCRError, InputError
from ccr_ray.core.regions import Grid
from ccr_ray.embedding.shards import PARALLEL_REQUESTS, DamagedShard, Indices, Places, locate
from ccr_ray.embedding.store import Contents, IncompleteStore, Store, read_index
from ccr_ray.io.storage import Location

_RECORDS_PER_TASK = 64  # so that the requests for one shard run in parallel too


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
class StoredRegions:
    """A small handle that can be sent to workers. Each process locates the images once."""

    location: Location
    grid: Grid
    index: str  # the name of the index file, which changes whenever the store does
    contents: Contents = field(repr=False, hash=False)

    @property
    def is_visible(self) -> bool:
        return (self.location / self.index).is_file()

    def read(self, positions: Indices) -> NDArray[np.float16]:
        """images x regions x dim, unit along the last axis, in the order asked for."""
        from ccr_ray.embedding.encoders.region_codec import RegionCodec  # It imports PyTorch.

        codec = RegionCodec(len(self.grid), self.contents.dim)
        for _ in range(2):  # Another run may have just moved the rows to a new shard.
            try:
                return codec.unpack(self._records(positions, codec.size))
            except DamagedShard as error:
                cause = error
                _places.cache_clear()
        raise IncompleteStore(
            f"{self.location} lacks the regions of some images ({cause}). Run `ccr embed DATA "
            f"--out {shlex.quote(str(self.location))} --regions`, which embeds only those."
        )

    def _records(self, positions: Indices, size: int) -> NDArray[np.uint8]:
        records, tasks = np.empty((len(positions), size), np.uint8), []
        with ThreadPoolExecutor(1 if self.location.local else PARALLEL_REQUESTS) as pool:
            for shard, rows, images in _places(self).require(positions).by_shard():
                for start in range(0, len(rows), _RECORDS_PER_TASK):
                    part = slice(start, start + _RECORDS_PER_TASK)
                    tasks.append((images[part], pool.submit(shard.records, rows[part], size)))
            while tasks:
                images, task = tasks.pop(0)
                records[images] = task.result()
        return records


@functools.lru_cache(maxsize=4)
def _places(regions: StoredRegions) -> Places:
    location, contents = regions.location, regions.contents
    if not regions.is_visible:
        raise CCRError(
            f"The regions in {location} are gone, changed, or not visible from this machine. On a "
            "cluster, put the store (or CCR_CACHE) on storage that the workers share, such as "
            "s3://. Otherwise run the command again."
        )
    return locate(contents.shards(location, regions=True), read_index(location, contents, [])[1])
