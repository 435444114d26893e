"""Gets images embedded: chooses their store in the cache, and between Ray and this process."""

from __future__ import annotations

import hashlib
import logging
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

import numpy as np

from ccr_ray import cluster
from ccr_ray.core.errors import InputError
from ccr_ray.core.home import ccr_home
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import UNLABELLED, Rows
from ccr_ray.core.regions import RegionsInMemory, is_strip
from ccr_ray.data.images import ImageReader, RejectedImage
from ccr_ray.data.manifest import Manifest
from ccr_ray.embedding.encoders.precision import AUTO, Precision
from ccr_ray.embedding.shards import Indices
from ccr_ray.embedding.steps import Batches, Job, embed_here, sample
from ccr_ray.embedding.store import Store, precisions_in, read_header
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
    """The store in the cache that all commands share for this data set and this encoder.

    Another precision, or another way of resizing long images, gets a store of its own. Training
    on the images `to_learn_from` can use a store that resizes either way, if none of them is long.
    """
    cache = Location.of(os.environ.get("CCR_CACHE") or ccr_home() / "embeddings")
    name = hashlib.sha256(ascii((source, encoder.id.fingerprint)).encode()).hexdigest()[:24]
    if precision != AUTO and precisions_in(cache / name, encoder.id.fingerprint) - {precision}:
        name += f"-{precision}"
    header, whole = read_header(cache / name), encoder.id.whole_strips
    differs = header and encoder.crops and header.whole_strips != whole
    if differs and (to_learn_from is None or _has_strips(to_learn_from)):
        name += "-whole" if whole else "-cropped"
    return cache / name


def fill_store(
    location: Location,
    manifest: Manifest,
    encoder: Encoder,
    options: DataOptions,
    *,
    connect: Callable[[], object] | None = None,
    without_ray_below: int = 0,
    precision: Precision | None = None,
    source: str | None = None,
    overwrite: bool = True,
) -> Update:
    """Update a store. Ray is imported, and `connect` called, only if there is work for it.

    A cluster that the user names is used for `without_ray_below` images or more. `precision`
    overrides that of `options`. `source` is the DATA of `ccr embed`, whose cached vectors are
    reused. A store keeps its regions, and its way of resizing long images.
    """
    tower, regions, cache = encoder.image_tower, options.regions, None
    if header := read_header(location):
        encoder = encoder.with_whole_strips(header.whole_strips)
        regions |= bool(header.contents and header.contents.regions and tower.has_regions)
    if source:
        wanted = Precision.of(options.precision, precisions_in(location, encoder.id.fingerprint))
        cache = cached_store(source, encoder, wanted.name)
    if not (options.address or os.environ.get("RAY_ADDRESS")):
        without_ray_below = _FEW_FOR_A_LARGE_ENCODER if tower.is_large else _FEW_FOR_A_SMALL_ONE

    def embed(job: Job, positions: Indices) -> Batches:
        if len(positions) < without_ray_below:
            return embed_here(job, positions)
        if connect is None:
            connection.enter_context(cluster.connect(options.address))
        else:
            connect()
        from ccr_ray.embedding.pipeline import embed_on_ray

        return embed_on_ray(job, positions)

    with ExitStack() as connection:
        return update_store(
            location,
            Job(manifest, encoder, precision or Precision.of(options.precision), regions),
            embed,
            max_rejected=options.max_rejected,
            source=source,
            overwrite=overwrite,
            cache=cache,
        )


def warn_if_embedded_otherwise(store: Store, precision: Precision, whole_strips: bool) -> None:
    """Warn if the store's precision or resizing differs from what image files would get."""
    alike, stored = {"float16": "float32"}, store.contents.precisions
    if precision.name != AUTO and len({alike.get(n, n) for n in (*stored, precision.name)}) > 1:
        log.warning(
            "%s was embedded in %s, not %s, so predictions differ a little from those for the same "
            "images as files. To change the store, run `ccr embed --precision %s`.",
            *(store.location, " and ".join(stored), precision.name, precision.name),
        )
    crops = store.contents.preprocessing.get("resize_mode") == "shortest"
    if crops and store.whole_strips != whole_strips and _has_strips(store.manifest):
        log.warning(
            "%s holds only the middle of its long images, as an earlier version embedded them. To "
            "fit them whole, embed the images into a new folder."
            if whole_strips
            else "%s holds its long images whole, but this model was trained on cropped ones. "
            "Give it the image files, or train it again.",
            store.location,
        )


def _has_strips(manifest: Manifest) -> bool:
    """Whether a sample of the images includes one that is long and narrow."""
    reader = ImageReader(manifest.root)
    for at in sample(np.arange(len(manifest))):
        with suppress(RejectedImage):
            if is_strip(reader.read(manifest.row(at)).size):
                return True
    return False


def embed_files(manifest: Manifest, encoder: Encoder, regions: bool = False) -> Rows:
    """Embed files that a user names, without a store. An unreadable one is an error."""
    positions, batches, cells = np.arange(len(manifest)), [], None
    precision = Precision(encoder.id.precision or "float16")  # On a CPU, that gives float32.
    for batch in embed_here(Job(manifest, encoder, precision, regions), positions):
        for at, reason in zip(batch["position"], batch["rejected"], strict=True):
            if reason:
                raise InputError(f"Cannot use {manifest.row(at)['id']}: {reason}. Check the file.")
        batches.append(batch)
    if regions:
        values = encoder.image_tower.codec.unpack(np.concatenate([b["regions"] for b in batches]))
        cells = RegionsInMemory(encoder.grid, positions, values)
    vectors = np.concatenate([batch["vector"] for batch in batches])
    return Rows(vectors, np.full(len(manifest), UNLABELLED), positions, cells)
