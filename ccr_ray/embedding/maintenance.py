"""Taking a folder as a store, and clearing out of it what no image needs any more."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import filelock
import numpy as np

from ccr_ray.core.errors import InputError
from ccr_ray.embedding.shards import DamagedShard, KeyIndex, Shard, copy_rows, stray_regions
from ccr_ray.embedding.store import (
    HEADER,
    INDEX_NAME,
    IncompleteStore,
    Store,
    StoreInfo,
    is_store,
    read_header,
)
from ccr_ray.io.formats import write_json
from ccr_ray.io.storage import Location

log = logging.getLogger(__name__)

_LOCK = ".lock"
_PARTIAL = re.compile(r"\.[0-9a-f]{32}\.partial")  # what a killed `write_bytes` leaves
_IGNORED = {_LOCK, ".DS_Store", "lost+found"}


def header_if_whole(location: Location) -> StoreInfo | None:
    """None where it is still to be written, or damaged. The shards outlive a lost header."""
    try:
        return read_header(location) if is_store(location) else None
    except IncompleteStore:
        return None


def check_claimable(location: Location) -> None:
    """Refuse a place that holds anything but a store which this version can read."""
    if location.is_file():
        raise InputError(f"{location} is a file. Give a folder for the embeddings.")
    held = [f.name for f in location.children()]
    foreign = [name for name in held if name not in _IGNORED and not _PARTIAL.fullmatch(name)]
    if is_store(location):
        header_if_whole(location)
    elif foreign:
        raise InputError(
            f"{location} is not an embedding store, and already holds {foreign[0]}. Give a new or "
            "an empty folder."
        )


@contextmanager
def claimed(location: Location, new: StoreInfo) -> Iterator[StoreInfo]:
    """The store's header, or else `new`. Local runs take turns, so none repeats another's work.

    Object stores have no locks. Runs may overlap there, since no shard is ever overwritten.
    """
    check_claimable(location)
    location.mkdir()
    with ExitStack() as stack:
        if folder := location.local:
            lock = filelock.FileLock(folder / _LOCK)
            try:
                stack.enter_context(lock.acquire(timeout=0))
            except filelock.Timeout:
                log.warning("Another run is embedding into %s. Waiting for it.", location)
                stack.enter_context(lock)
            for file in (*location.children(), *(location / "shards").children()):
                if _PARTIAL.fullmatch(file.name):
                    file.remove()
            for file in stray_regions(location):
                file.remove()
        if header_if_whole(location) is None:
            write_json(location / HEADER, new)
        yield read_header(location)


def prune(
    store: Store, shards: Sequence[Shard], files: Sequence[Location], record_size: int | None
) -> None:
    """Drop the vectors and indexes that `store` does not use.

    Only `shards` and `files` are looked at. They were there before this run, so what an overlapping
    run has written since is safe.
    """
    needed = KeyIndex(store.keys[store.embedded])
    for shard in shards:
        if store.contents.uses(shard) and (shard.has_regions or not record_size):
            try:
                (keys,) = shard.read("keys")
                used, _ = needed.match(keys)
                if used.all():
                    continue
                if used.any():
                    copy_rows(shard, np.flatnonzero(used), keys[used], store.location, record_size)
            except DamagedShard:
                continue
        shard.remove()
    for file in files:
        if INDEX_NAME.fullmatch(file.name) and file.name != store.contents.index:
            file.remove()
