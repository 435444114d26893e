"""From DATA and a concept file to vectors of one encoder, ready to learn from or to classify."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ccr_ray.data.concepts import ConceptList, drop_class_names, read_concepts, readable_class_name
from ccr_ray.data.detect import manifest_of_files
from ccr_ray.data.manifest import Manifest
from ccr_ray.data.ready import ReadyEmbeddings, is_ready, read_ready
from ccr_ray.data.splits import arrange
from ccr_ray.embedding.batches import embed_here
from ccr_ray.embedding.ownership import check_claimable
from ccr_ray.embedding.store import Store, is_store, open_store
from ccr_ray.errors import InputError
from ccr_ray.options import DataOptions
from ccr_ray.problem import UNLABELLED, Carving, Concepts, EncoderId, Images, Problem, Rows
from ccr_ray.storage import Location, Where
from ccr_ray.workflows import sources
from ccr_ray.workflows.embed import cached_store, fill_store, list_images
from ccr_ray.workflows.pairing import Side, pair

if TYPE_CHECKING:
    from ccr_ray.embedding.encoders import Encoder

log = logging.getLogger(__name__)

FEW_IMAGES = 2_000  # Fewer are embedded sooner in this process than by starting Ray.

Source = Manifest | Store | ReadyEmbeddings


@dataclass(frozen=True)
class EmbeddedData:
    """DATA as it is: its own splits and classes, with unlabelled rows too."""

    classes: tuple[str, ...]
    splits: dict[str, Rows]  # Those that it has. Images in no named split are in train.
    images: Images
    groups: NDArray[Any] | None  # by position
    encoder: EncoderId


def load_problem(
    data: Where,
    concepts: Where,
    options: DataOptions,
    *,
    store: Where | None = None,
    connect: Callable[[], object] | None = None,
) -> Problem:
    """Read DATA and the concepts, embedding whatever is not embedded yet.

    Images go through `store`, by default one in the shared cache. If some need embedding,
    `connect` is called and must leave Ray initialised; without it, Ray is up only meanwhile.
    """
    listed = read_concepts(concepts)
    return pose(
        data, listed, _concept_side(listed, concepts), options, store=store, connect=connect
    )


def pose(
    data: Where,
    listed: ConceptList,
    side: Side,
    options: DataOptions,
    *,
    store: Where | None = None,
    connect: Callable[[], object] | None = None,
) -> Problem:
    """`load_problem` for concepts that are already read. `side` says whose vectors they are."""
    source = _open(data)
    classes = _classes(source)
    if options.drop_class_names:
        listed = drop_class_names(listed, classes)
    for warning in listed.warnings:
        log.warning("%s", warning)
    if isinstance(source, Manifest):
        _check_learnable(source, data)
        if store is not None:
            check_claimable(Location.of(store))
    identity, encoder = pair(_side(source, data), side, options.encoder)

    vectors, class_vectors = listed.vectors, getattr(source, "class_vectors", None)
    if encoder is not None:
        vectors = encoder.encode_texts(listed.names) if vectors is None else vectors
        prompts = [f"a photo of a {readable_class_name(name)}" for name in classes]
        class_vectors = encoder.encode_texts(prompts)
    assert vectors is not None  # `pair` loads an encoder for whatever has no vectors.
    if isinstance(source, Manifest):
        assert encoder is not None
        place = Location.of(store or cached_store(str(Location.of(data)), encoder))
        source = fill_store(place, source, encoder, options, connect=connect).store

    splits, images, fingerprint = _arranged(source, options)
    if len(np.unique(splits["train"].y)) < 2:
        raise _one_class(data)
    given = [] if listed.vectors is None else [listed.vectors.astype(np.float16)]
    return Problem(
        classes=classes,
        train=splits["train"],
        val=splits["val"],
        test=splits.get("test"),
        concepts=Concepts(listed.names, vectors),
        encoder=identity,
        images=images,
        data_fingerprint=fingerprint,
        concepts_fingerprint=sources.fingerprint_of(listed.names, *given),
        class_vectors=class_vectors,
        carving=Carving(
            options.seed, options.val_fraction, options.train_fraction, splits["val"].digest()
        ),
    )


def load_rows(
    data: Where | Sequence[Where], *, encoder: EncoderId, dim: int, options: DataOptions
) -> EmbeddedData:
    """Any DATA, or some image files, as vectors for a model with this encoder and width."""
    source: Source
    if isinstance(data, Sequence) and not isinstance(data, str):
        source = manifest_of_files(data)
        name = sources.fingerprint_of([str(Location.of(file)) for file in data])
        side = Side("the images", "images")
    else:
        source, name = _open(data), str(Location.of(data))
        side = _side(source, data)
    identity, loaded = pair(side, Side("the model", "model", encoder, dim), options.encoder)

    if isinstance(source, ReadyEmbeddings):
        images = sources.NoImages.of(source)
        return EmbeddedData(source.classes, source.splits, images, None, identity)
    if isinstance(source, Manifest):
        assert loaded is not None
        named = source.layout == "files"
        if named and len(source) < FEW_IMAGES:
            rows = {"train": _embed_files(source, loaded)}
            return EmbeddedData((), rows, sources.ManifestImages(source), None, identity)
        options = replace(options, max_rejected=0) if named else options
        place = cached_store(name, loaded)
        source = fill_store(place, source, loaded, options, without_ray_below=FEW_IMAGES).store
    manifest = source.manifest
    return EmbeddedData(
        classes=manifest.classes,
        splits=sources.with_vectors(source, sources.labels_by_split(manifest, source.embedded)),
        images=sources.ManifestImages(manifest),
        groups=sources.groups_of(manifest),
        encoder=identity,
    )


def _open(data: Where) -> Source:
    if is_store(data):
        return open_store(data)
    return read_ready(data) if is_ready(data) else list_images(data)


def _classes(source: Source) -> tuple[str, ...]:
    return source.manifest.classes if isinstance(source, Store) else source.classes


def _side(source: Source, data: Where) -> Side:
    name = str(Location.of(data))
    if isinstance(source, Manifest):
        return Side(name, "images")
    if isinstance(source, Store):
        return Side(name, "store", source.encoder, source.contents.dim)
    width = next(iter(source.splits.values())).x.shape[1]
    return Side(name, "ready", EncoderId(source.encoder), width)


def _concept_side(listed: ConceptList, concepts: Where) -> Side:
    name = str(Location.of(concepts))
    if listed.vectors is None:
        return Side(name, "text")
    return Side(name, "ready", EncoderId(listed.encoder), listed.vectors.shape[1])


def _check_learnable(manifest: Manifest, data: Where) -> None:
    """What would otherwise be found only after every image is embedded."""
    train = sources.labels_by_split(manifest, np.ones(len(manifest), bool)).get("train")
    if train is None or len(np.setdiff1d(train.y, [UNLABELLED])) < 2:
        raise _one_class(data)


def _one_class(data: Where) -> InputError:
    return InputError(
        f"{Location.of(data)} needs labelled train images of two or more classes. Put the images "
        "in a folder for each class, or give a table with a label column. `ccr check` shows what "
        "was found."
    )


def _arranged(
    source: Store | ReadyEmbeddings, options: DataOptions
) -> tuple[dict[str, Rows], Images, str]:
    """Train, val and perhaps test; the way back to the pictures; and the data's fingerprint."""

    def three(splits: dict[str, Rows], groups: NDArray[Any] | None) -> dict[str, Rows]:
        train, val, test = arrange(
            splits,
            groups=groups,
            val_fraction=options.val_fraction,
            train_fraction=options.train_fraction,
            seed=options.seed,
        )
        return {"train": train, "val": val} | ({} if test is None else {"test": test})

    if isinstance(source, ReadyEmbeddings):
        arrays = [array for rows in source.splits.values() for array in (rows.x, rows.y)]
        fingerprint = sources.fingerprint_of([source.classes, list(source.splits)], *arrays)
        return three(source.splits, None), sources.NoImages.of(source), fingerprint
    manifest = source.manifest
    chosen = three(sources.labels_by_split(manifest, source.embedded), sources.groups_of(manifest))
    images = sources.ManifestImages(manifest)
    return sources.with_vectors(source, chosen), images, source.contents.data_fingerprint


def _embed_files(manifest: Manifest, encoder: Encoder) -> Rows:
    """Files that a user names are not cached, and none of them may be left out."""
    positions = np.arange(len(manifest))
    vectors = np.empty((len(manifest), encoder.dim), np.float16)
    for batch in embed_here(manifest, positions, encoder):
        for at, reason in zip(batch["position"], batch["rejected"], strict=True):
            if reason:
                raise InputError(f"Cannot use {manifest.row(at)['id']}: {reason}. Check the file.")
        vectors[batch["position"]] = batch["vector"]
    return Rows(vectors, np.full(len(manifest), UNLABELLED), positions)
