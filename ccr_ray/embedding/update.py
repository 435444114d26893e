"""Brings a store up to date with a data set, embedding only the images that it lacks."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, dataclass, replace

import filelock
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ccr_ray.core.errors import InputError
from ccr_ray.core.progress import progress
from ccr_ray.data.images import ImageReader, RejectedImage
from ccr_ray.data.manifest import MISSING
from ccr_ray.data.names import counted
from ccr_ray.embedding import shards, steps
from ccr_ray.embedding import store as stores
from ccr_ray.embedding.encoders.precision import AUTO, Precision, most_exact
from ccr_ray.embedding.shards import DamagedShard, Indices, Keys, Shard, list_shards
from ccr_ray.embedding.steps import Batches, Job, Seconds
from ccr_ray.embedding.store import HEADER, REJECTED, Contents, Store, StoreInfo
from ccr_ray.io.formats import write_csv, write_json
from ccr_ray.io.redaction import redact
from ccr_ray.io.storage import Location

log = logging.getLogger(__name__)

_LOCK = ".lock"
_PARTIAL = re.compile(r"\.[0-9a-f]{32}\.partial")  # what a killed `write_bytes` leaves
_IGNORED = {_LOCK, ".DS_Store", "lost+found"}
_MOST_ALWAYS_CHECKED = 50_000  # Above this many images, only `ccr embed` verifies all regions.


@dataclass(frozen=True)
class Update:
    store: Store
    embedded: int
    reused: int
    seconds: Seconds


def update_store(
    location: Location,
    job: Job,
    embed: Callable[[Job, Indices], Batches] = steps.embed_here,
    *,
    max_rejected: float,
    source: str | None = None,
    overwrite: bool = True,
    cache: Location | None = None,
) -> Update:
    """Call `embed` for the images that have no vector yet, if there are any.

    Vectors are replaced if they lack the job's regions or its required precision. `source` is the
    DATA given to `ccr embed`: the vectors of other DATA are deleted only with `overwrite`. Vectors
    that the store `cache` holds are copied from it.
    """
    root = str(job.manifest.root)
    new = StoreInfo(root=root, salt=root, source=source, whole_strips=job.encoder.id.whole_strips)
    with _claimed(location, new) as old:
        run = _Run(location, job, old, max_rejected)
        run.remove_damaged(thorough=bool(source) or len(job.manifest) <= _MOST_ALWAYS_CHECKED)
        earlier_shards, earlier_files = list_shards(location), location.children()
        cached = run.shards_to_borrow(cache) if cache else []
        lost = run.identify_images(
            earlier_shards, cached, stores.read_header(cache) if cache else None
        )
        if lost and not overwrite and not run.is_same_data(source):
            raise InputError(
                f"{location} holds the vectors of {counted(lost, 'image')} from "
                f"{old.source or old.root} that are not in {source}. Choose another --out, or pass "
                "--overwrite to delete them."
            )
        reused = run.reuse_vectors(cached)
        run.reject_known_failures()
        seconds = run.embed_missing(embed)
        store = run.commit(new)
        _prune(store, earlier_shards, earlier_files, run.record_size)
    return Update(store, store.contents.images - reused, reused, seconds)


def check_claimable(location: Location) -> None:
    """Refuse a location that holds anything but a store which this version can read."""
    if location.is_file():
        raise InputError(f"{location} is a file. Give a folder for the embeddings.")
    names = [file.name for file in location.children()]
    foreign = [name for name in names if name not in _IGNORED and not _PARTIAL.fullmatch(name)]
    if foreign and not stores.read_header(location) and not stores.is_store(location):
        raise InputError(
            f"{location} is not an embedding store, and already holds {foreign[0]}. Give a new or "
            "an empty folder."
        )


@contextmanager
def _claimed(location: Location, new: StoreInfo) -> Iterator[StoreInfo]:
    """Yield the store's header, or `new` if it has none. Runs on a local store take turns.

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
            # A killed run may leave a partial file, or regions without their shard.
            paired = {shards.regions_file(shard.file) for shard in list_shards(location)}
            for file in (*location.children(), *(location / "shards").children()):
                is_regions = file.suffix == ".regions" and shards.SHARD_NAME.fullmatch(file.name)
                if _PARTIAL.fullmatch(file.name) or (is_regions and file not in paired):
                    file.remove()
        if (header := stores.read_header(location)) is None:
            write_json(location / HEADER, new)
        yield header or new


