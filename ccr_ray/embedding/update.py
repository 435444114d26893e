"""Bring a store up to date with a data set, embedding only what it lacks."""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ccr_ray.core.errors import InputError
from ccr_ray.core.progress import progress
from ccr_ray.data.images import ImageReader, RejectedImage
from ccr_ray.data.manifest import MISSING, Manifest
from ccr_ray.data.names import counted
from ccr_ray.embedding import store as stores
from ccr_ray.embedding.maintenance import claimed, header_if_whole, prune
from ccr_ray.embedding.shards import (
    DIGEST_BYTES,
    KEY,
    DamagedShard,
    KeyIndex,
    Keys,
    Shard,
    copy_rows,
    list_shards,
    shards_of,
)
from ccr_ray.embedding.steps import KILLER, EmbeddedBatches, Positions, content_digests, spread
from ccr_ray.embedding.store import Contents, Store, StoreInfo
from ccr_ray.embedding.writer import Seconds, ShardWriter
from ccr_ray.io.formats import write_csv, write_json
from ccr_ray.io.redaction import redact
from ccr_ray.io.storage import Location

if TYPE_CHECKING:
    from ccr_ray.embedding.encoders.encoder import Encoder

log = logging.getLogger(__name__)

_MOST_CHECKED_IN_PASSING = 50_000  # Up to this many images, every run checks all their regions.


@dataclass(frozen=True)
class Update:
    store: Store
    embedded: int
    reused: int
    seconds: Seconds


@dataclass(frozen=True)
class _Wanted:
    """The shards that can serve an update."""

    encoder: str | None  # its fingerprint
    precision: str | None  # None: any
    record_size: int | None  # of an image's regions; None: they are not needed
    check_regions: bool  # in full, and not only that their files are not cut short

    def shards(self, store: Location) -> list[Shard]:
        return shards_of(store, self.encoder, self.precision, regions=bool(self.record_size))


@dataclass(frozen=True)
class _StoredRows:
    """What the shards hold of a manifest's rows."""

    salt: str
    keys: Keys
    held: NDArray[np.bool_]
    digests: NDArray[np.uint8]


