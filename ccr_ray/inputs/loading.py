"""Reads, embeds and splits DATA and a concept list, with one encoder for both."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DEFAULT_ENCODER, REGIONS_ENCODER, DataOptions
from ccr_ray.core.problem import EncoderId, Images, Problem, Rows, SplitConfig
from ccr_ray.data.concepts import ConceptList, drop_class_names, read_concepts
from ccr_ray.data.detect import manifest_of_files
from ccr_ray.data.inspection import embedding_warnings
from ccr_ray.data.manifest import MISSING, Manifest
from ccr_ray.data.ready import ReadyEmbeddings, is_ready
from ccr_ray.data.splits import make_splits, why_untrainable
from ccr_ray.embedding.encoders.precision import AUTO, Precision
from ccr_ray.embedding.encoders.vocabulary import vocabulary
from ccr_ray.embedding.store import Store, is_store, open_store
from ccr_ray.embedding.stored_regions import regions_of
from ccr_ray.inputs import sources
from ccr_ray.inputs.candidates import background_for, candidates, class_vectors
from ccr_ray.inputs.pairing import VectorSource, cpu_encoder, shared_encoder
from ccr_ray.inputs.references import load_references
from ccr_ray.inputs.stores import cached_store, embed_files, fill_store, warn_if_embedded_otherwise
from ccr_ray.io.storage import Location, Where

if TYPE_CHECKING:
    from ccr_ray.embedding.encoders.encoder import Encoder

log = logging.getLogger(__name__)

VOCABULARY = "the built-in vocabulary"
FEW_IMAGES = 2_000  # Fewer are embedded sooner in this process than by starting Ray.


@dataclass(frozen=True)
class EmbeddedData:
    """DATA with its own splits and classes, including unlabelled rows."""

    classes: tuple[str, ...]
    splits: dict[str, Rows]  # Images in no named split are in "train".
    images: Images
    groups: NDArray[Any] | None  # by position
    encoder: EncoderId = field(default_factory=EncoderId)
    loaded: Encoder | None = None  # the encoder itself, if it had to be loaded


def default_recipe(data: Where, concepts: Where | None, options: DataOptions) -> str:
    """The recipe or search space to use when none is named: `grounded`, if DATA has regions."""
    if is_ready(data):
        has_regions = False
    elif is_store(data):
        has_regions = open_store(data).contents.regions is not None
    elif options.encoder:
        has_regions = cpu_encoder(options.encoder).image_tower.has_regions
    else:  # Ready concepts belong to their own encoder, and not to siglip2.
        has_regions = not (concepts and is_ready(concepts))
    name = "grounded" if has_regions else "default" if concepts else "rules"
    log.info("Recipe: %s (the default for these inputs).", name)
    return name


def default_encoder(options: DataOptions) -> str:
    return REGIONS_ENCODER if options.regions else DEFAULT_ENCODER


def load_problem(
    data: Where,
    concepts: Where | None,
    options: DataOptions,
    *,
    connect: Callable[[], object] | None = None,
) -> Problem:
    """Read, embed and split DATA. Without `concepts`, training chooses from the vocabulary.

    Images go through a store in the cache. If Ray is needed, `connect` is called and must leave
    it running. Without `connect`, Ray runs only while the images are embedded.
    """
    if concepts is None:
        listed = ConceptList(vocabulary(), origin="vocabulary")
    else:
        listed = read_concepts(concepts, options)
    phrases = sources.concept_source(listed, concepts or VOCABULARY)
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
    found = _trainable(source, data, options)
    identity, encoder = shared_encoder(
        sources.data_source(source, data), phrases, options.encoder, default_encoder(options)
    )
    precision = Precision.of(options.precision, [phrases.encoder.precision or AUTO])
    log.info("Encoder: %s.", identity.spec or "unknown")

    general = None  # Ready concepts on pooled embeddings train without a text encoder.
    if background and identity.spec and (options.regions or listed.vectors is None):
        general = background_for(encoder or cpu_encoder(identity.spec))
    concepts = candidates(listed, classes, encoder, general)
    names = class_vectors(classes, encoder) if encoder else getattr(source, "class_vectors", None)
    references = load_references(listed.names, classes, options)
    if isinstance(source, Manifest):
        assert encoder is not None
        place = cached_store(str(Location.of(data)), encoder, precision.name, source)
        source = fill_store(
            place, source, encoder, options, connect=connect, precision=precision
        ).store
        found = _trainable(source, data, options)  # Some images may have been unreadable.
    elif isinstance(source, Store):
        whole_strips = phrases.kind != "model" or phrases.encoder.whole_strips
        warn_if_embedded_otherwise(source, precision, whole_strips)
    if isinstance(source, Store):
        identity = replace(source.encoder, spec=identity.spec)

    splits, split_config = _split(source, found, options)
    given = [] if listed.vectors is None else [listed.vectors.astype(np.float16)]
    labelled = {name for name, rows in found.splits.items() if rows.has_labels}
    return Problem(
        classes=classes,
        train=splits["train"],
        val=splits["val"],
        test=splits.get("test"),
        concepts=concepts,
        encoder=identity,
        images=found.images,
        data_fingerprint=_fingerprint(source),
        concepts_fingerprint=sources.fingerprint_of(listed.names, *given),
        class_vectors=names,
        split_config=split_config,
        references=references,
        train_groups=None if found.groups is None else found.groups[splits["train"].positions],
        val_groups=None if found.groups is None else found.groups[splits["val"].positions],
        has_own_val=labelled >= {"val", "test"},  # Without a labelled test split, val is the test.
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
        images = VectorSource("the images", "images")
    else:
        source, name = sources.open_data(data, options, labelled=labelled), str(Location.of(data))
        _check_regions(source, data, options)
        images = sources.data_source(source, data)
    model = VectorSource("the model", "model", encoder, dim)
    identity, loaded = shared_encoder(images, model, options.encoder)
    precision = Precision.of(options.precision, [encoder.precision or AUTO])

    if isinstance(source, ReadyEmbeddings):
        return replace(_contents(source, options), encoder=identity)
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
    found = _contents(source, options)
    splits = sources.with_vectors(source, found.splits)
    identity = replace(identity, precision=source.encoder.precision)
    return replace(found, splits=splits, encoder=identity, loaded=loaded)


def _contents(source: sources.Source, options: DataOptions) -> EmbeddedData:
    """DATA's usable rows. Only ready embeddings come with their vectors."""
    if isinstance(source, ReadyEmbeddings):
        return EmbeddedData(source.classes, source.splits, sources.NoImages.of(source), None)
    if isinstance(source, Store):
        manifest, usable = source.manifest, source.embedded
    else:
        manifest, usable = source, np.asarray(pc.not_equal(source.table["stamp"], MISSING))
    splits, groups = sources.labels_by_split(manifest, usable), sources.groups_of(manifest, options)
    return EmbeddedData(manifest.classes, splits, sources.ManifestImages(manifest), groups)


