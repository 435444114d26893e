"""Getting images embedded: the shared cache, and the choice between Ray and this process."""

from __future__ import annotations

import hashlib
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ccr_ray import cluster
from ccr_ray.core.errors import InputError
from ccr_ray.core.home import ccr_home
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import UNLABELLED, Rows
from ccr_ray.core.regions import RegionsInMemory
from ccr_ray.data.manifest import Manifest
from ccr_ray.embedding.encoders.precision import AUTO, Precision
from ccr_ray.embedding.maintenance import header_if_whole
from ccr_ray.embedding.shards import shards_of
from ccr_ray.embedding.steps import EmbeddedBatches, Positions, embed_here, has_strips
from ccr_ray.embedding.store import Store
from ccr_ray.embedding.update import Update, update_store
from ccr_ray.io.storage import Location

if TYPE_CHECKING:
    from ccr_ray.embedding.encoders.encoder import Encoder

log = logging.getLogger(__name__)

# On one machine, fewer images than these are embedded sooner without starting Ray.
_FEW_FOR_A_LARGE_ENCODER, _FEW_FOR_A_SMALL_ONE = 1_000, 5_000


def cached_store(
    source: str, encoder: Encoder, precision: str = AUTO, to_learn_from: Manifest | None = None
) -> Location:
    """The store that every command shares for this data set and this encoder.

    Another precision, or another way of resizing long images, gets a store of its own. Training
    on the images `to_learn_from` can use a store that resizes either way, if none of them is long.
    """
    cache = Location.of(os.environ.get("CCR_CACHE") or ccr_home() / "embeddings")
    name = hashlib.sha256(ascii((source, encoder.id.fingerprint)).encode()).hexdigest()[:24]
    if precision != AUTO and _precisions(cache / name, encoder) - {precision}:
        name += f"-{precision}"
    header, whole = header_if_whole(cache / name), encoder.id.whole_strips
    differs = header and encoder.crops and header.whole_strips != whole
    if differs and (to_learn_from is None or has_strips(to_learn_from)):
        name += "-whole" if whole else "-cropped"
    return cache / name


def _precisions(store: Location, encoder: Encoder) -> set[str]:
    return {shard.precision for shard in shards_of(store, encoder.id.fingerprint)}


def fill_store(
    location: Location,
    manifest: Manifest,
    encoder: Encoder,
    options: DataOptions,
    *,
    connect: Callable[[], object] | None = None,
    without_ray_below: int = 0,
    precision: Precision | None = None,
    repair: bool = False,
    borrow_from: Sequence[Location] = (),
    source: str | None = None,
    overwrite: bool = True,
) -> Update:
    """Update a store. Ray is imported, and `connect` called, only if there is work for it.

    A cluster that the user names gets the work from `without_ray_below` images up. `precision`
    stands in for that of `options`. A store keeps its regions, and its way of fitting long images.
    """
    asked, tower = precision or Precision.of(options.precision), encoder.image_tower
    header = header_if_whole(location)
    held = header.contents if header else None
    if header:
        encoder = encoder.with_whole_strips(header.whole_strips)
    regions = options.regions or bool(held and held.regions and tower.has_regions)
    few = _FEW_FOR_A_LARGE_ENCODER if tower.is_large else _FEW_FOR_A_SMALL_ONE
    named = options.address or os.environ.get("RAY_ADDRESS")

    def run(positions: Positions) -> EmbeddedBatches:
        chosen = Precision.of(AUTO, _precisions(location, encoder)) if asked.name == AUTO else asked
        if len(positions) < (without_ray_below if named else few):
            return embed_here(manifest, positions, encoder, chosen, regions)
        if connect is None:
            stack.enter_context(cluster.connect(options.address))
        else:
            connect()
        from ccr_ray.embedding.pipeline import embed_on_ray

        return embed_on_ray(manifest, positions, encoder, chosen, regions)

    with ExitStack() as stack:
        return update_store(
            location,
            manifest,
            encoder,
            run,
            max_rejected=options.max_rejected,
            precision=asked.name if asked.required else None,
            regions=regions,
            repair=repair,
            borrow_from=borrow_from,
            source=source,
            overwrite=overwrite,
        )


def warn_if_embedded_otherwise(store: Store, precision: Precision, whole_strips: bool) -> None:
    """Warn if the store's precision or resizing differs from what image files would get."""
    alike, held = {"float16": "float32"}, store.contents.precisions
    if precision.name != AUTO and len({alike.get(n, n) for n in (*held, precision.name)}) > 1:
        log.warning(
            "%s was embedded in %s, not %s, so predictions differ a little from those for the same "
            "images as files. To change the store, run `ccr embed --precision %s`.",
            *(store.location, " and ".join(held), precision.name, precision.name),
        )
    crops = store.contents.preprocessing.get("resize_mode") == "shortest"
    if crops and store.whole_strips != whole_strips and has_strips(store.manifest):
        log.warning(
            "%s holds only the middle of its long images, as an earlier version embedded them. To "
            "fit them whole, embed the images into a new folder."
            if whole_strips
            else "%s holds its long images whole, but this model was trained on cropped ones. "
            "Give it the image files, or train it again.",
            store.location,
        )


def embed_files(manifest: Manifest, encoder: Encoder, regions: bool = False) -> Rows:
    """Files that a user names are not cached, and none of them may be left out."""
    positions, batches = np.arange(len(manifest)), []
    precision = Precision.preferring(encoder.id.precision)
    for batch in embed_here(manifest, positions, encoder, precision, regions):
        for at, reason in zip(batch["position"], batch["rejected"], strict=True):
            if reason:
                raise InputError(f"Cannot use {manifest.row(at)['id']}: {reason}. Check the file.")
        batches.append(batch)
    vectors = np.concatenate([batch["vector"] for batch in batches])
    rows = Rows(vectors, np.full(len(manifest), UNLABELLED), positions)
    if not regions:
        return rows
    values = encoder.image_tower.codec.unpack(np.concatenate([b["regions"] for b in batches]))
    return replace(rows, regions=RegionsInMemory(encoder.grid, positions, values))