def update_store(
    location: Location,
    manifest: Manifest,
    encoder: Encoder,
    embed: Callable[[Positions], EmbeddedBatches],
    *,
    max_rejected: float,
    precision: str | None = None,
    regions: bool = False,
    repair: bool = False,
    borrow_from: Sequence[Location] = (),
    source: str | None = None,
    overwrite: bool = True,
) -> Update:
    """Call `embed` with the rows of the manifest that have no vector yet, if there are any.

    Vectors in another precision than `precision`, or without the `regions` asked for, are replaced.
    `repair` reads all regions, however many, to find damage. Vectors that the stores in
    `borrow_from` hold are copied. Only `overwrite` deletes vectors of other DATA than `source`.
    """
    wanted = _Wanted(
        encoder.id.fingerprint,
        precision,
        encoder.image_tower.codec.size if regions else None,
        repair or len(manifest) <= _MOST_CHECKED_IN_PASSING,
    )
    root = str(manifest.root)
    new = StoreInfo(root=root, salt=root, source=source, whole_strips=encoder.id.whole_strips)
    with claimed(location, new) as header:
        if not header.contents and _lost_its_header(location, encoder):
            raise InputError(
                f"{location / stores.HEADER} was damaged, and the store's vectors are not from "
                f"{encoder.id.spec}. Pass the --encoder that made them, or embed into a new folder."
            )
        earlier = list_shards(location), location.children()
        stock = _stored_rows(location, manifest, header.salt, wanted)
        if header.root != root and not _same_images(manifest, stock):
            stock = _stored_rows(location, manifest, root, wanted)
        renamed, lost = _match_by_content(location, manifest, stock)
        if lost and not overwrite and not _same_data(header, new, manifest, stock):
            raise InputError(
                f"{location} holds the vectors of {counted(lost, 'image')} from "
                f"{header.source or header.root} that are not in {source}. Choose another --out, "
                "or pass --overwrite to delete them."
            )
        _warn_of_replacing(location, header, encoder, precision)
        _copy(wanted.shards(location), "digests", renamed, location, stock, wanted)
        for other in borrow_from:
            _borrow(other, location, manifest, stock, wanted, encoder)
        reused = int(stock.held.sum())
        rejected = _known_rejections(location, manifest, encoder, stock)
        missing = np.setdiff1d(np.flatnonzero(~stock.held), list(rejected)).astype(np.int64)

        def stop_if_too_many() -> None:
            if len(rejected) > max_rejected * len(manifest):
                raise _too_many(location, manifest, rejected, max_rejected)

        stop_if_too_many()
        with ShardWriter(location, str(encoder.id.fingerprint), stock.keys) as writer:
            if len(missing):
                log.info("Embedding %s with %s.", counted(len(missing), "image"), encoder.id.spec)
                with (
                    progress("Embedding", len(missing), unit="images") as advance,
                    closing(embed(missing)) as batches,
                ):
                    for batch in batches:
                        writer.add(batch)
                        good, at = batch["rejected"] == "", batch["position"]
                        stock.held[at[good]], stock.digests[at] = True, batch["digest"]
                        rejected.update(zip(at[~good], batch["rejected"][~good], strict=True))
                        advance(len(at))
                        stop_if_too_many()
        began = time.perf_counter()
        store = _commit(location, new, manifest, encoder, stock, rejected, wanted)
        prune(store, *earlier, wanted.record_size)
        seconds = writer.seconds()
        seconds = replace(seconds, writing=seconds.writing + time.perf_counter() - began)
    if rejected:
        log.warning(
            "%s could not be read and got no vector. %s lists the reasons.",
            counted(len(rejected), "image"),
            location / stores.REJECTED,
        )
    if len(mixed := store.contents.precisions) > 1 and "int8" in mixed:
        log.warning(
            "%s mixes %s vectors, which give slightly different predictions. To make them all "
            "alike, embed again with --precision float32.",
            location,
            " and ".join(mixed),
        )
    return Update(store, store.contents.images - reused, reused, seconds)


def _lost_its_header(location: Location, encoder: Encoder) -> bool:
    """Whether this is a finished store of another encoder, whose header has been lost."""
    finished = any(stores.INDEX_NAME.fullmatch(file.name) for file in location.children())
    return finished and not shards_of(location, encoder.id.fingerprint)


def _stored_rows(location: Location, manifest: Manifest, salt: str, wanted: _Wanted) -> _StoredRows:
    keys = stores.keys_of(manifest, salt)
    held, digests = np.zeros(len(keys), bool), np.zeros((len(keys), DIGEST_BYTES), np.uint8)
    index = KeyIndex(keys)
    for shard in wanted.shards(location):
        try:
            # Reading the vectors checks them, so that a damaged shard is embedded again.
            shard_keys, shard_digests, _ = shard.read("keys", "digests", "vectors")
            if wanted.record_size:
                rows = np.arange(len(shard_keys))
                shard.records(rows if wanted.check_regions else rows[-1:], wanted.record_size)
        except DamagedShard as error:
            log.warning("A shard is damaged, so its images are embedded again (%s).", error)
            shard.remove()
            continue
        known, at = index.match(shard_keys)
        held[at], digests[at] = True, shard_digests[known]
    return _StoredRows(salt, keys, held, digests)


