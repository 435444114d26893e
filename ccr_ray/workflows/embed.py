"""Embed a data set into a store, and fetch encoders."""

from __future__ import annotations

import hashlib
import logging
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ccr_ray import cluster
from ccr_ray.data.detect import read_manifest
from ccr_ray.data.manifest import Manifest
from ccr_ray.data.ready import is_ready
from ccr_ray.embedding.batches import Batches, Positions, embed_here
from ccr_ray.embedding.ownership import check_claimable
from ccr_ray.embedding.store import is_store, read_header
from ccr_ray.embedding.update import Update, update_store
from ccr_ray.embedding.writer import Seconds
from ccr_ray.errors import InputError
from ccr_ray.home import ccr_home
from ccr_ray.options import DEFAULT_ENCODER, DataOptions
from ccr_ray.storage import Location, Where

if TYPE_CHECKING:
    from ccr_ray.embedding.encoders import Encoder

log = logging.getLogger(__name__)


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


@dataclass(frozen=True)
class FetchedEncoder:
    encoder: str
    fingerprint: str
    dim: int
    notice: str | None


def embed(
    data: Where,
    *,
    out: Where,
    encoder: str | None = None,
    max_rejected: float = 0.02,
    address: str | None = None,
) -> EmbedResult:
    """Make the store `out` hold the images of `data`, embedding only those that it lacks.

    The encoder defaults to the store's own, and for a new store to the paper's.
    """
    options = DataOptions(encoder=encoder, max_rejected=max_rejected, address=address)
    location = Location.of(out)
    if is_store(data) or is_ready(data):
        raise InputError(
            f"{Location.of(data)} holds embeddings already. Give it to `ccr train` or `ccr tune` "
            "as it is, or give a data set of images here."
        )
    check_claimable(location)
    manifest = list_images(data)
    if encoder is None and is_store(location) and (contents := read_header(location).contents):
        encoder = contents.encoder
    update = fill_store(location, manifest, driver_encoder(encoder or DEFAULT_ENCODER), options)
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
    )


def fetch_encoder(spec: str) -> FetchedEncoder:
    """Download or build an encoder, so that it loads offline from now on."""
    encoder = driver_encoder(spec)
    encoder.encode_texts(["a photo"])  # Some fetch their tokenizer or text model on first use.
    return FetchedEncoder(
        str(encoder.id.spec), str(encoder.id.fingerprint), encoder.dim, encoder.id.notice
    )


def driver_encoder(spec: str) -> Encoder:
    """On the CPU, which leaves the GPUs to the workers. Importing it takes seconds."""
    from ccr_ray.embedding.encoders import load_encoder

    return load_encoder(spec, "cpu")


def list_images(data: Where) -> Manifest:
    manifest = read_manifest(data)
    for warning in manifest.warnings:
        log.warning("%s", warning)
    return manifest


def cached_store(source: str, encoder: Encoder) -> Location:
    """The store that every command shares for this data set and this encoder."""
    cache = Location.of(os.environ.get("CCR_CACHE") or ccr_home() / "embeddings")
    name = hashlib.sha256(ascii((source, encoder.id.fingerprint)).encode()).hexdigest()[:24]
    return cache / name


def fill_store(
    location: Location,
    manifest: Manifest,
    encoder: Encoder,
    options: DataOptions,
    *,
    connect: Callable[[], object] | None = None,
    without_ray_below: int = 0,
) -> Update:
    """Update a store. Ray is imported, and `connect` called, only if there is work for it."""

    def run(positions: Positions) -> Batches:
        if len(positions) < without_ray_below:
            return embed_here(manifest, positions, encoder)
        if connect is None:
            stack.enter_context(cluster.connect(options.address))
        else:
            connect()
        from ccr_ray.embedding.pipeline import embed_on_ray

        return embed_on_ray(manifest, positions, encoder)

    with ExitStack() as stack:
        return update_store(location, manifest, encoder, run, max_rejected=options.max_rejected)