class _Run:
    """The steps of one update, and what they have found out about each image of the manifest."""

    salt: str
    keys: Keys
    digests: Keys  # empty where not known yet
    has_vector: NDArray[np.bool_]
    shares_keys: bool  # whether the store already knew any image by its name and stamp

    def __init__(self, location: Location, job: Job, old: StoreInfo, max_rejected: float) -> None:
        self.location, self.job, self.old, self.max_rejected = location, job, old, max_rejected
        self.manifest, self.encoder = job.manifest, job.encoder
        self.fingerprint = str(job.encoder.id.fingerprint)
        self.record_size = job.encoder.image_tower.codec.size if job.regions else 0
        self.rejected: dict[int, str] = {}  # position -> reason
        has_index = any(stores.INDEX_NAME.fullmatch(file.name) for file in location.children())
        if has_index and not old.contents and not list_shards(location, self.fingerprint):
            raise InputError(
                f"{location / HEADER} was damaged, and the store's vectors are not from "
                f"{self.encoder.id.spec}. Pass the --encoder that made them, or embed into a new "
                "folder."
            )

    def usable_shards(self, other_store: Location | None = None) -> list[Shard]:
        found = list_shards(other_store or self.location, self.fingerprint, self.job.regions)
        wanted = self.job.precision
        return [shard for shard in found if not wanted.required or shard.precision == wanted.name]

    def shards_to_borrow(self, cache: Location) -> list[Shard]:
        """Only those of one precision, which is the store's own if it has any."""
        # Without its header, it is not known how the cache resized long images.
        offered = self.usable_shards(cache) if stores.read_header(cache) else []
        precision = most_exact({s.precision for s in self.usable_shards() or offered})
        return [shard for shard in offered if shard.precision == precision]

    def remove_damaged(self, *, thorough: bool) -> None:
        """Unless `thorough`, regions are checked only for truncation."""
        for shard in self.usable_shards():
            try:
                rows = np.arange(len(shard.entries(0).keys))
                shard.records(rows if thorough else rows[-1:], self.record_size)
            except DamagedShard as error:
                log.warning("A shard is damaged, so its images are embedded again (%s).", error)
                shard.remove()

    def identify_images(
        self, own: list[Shard], cached: list[Shard], cache: StoreInfo | None
    ) -> int:
        """Find each image's key and digest. Returns how many stored images the manifest lacks."""
        stored_keys, stored_digests, _ = shards.read_ids(own)
        root = str(self.manifest.root)
        # A data set that has moved keeps its keys, but not another with the same names and stamps.
        for salt in (self.old.salt, root):
            self.salt, self.keys = salt, stores.keys_of(self.manifest, salt)
            self.digests = np.append(stored_digests, b"")[shards.lookup(stored_keys, self.keys)]
            known = steps.sample(np.flatnonzero(self.digests != b""))
            if self.old.root == root or (len(known) and self._digests_match(known)):
                break
        self.shares_keys = len(known) > 0

        cached_keys, cached_digests, _ = shards.read_ids(cached)
        if cache and cache.root == root:  # It knows these very files, so none need be read.
            found = shards.lookup(cached_keys, stores.keys_of(self.manifest, cache.salt))
            theirs = np.append(cached_digests, b"")[found]
            self.digests = np.where(self.digests == b"", theirs, self.digests)

        # Renamed images are found by content. That reads them all, so try a sample.
        unknown = np.flatnonzero(self.digests == b"")
        spare = np.setdiff1d(np.append(stored_digests, cached_digests), self.digests)
        sample = steps.sample(unknown if len(spare) else unknown[:0])
        if np.isin(steps.read_digests(self.manifest, sample), spare).any():
            self.digests[unknown] = steps.read_digests(self.manifest, unknown)
        return len(np.setdiff1d(stored_digests, self.digests))

    def _digests_match(self, positions: Indices) -> bool:
        return np.array_equal(steps.read_digests(self.manifest, positions), self.digests[positions])

    def is_same_data(self, source: str | None) -> bool:
        """Whether this is the DATA that was embedded before, in the same place or moved."""
        old, same_root = self.old, self.old.root == str(self.manifest.root)
        if same_root and old.source:
            return old.source == source
        same_layout = not old.contents or old.contents.layout == self.manifest.layout
        is_in_its_place = same_root or not Location.of(old.root).exists()
        return self.shares_keys and same_layout and is_in_its_place

    def reuse_vectors(self, cached: list[Shard]) -> int:
        """Copy the vectors that exist under other keys. Returns how many images have a vector."""
        own = self.usable_shards()
        self.has_vector = shards.locate(own, self.keys).rows >= 0
        lacking = np.flatnonzero(~self.has_vector & (self.digests != b""))
        sources = own + cached if len(lacking) else []
        places = shards.locate(sources, self.digests[lacking], by_digest=True)
        for shard, rows, images in places.by_shard():
            with suppress(DamagedShard):
                entries = shard.entries(self.record_size, rows)
                entries = entries._replace(keys=self.keys[lacking[images]])
                shards.write_shard(self.location, shard.encoder, shard.precision, entries)
                self.has_vector[lacking[images]] = True
        return int(self.has_vector.sum())

    def reject_known_failures(self) -> None:
        """Reject missing images, and those that failed before and still do. This needs no Ray."""
        missing = np.flatnonzero(np.asarray(pc.equal(self.manifest.table["stamp"], MISSING)))
        self.rejected = dict.fromkeys(missing.tolist(), "the file is missing")
        reader = ImageReader(self.manifest.root)
        with suppress(stores.IncompleteStore):
            before = stores.open_store(self.location)
            positions = shards.lookup(self.keys, before.keys[~before.embedded]).tolist()
            reasons = before.manifest.table["rejected"].drop_null().to_pylist()
            for at, reason in zip(positions, reasons, strict=True):
                if at < 0 or at in self.rejected or self.has_vector[at]:
                    continue
                try:
                    if reason == steps.CRASHES_WORKER:
                        raise RejectedImage(reason)
                    reader.read(self.manifest.row(at))  # A failed connection, say, may work now.
                except RejectedImage as rejection:
                    self.rejected[at] = str(rejection)
        self._stop_if_too_many_rejected()

    def embed_missing(self, embed: Callable[[Job, Indices], Batches]) -> Seconds:
        missing = np.setdiff1d(np.flatnonzero(~self.has_vector), list(self.rejected))
        if not len(missing):
            return Seconds()
        job, old = self.job, self.old.contents
        if job.precision.name == AUTO:  # A store is finished in the precision that it began with.
            stored = stores.precisions_in(self.location, self.fingerprint)
            job = replace(job, precision=Precision.of(AUTO, stored))
        if old and {*old.shards(self.location, bool(old.regions))} - {*self.usable_shards()}:
            log.warning(
                "Replacing the vectors in %s (%s, %s), because this run asks for another encoder, "
                "another precision or regions.",
                *(self.location, old.encoder, " and ".join(old.precisions)),
            )
        log.info("Embedding %s with %s.", counted(len(missing), "image"), self.encoder.id.spec)
        writer = steps.ShardWriter(self.location, self.fingerprint, self.keys)
        with ExitStack() as stack:
            stack.callback(writer.flush)
            advance = stack.enter_context(progress("Embedding", len(missing), unit="images"))
            for batch in stack.enter_context(closing(embed(job, missing))):
                good, positions = batch["rejected"] == "", batch["position"]
                if good.any():
                    writer.add(batch)
                    self.has_vector[positions[good]] = True
                    self.digests[positions] = shards.as_keys(batch["digest"])
                self.rejected.update(zip(positions[~good], batch["rejected"][~good], strict=True))
                advance(len(positions))
                self._stop_if_too_many_rejected()
        return writer.seconds

    def _stop_if_too_many_rejected(self) -> None:
        manifest, rejected = self.manifest, self.rejected
        if len(rejected) <= self.max_rejected * len(manifest) and len(rejected) < len(manifest):
            return
        self._write_rejected()
        reason, count = Counter(rejected.values()).most_common(1)[0]
        example = manifest.row(min(at for at in rejected if rejected[at] == reason))["id"]
        limit = f" That is over the limit of {100 * self.max_rejected:g}% (--max-rejected)."
        raise InputError(
            f"At least {len(rejected):,} of the {counted(len(manifest), 'image')} in "
            f"{manifest.root} cannot be used.{limit if self.max_rejected < 1 else ''} The most "
            f"common reason ({count:,}, such as {example}): {reason}. {self.location / REJECTED} "
            "lists them. Repair them and run the command again. Finished work is kept."
        )

    def _write_rejected(self) -> None:
        columns = ("id", "path", "split", "reason")
        rows = (
            self.manifest.row(at) | {"reason": why} for at, why in sorted(self.rejected.items())
        )
        cells = ([redact(row[c]) if "://" in row[c] else row[c] for c in columns] for row in rows)
        write_csv(self.location / REJECTED, columns, cells)

    def commit(self, header: StoreInfo) -> Store:
        """Write the index and then the header, which makes the new state the store's."""
        location, manifest, encoder = self.location, self.manifest, self.encoder
        self._write_rejected()
        reasons = np.full(len(manifest), None, object)
        reasons[list(self.rejected)] = list(self.rejected.values())
        rows = manifest.table.append_column("rejected", pa.array(reasons, pa.string()))
        precisions = sorted({shard.precision for shard in self.usable_shards()})
        contents = Contents(
            index=stores.write_index(location, rows, self.keys),
            encoder=str(encoder.id.spec),
            encoder_fingerprint=self.fingerprint,
            notice=encoder.id.notice,
            dim=encoder.dim,
            preprocessing=asdict(encoder.preprocessing),
            precision={"stored": "float16", "computed": precisions},
            layout=manifest.layout,
            classes=manifest.classes,
            images=int(self.has_vector.sum()),
            rejected=len(self.rejected),
            data_fingerprint=stores.data_fingerprint(manifest, self.has_vector, self.digests),
            regions=encoder.grid if self.job.regions else None,
        )
        header = header.model_copy(update={"salt": self.salt, "contents": contents})
        write_json(location / HEADER, header)
        if self.rejected:
            count = counted(len(self.rejected), "image")
            log.warning("Left out %s that could not be read. See %s.", count, location / REJECTED)
        if len(precisions) > 1 and "int8" in precisions:
            log.warning(
                "%s mixes %s vectors, which give slightly different predictions. To make them all "
                "alike, embed again with --precision float32.",
                *(location, " and ".join(precisions)),
            )
        manifest = replace(manifest, table=rows)
        return Store(location, contents, manifest, self.keys, header.whole_strips)


def _prune(store: Store, earlier: list[Shard], files: list[Location], record_size: int) -> None:
    """Delete the vectors and indexes that `store` does not use.

    Only shards and files from before this run are touched, so an overlapping run's work is safe.
    """
    current = set(store.contents.shards(store.location, regions=bool(record_size)))
    keys, _, offsets = shards.read_ids(earlier)
    needed = shards.lookup(store.keys[store.embedded], keys) >= 0
    for shard, used in zip(earlier, np.split(needed, offsets[1:]), strict=False):
        with suppress(DamagedShard):
            if shard in current and used.all():
                continue
            if shard in current and used.any():
                entries = shard.entries(record_size, np.flatnonzero(used))
                shards.write_shard(store.location, shard.encoder, shard.precision, entries)
            shard.remove()
    for file in files:
        if stores.INDEX_NAME.fullmatch(file.name) and file.name != store.contents.index:
            file.remove()
