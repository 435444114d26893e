"""`ccr embed`: embed a data set into a store."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.data.ready import is_ready
from ccr_ray.embedding.encoders.precision import Precision
from ccr_ray.embedding.steps import Seconds
from ccr_ray.embedding.store import is_store, read_header
from ccr_ray.embedding.update import check_claimable
from ccr_ray.inputs.loading import default_encoder
from ccr_ray.inputs.pairing import cpu_encoder
from ccr_ray.inputs.sources import list_images
from ccr_ray.inputs.stores import fill_store, warn_if_embedded_otherwise
from ccr_ray.io.storage import Location, Where


@dataclass(frozen=True)
class EmbedResult:
    store: str
    embedded: int
    reused: int
    rejected: int
    encoder: str
    notice: str | None
    seconds: Seconds
    images_per_second: float | None  # after start-up; None when nothing was embedded
    precision: str  # in which the vectors were computed; several are joined by " and "
    regions: int  # how many the store holds for each image


def embed(
    data: Where,
    *,
    out: Where,
    options: DataOptions | None = None,
    regions: bool = False,
    overwrite: bool = False,
) -> EmbedResult:
    """Make the store `out` hold the images of `data`, embedding only those that it lacks.

    `regions` adds each image's regions, which `grounded` needs. The encoder defaults to the
    store's own, and for a new store to the paper's, or with regions to `siglip2`. `overwrite`
    allows deleting the vectors of another data set.
    """
    options, location = options or DataOptions(), Location.of(out)
    options = replace(options, regions=regions or options.regions)
    if is_store(data) or is_ready(data):
        raise InputError(
            f"{Location.of(data)} holds embeddings already. Give it to `ccr train` or `ccr tune` "
            "as it is, or give a data set of images here."
        )
    Precision.of(options.precision)  # Refuses a misspelling before the slow steps.
    check_claimable(location)
    manifest, header = list_images(data, options), read_header(location)
    stored = header.contents.encoder if header and header.contents else None
    encoder = cpu_encoder(options.encoder or stored or default_encoder(options))
    source = str(Location.of(data))
    update = fill_store(location, manifest, encoder, options, source=source, overwrite=overwrite)
    warn_if_embedded_otherwise(update.store, Precision(), whole_strips=True)
    contents = update.store.contents
    return EmbedResult(
        store=str(location),
        embedded=update.embedded,
        reused=update.reused,
        rejected=contents.rejected,
        encoder=contents.encoder,
        notice=contents.notice,
        seconds=update.seconds,
        images_per_second=update.embedded / update.seconds.streaming if update.embedded else None,
        precision=" and ".join(contents.precisions),
        regions=len(contents.regions or ()),
    )
