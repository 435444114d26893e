"""Read the inputs and say what is there, before any time is spent on them. No Ray, no model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow.compute as pc

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.data import concepts as concept_lists
from ccr_ray.data import inspection
from ccr_ray.data.detect import read_manifest
from ccr_ray.data.manifest import Manifest
from ccr_ray.data.names import counted
from ccr_ray.data.ready import ReadyEmbeddings
from ccr_ray.embedding.store import REJECTED, Store
from ccr_ray.evaluation.concept_labels import read_label_table
from ccr_ray.inputs import sources
from ccr_ray.inputs.pairing import refuse_mismatch
from ccr_ray.io.storage import Where


@dataclass(frozen=True)
class CheckResult:
    layout: str
    classes: tuple[str, ...]  # in label order
    counts: dict[str, int]  # images by split, as the data set names its splits
    concepts: tuple[str, ...]
    warnings: tuple[str, ...]
    notice: str | None = None
    concept_labels: dict[str, list[int]] | None = None  # each concept's yeses and noes
    groups: int | None = None  # how many sets of images stay in one split, such as clips


def check(
    data: Where,
    *,
    concepts: Where | None = None,
    concept_labels: Where | None = None,
    options: DataOptions | None = None,
) -> CheckResult:
    """What DATA and the concepts hold, with a warning for whatever would spoil a result."""
    options = replace(options or DataOptions(), concept_labels=concept_labels)
    if options.drop_class_names and concepts is None:
        raise InputError("--drop-class-names has nothing to drop from. Give --concepts too.")
    # The concepts come first: they read quickly, so a mistake in them shows at once.
    listed = None if concepts is None else concept_lists.read_concepts(concepts, options)
    embedded = sources.open_embedded(data, options)
    source = read_manifest(data, options) if embedded is None else embedded
    if isinstance(source, Manifest):
        result = _check_manifest(source.settled(), inspection.image_warnings(source), options)
    elif isinstance(source, Store):
        result = _check_store(source, options)
    else:
        result = _check_embeddings(source)
    vectors = sources.data_source(source, data)
    result = replace(result, notice=vectors.encoder.notice)
    if concept_labels is not None:
        names = listed.names if listed else None
        table = read_label_table(concept_labels, names, options, classes=result.classes, quiet=True)
        result = replace(
            result,
            concepts=table.concepts,
            concept_labels=table.of_source(source).counts(),
            warnings=(*result.warnings, *table.warnings),
        )
    if concepts is None or listed is None:
        return result

    refuse_mismatch([vectors, sources.concept_source(listed, concepts)])
    if options.drop_class_names:
        listed = concept_lists.drop_class_names(listed, result.classes)
    warnings = (*listed.warnings, *inspection.phrase_warnings(listed.names, result.classes))
    return replace(result, concepts=listed.names, warnings=(*result.warnings, *warnings))


def _check_manifest(
    manifest: Manifest, of_content: Sequence[str], options: DataOptions
) -> CheckResult:
    table, counts = manifest.table, manifest.counts
    labels = {s: table["label"].filter(pc.equal(table["split"], s)).to_numpy() for s in counts}
    warnings = (
        *manifest.warnings,
        *inspection.label_warnings(manifest.classes, labels),
        *inspection.group_warnings(table),
        *of_content,
    )
    groups = sources.groups_of(manifest, options)
    count = None if groups is None else len(set(groups) - {None})
    return CheckResult(manifest.layout, manifest.classes, counts, (), warnings, groups=count)


def _check_store(store: Store, options: DataOptions) -> CheckResult:
    """A store is checked by its vectors, since its images may be on another machine."""
    manifest = replace(store.manifest, layout="store")
    splits = sources.with_vectors(store, sources.labels_by_split(manifest, store.embedded))
    warnings = inspection.embedding_warnings(splits, sources.ManifestImages(manifest).name)
    if rejected := store.contents.rejected:
        warnings.append(
            f"Rejected, and so not counted: {counted(rejected, 'image')}. "
            f"{store.location / REJECTED} gives the reasons."
        )
    return _check_manifest(
        replace(manifest, table=manifest.table.filter(store.embedded)), warnings, options
    )


def _check_embeddings(ready: ReadyEmbeddings) -> CheckResult:
    warnings = (
        *inspection.label_warnings(ready.classes, {s: rows.y for s, rows in ready.splits.items()}),
        *inspection.embedding_warnings(ready.splits),
    )
    counts = {split: len(rows) for split, rows in ready.splits.items()}
    return CheckResult("embeddings", ready.classes, counts, (), warnings)