def _match_by_content(
    location: Location, manifest: Manifest, stock: _StoredRows
) -> tuple[Keys, int]:
    """Finds the images that the store holds under other names, as after a copy or a rename.

    Returns each row's digest, where it was worth reading, and how many stored images no row has.
    """
    index, known = KeyIndex(stock.keys), np.zeros(len(manifest), bool)
    unused, kept = [np.empty(0, KEY)], [np.empty(0, KEY)]
    for shard in list_shards(location):
        with suppress(DamagedShard):
            keys, held = shard.read("keys", "digests")
            used, at = index.match(keys)
            known[at] = True
            unused.append(_as_keys(held[~used]))
            kept.append(_as_keys(held[used]))
    spare, digests = np.unique(np.concatenate(unused)), np.zeros(len(manifest), KEY)
    unknown = np.flatnonzero(~known)
    if len(spare) and np.isin(_as_keys(content_digests(manifest, spread(unknown))), spare).any():
        digests[unknown] = _as_keys(content_digests(manifest, unknown))
    return digests, len(np.setdiff1d(spare, np.concatenate([digests, *kept])))


def _as_keys(digests: NDArray[np.uint8]) -> Keys:
    return np.ascontiguousarray(digests).view(KEY)[:, 0]


def _same_data(old: StoreInfo, new: StoreInfo, manifest: Manifest, stock: _StoredRows) -> bool:
    """Whether this is the DATA that was embedded before, in the same place or moved."""
    if old.root == new.root and old.source:
        return old.source == new.source
    alike = stock.held.any() and (not old.contents or old.contents.layout == manifest.layout)
    return bool(alike) and (old.root == new.root or not Location.of(old.root).exists())


def _same_images(manifest: Manifest, stock: _StoredRows) -> bool:
    """Whether the data set has moved, rather than another having the same names and stamps."""
    sample = spread(np.flatnonzero(stock.held))
    return len(sample) > 0 and np.array_equal(
        content_digests(manifest, sample), stock.digests[sample]
    )


def _warn_of_replacing(
    location: Location, header: StoreInfo, encoder: Encoder, precision: str | None
) -> None:
    if header.contents and header.contents.encoder_fingerprint != encoder.id.fingerprint:
        old, new = header.contents.encoder, encoder.id.spec
        log.warning("Replacing the vectors of %s in %s with those of %s.", old, location, new)
    held = {shard.precision for shard in shards_of(location, encoder.id.fingerprint)}
    if precision and (others := sorted(held - {precision})):
        log.warning("Replacing the %s vectors in %s with %s.", others[0], location, precision)


def _borrow(
    other: Location,
    location: Location,
    manifest: Manifest,
    stock: _StoredRows,
    wanted: _Wanted,
    encoder: Encoder,
) -> None:
    """Copy the rows that `stock` lacks from another store that embedded them in the same way."""
    header = None if stock.held.all() or other == location else header_if_whole(other)
    if header is None or header.root != str(manifest.root):
        return
    if encoder.crops and header.whole_strips != encoder.id.whole_strips:
        return
    shards = wanted.shards(other)
    precisions = {shard.precision for shard in wanted.shards(location) or shards[:1]}
    alike = [shard for shard in shards if precisions == {shard.precision}]
    _copy(alike, "keys", stores.keys_of(manifest, header.salt), location, stock, wanted)


def _copy(
    shards: list[Shard],
    column: Literal["keys", "digests"],
    values: Keys,
    location: Location,
    stock: _StoredRows,
    wanted: _Wanted,
) -> None:
    """Give each row that `stock` lacks the vector whose `column` holds that row's value."""
    for shard in shards:
        lacking = np.flatnonzero(~stock.held & (values != b""))
        if not len(lacking):
            return
        with suppress(DamagedShard):
            keys, digests = shard.read("keys", "digests")
            index = KeyIndex(keys if column == "keys" else _as_keys(digests))
            found, rows = index.match(values[lacking])
            at, rows = lacking[found][np.argsort(rows)], np.sort(rows)
            if len(rows):
                copy_rows(shard, rows, stock.keys[at], location, wanted.record_size)
                stock.held[at], stock.digests[at] = True, digests[rows]


