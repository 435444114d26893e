"""From DATA and a concept file to vectors of one encoder, ready to learn from or to classify."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DEFAULT_ENCODER, REGIONS_ENCODER, DataOptions
from ccr_ray.core.problem import EncoderId, Images, Problem, Rows, SplitConfig
from ccr_ray.data.concepts import ConceptList, drop_class_names, read_concepts
from ccr_ray.data.detect import manifest_of_files
from ccr_ray.data.manifest import Manifest
from ccr_ray.data.ready import ReadyEmbeddings
from ccr_ray.embedding.encoders.precision import AUTO, Precision
from ccr_ray.embedding.store import Store
from ccr_ray.embedding.stored_regions import regions_of
from ccr_ray.inputs import sources
from ccr_ray.inputs.background import background_for
from ccr_ray.inputs.candidates import candidates, class_vectors, needs_background
from ccr_ray.inputs.pairing import VectorSource, shared_encoder
from ccr_ray.inputs.references import load_references
from ccr_ray.inputs.splitting import check_trainable, has_own_val, split_data
from ccr_ray.inputs.stores import cached_store, embed_files, fill_store, warn_if_embedded_otherwise
from ccr_ray.io.storage import Location, Where

if TYPE_CHECKING:
    from ccr_ray.embedding.encoders.encoder import Encoder

log = logging.getLogger(__name__)

FEW_IMAGES = 2_000  # Fewer are embedded sooner in this process than by starting Ray.


@dataclass(frozen=True)
class EmbeddedData:
    """DATA as it is: its own splits and classes, with unlabelled rows too."""

    classes: tuple[str, ...]
    splits: dict[str, Rows]  # Those that it has. Images in no named split are in train.
    images: Images
    groups: NDArray[Any] | None  # by position
    encoder: EncoderId
    loaded: Encoder | None = None  # the encoder itself, if it had images to embed


def load_problem(
    data: Where,
    concepts: Where,
    options: DataOptions,
    *,
    connect: Callable[[], object] | None = None,
) -> Problem:
    """Read DATA and the concepts, embedding whatever is not embedded yet.

    Images go through a store in the cache. If Ray is needed, `connect` is called and must leave
    it running. Without `connect`, Ray runs only while the images are embedded.
    """
    listed = read_concepts(concepts, options)
    phrases = sources.concept_source(listed, concepts)
    return build_problem(data, listed, phrases, options, connect=connect)


def build_problem(
    data: Where,
    listed: ConceptList,
    phrases: VectorSource,
    options: DataOptions,
    *,
    connect: Callable[[], object] | None = None,
    background: bool = True,
    source: sources.Source | None = None,  # DATA, if it is already open
) -> Problem:
    """`load_problem` for concepts that are already read. A saved model needs no `background`."""
    source = sources.open_data(data, options) if source is None else source
    _check_regions(source, data, options)
    classes = sources.classes_of(source)
    if options.drop_class_names and listed.origin == "list":
        listed = drop_class_names(listed, classes)
    for warning in listed.warnings:
        log.warning("%s", warning)
    check_trainable(source, data, options)
    identity, encoder = shared_encoder(
        sources.data_source(source, data), phrases, options.encoder, default_encoder(options)
    )
    precision = _precision(options, phrases.encoder)
    log.info("Encoder: %s.", identity.spec or "unknown")

    background = background and needs_background(listed, regions=options.regions)
    general = background_for(identity, encoder) if background else None
    concepts = candidates(listed, classes, encoder, general)
    names = class_vectors(classes, encoder) if encoder else getattr(source, "class_vectors", None)
    references = load_references(listed.names, classes, options)
    if isinstance(source, Manifest):
        assert encoder is not None
        place = cached_store(str(Location.of(data)), encoder, precision.name, source)
        source = fill_store(
            place, source, encoder, options, connect=connect, precision=precision
        ).store
        check_trainable(source, data, options)  # Some images may have been unreadable.
    elif isinstance(source, Store):
        whole_strips = phrases.kind != "model" or phrases.encoder.whole_strips
        warn_if_embedded_otherwise(source, precision, whole_strips)
    if isinstance(source, Store):
        identity = replace(source.encoder, spec=identity.spec)

    splits, images, fingerprint = split_data(source, options)
    groups = sources.groups_of(source.manifest, options) if isinstance(source, Store) else None
    given = [] if listed.vectors is None else [listed.vectors.astype(np.float16)]
    return Problem(
        classes=classes,
        train=splits["train"],
        val=splits["val"],
        test=splits.get("test"),
        concepts=concepts,
        encoder=identity,
        images=images,
        data_fingerprint=fingerprint,
        concepts_fingerprint=sources.fingerprint_of(listed.names, *given),
        class_vectors=names,
        split_config=SplitConfig(
            options.seed,
            options.val_fraction,
            options.train_fraction,
            splits["val"].digest(),
            options.group_duplicates,
            options.group_folders,
            list(options.added_classes),
        ),
        references=references,
        train_groups=None if groups is None else groups[splits["train"].positions],
        val_groups=None if groups is None else groups[splits["val"].positions],
        has_own_val=has_own_val(source),
    )


def load_rows(
    data: Where | Sequence[Where],
    *,
    encoder: EncoderId,
    dim: int,
    options: DataOptions,
    labelled: bool = False,
) -> EmbeddedData:
    """Any DATA, or some image files, as vectors for a model with this encoder and width."""
    source: sources.Source
    if isinstance(data, Sequence) and not isinstance(data, str):
        source = manifest_of_files(data)
        name = sources.fingerprint_of([str(Location.of(file)) for file in data])
        pictures = VectorSource("the images", "images")
    else:
        source, name = sources.open_data(data, options, labelled=labelled), str(Location.of(data))
        _check_regions(source, data, options)
        pictures = sources.data_source(source, data)
    identity, loaded = shared_encoder(
        pictures, VectorSource("the model", "model", encoder, dim), options.encoder
    )
    precision = _precision(options, encoder)

    if isinstance(source, ReadyEmbeddings):
        images = sources.NoImages.of(source)
        return EmbeddedData(source.classes, source.splits, images, None, identity)
    if isinstance(source, Manifest):
        assert loaded is not None
        named = source.layout == "files"
        if named and len(source) < FEW_IMAGES:
            loaded = loaded.in_precision(precision.name, required=precision.required)
            rows = {"train": embed_files(source, loaded, options.regions)}
            return EmbeddedData((), rows, sources.ManifestImages(source), None, loaded.id, loaded)
        options = replace(options, max_rejected=0) if named else options
        place = cached_store(name, loaded, precision.name)
        source = fill_store(
            place, source, loaded, options, without_ray_below=FEW_IMAGES, precision=precision
        ).store
    else:
        warn_if_embedded_otherwise(source, precision, encoder.whole_strips)
    manifest = source.manifest
    return EmbeddedData(
        classes=manifest.classes,
        splits=sources.with_vectors(source, sources.labels_by_split(manifest, source.embedded)),
        images=sources.ManifestImages(manifest),
        groups=sources.groups_of(manifest, options),
        encoder=replace(identity, precision=source.encoder.precision),
        loaded=loaded,
    )


def default_encoder(options: DataOptions) -> str:
    return REGIONS_ENCODER if options.regions else DEFAULT_ENCODER


def _precision(options: DataOptions, model: EncoderId) -> Precision:
    """`--precision` where it is given, and otherwise that of the model's own images."""
    return Precision.of(options.precision, [model.precision or AUTO])


def _check_regions(source: sources.Source, data: Where, options: DataOptions) -> None:
    """Refuse embedded DATA that lacks the regions asked for, before any slow step."""
    if options.regions and isinstance(source, Store):
        regions_of(source)
    if options.regions and isinstance(source, ReadyEmbeddings):
        raise InputError(
            f"{Location.of(data)} holds one embedding an image, and `grounded` needs each "
            "image's regions. Give the images themselves, or a store from `ccr embed "
            "--regions`, or use the recipe `rules`."
        )