def _trainable(source: sources.Source, data: Where, options: DataOptions) -> EmbeddedData:
    """`_contents`, refused if its labels do not allow training."""
    found = _contents(source, options)
    if not found.splits:
        raise InputError(f"None of the images that {Location.of(data)} lists can be read.")
    if reason := why_untrainable(found.classes, found.splits, found.groups):
        raise InputError(f"Cannot train on {Location.of(data)}. {reason}")
    return found


def _split(
    source: Store | ReadyEmbeddings, found: EmbeddedData, options: DataOptions
) -> tuple[dict[str, Rows], SplitConfig]:
    """Train, val and perhaps test, with their vectors, and the settings that give them again."""
    settings = {name: getattr(options, name) for name in SplitConfig().settings}
    vectors = source.vectors if isinstance(source, Store) else None
    train, val, test = make_splits(
        found.splits, groups=found.groups, classes=found.classes, vectors=vectors, **settings
    )
    splits = {"train": train, "val": val} | ({} if test is None else {"test": test})
    if isinstance(source, Store):
        splits = sources.with_vectors(source, splits)
    if len(found.splits) > 1:  # DATA's own splits are kept, so duplicates can only be reported.
        for warning in embedding_warnings(splits, found.images.name):
            log.warning("%s", warning)
    settings["added_classes"] = list(options.added_classes)
    return splits, SplitConfig(val_digest=val.digest(), **settings)


def _fingerprint(source: Store | ReadyEmbeddings) -> str:
    if isinstance(source, Store):
        return source.contents.data_fingerprint
    arrays = [array for rows in source.splits.values() for array in (rows.x, rows.y)]
    return sources.fingerprint_of([source.classes, list(source.splits)], *arrays)


def _check_regions(source: sources.Source, data: Where, options: DataOptions) -> None:
    """Refuse embedded DATA that lacks the regions asked for, before any slow step."""
    if options.regions and isinstance(source, Store):
        regions_of(source)
    if options.regions and isinstance(source, ReadyEmbeddings):
        raise InputError(
            f"{Location.of(data)} holds one embedding per image, but `grounded` needs each "
            "image's regions. Give the images themselves, or a store from `ccr embed "
            "--regions`, or use the recipe `rules`."
        )