def _known_rejections(
    location: Location, manifest: Manifest, encoder: Encoder, stock: _StoredRows
) -> dict[int, str]:
    """Images that need no Ray to be rejected: missing ones, and those that failed before."""
    absent = np.flatnonzero(np.asarray(pc.equal(manifest.table["stamp"], MISSING)))
    rejected = dict.fromkeys(absent.tolist(), "the file is missing")
    try:
        before = stores.open_store(location)
    except stores.IncompleteStore:
        return rejected
    failed = np.flatnonzero(~before.embedded)
    known, positions = KeyIndex(stock.keys).match(before.keys[failed])
    reasons = before.manifest.table["rejected"].take(failed[known]).to_pylist()
    reader = ImageReader(manifest.root)
    for at, reason in zip(positions.tolist(), reasons, strict=True):
        if at in rejected or stock.held[at]:
            continue
        if reason == KILLER:
            rejected[at] = reason
            continue
        # Try again, since a cause such as a lost connection leaves the file unchanged.
        try:
            reader.read(manifest.row(at))
        except RejectedImage as rejection:
            rejected[at] = str(rejection)
    return rejected


def _write_rejected(location: Location, manifest: Manifest, rejected: dict[int, str]) -> None:
    def lines() -> Iterator[tuple[str, ...]]:
        for at in sorted(rejected):
            row = manifest.row(at)
            yield *map(redact_uri, (row["id"], row["path"])), row["split"], redact_uri(rejected[at])

    def redact_uri(text: str) -> str:
        return redact(text) if "://" in text else text

    write_csv(location / stores.REJECTED, ("id", "path", "split", "reason"), lines())


def _too_many(
    location: Location, manifest: Manifest, rejected: dict[int, str], limit: float
) -> InputError:
    _write_rejected(location, manifest, rejected)
    reason, count = Counter(rejected.values()).most_common(1)[0]
    example = manifest.row(next(at for at in sorted(rejected) if rejected[at] == reason))["id"]
    return InputError(
        f"At least {len(rejected):,} of the {counted(len(manifest), 'image')} in {manifest.root} "
        f"cannot be used, which is over the limit of {100 * limit:g}%. The most common reason "
        f"({count:,}, such as {example}): {reason}. {location / stores.REJECTED} lists them. "
        "Repair them or raise --max-rejected, and run the command again. Finished work is kept."
    )


def _commit(
    location: Location,
    header: StoreInfo,
    manifest: Manifest,
    encoder: Encoder,
    stock: _StoredRows,
    rejected: dict[int, str],
    wanted: _Wanted,
) -> Store:
    _write_rejected(location, manifest, rejected)
    if not stock.held.any():
        raise InputError(
            f"No image in {manifest.root} can be read. {location / stores.REJECTED} says why."
        )
    reasons = np.full(len(manifest), None, object)
    reasons[list(rejected)] = list(rejected.values())
    rows = manifest.table.append_column("rejected", pa.array(reasons, pa.string()))
    computed = sorted({shard.precision for shard in wanted.shards(location)})
    contents = Contents(
        index=stores.write_index(location, rows, stock.keys),
        encoder=str(encoder.id.spec),
        encoder_fingerprint=str(encoder.id.fingerprint),
        notice=encoder.id.notice,
        dim=encoder.dim,
        preprocessing=asdict(encoder.preprocessing),
        precision={"stored": "float16", "computed": computed},
        layout=manifest.layout,
        classes=manifest.classes,
        images=int(stock.held.sum()),
        rejected=len(rejected),
        data_fingerprint=stores.data_fingerprint(manifest, stock.held, stock.digests),
        regions=encoder.grid if wanted.record_size else None,
    )
    header = header.model_copy(update={"salt": stock.salt, "contents": contents})
    write_json(location / stores.HEADER, header)
    return Store(location, contents, replace(manifest, table=rows), stock.keys, header.whole_strips)
