"""Read the inputs and say what is there, before any time is spent on them. No Ray, no model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow.compute as pc

from ccr_ray.core.errors import InputError, some
from ccr_ray.core.options import DataOptions
from ccr_ray.data import concepts as concept_lists
from ccr_ray.data import inspection
from ccr_ray.data.class_names import restates_class
from ccr_ray.data.detect import read_manifest
from ccr_ray.data.manifest import Manifest
from ccr_ray.data.names import counted
from ccr_ray.data.ready import ReadyEmbeddings, is_ready, read_ready
from ccr_ray.embedding.store import REJECTED, Store, is_store, open_store
from ccr_ray.evaluation.concept_labels import read_label_table
from ccr_ray.inputs import sources
from ccr_ray.inputs.pairing import refuse_mismatch
from ccr_ray.io.storage import Where

LONG_PHRASE = 40  # words; encoders read about 60 to 75 tokens


@dataclass(frozen=True)
class CheckResult:
    layout: str
    classes: tuple[str, ...]  # in label order
    counts: dict[str, int]  # images by split, as the data set names its splits
    concepts: tuple[str, ...]
    warnings: tuple[str, ...]
    notice: str | None = None
    concept_labels: dict[str, list[int]] | None = None  # each concept's yeses and noes


def check(
    data: Where,
    *,
    concepts: Where | None = None,
    concept_labels: Where | None = None,
    drop_class_names: bool = False,
    options: DataOptions | None = None,
) -> CheckResult:
    """What DATA and the concepts hold, with a warning for whatever would spoil a result."""
    options = options or DataOptions()
    drop_class_names = drop_class_names or options.drop_class_names
    if drop_class_names and concepts is None:
        raise InputError("--drop-class-names has nothing to drop from. Give --concepts too.")
    # The concepts come first: they read quickly, so a mistake in them shows at once.
    listed = None if concepts is None else concept_lists.read_concepts(concepts, options)
    source: sources.Source
    if is_store(data):
        result = _check_store(source := open_store(data))
    elif is_ready(data):
        result = _check_embeddings(source := read_ready(data, options.encoding))
    else:
        source = read_manifest(data, options)
        if source.open_question:
            raise InputError(source.open_question)
        result = _check_manifest(source, inspection.image_warnings(source))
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
    warnings = []
    if long := [f"{name[:40]!r}…" for name in listed.names if len(name.split()) > LONG_PHRASE]:
        warnings.append(
            f"Phrases of more than {LONG_PHRASE} words, which an encoder may cut: {some(long)}. "
            "Shorten or split them."
        )
    if drop_class_names:
        listed = concept_lists.drop_class_names(listed, result.classes)
    elif same := [n for n in listed.names if restates_class(n, result.classes)]:
        warnings.append(
            f"Only restating a class, and so explaining nothing: {counted(len(same), 'concept')}, "
            f"{some(map(repr, same))}. --drop-class-names removes them."
        )
    return replace(
        result, concepts=listed.names, warnings=(*result.warnings, *listed.warnings, *warnings)
    )


def _check_manifest(manifest: Manifest, of_content: Sequence[str]) -> CheckResult:
    table, counts = manifest.table, manifest.counts
    labels = {s: table["label"].filter(pc.equal(table["split"], s)).to_numpy() for s in counts}
    warnings = (
        *manifest.warnings,
        *inspection.label_warnings(manifest.classes, labels),
        *inspection.group_warnings(table),
        *of_content,
    )
    return CheckResult(manifest.layout, manifest.classes, counts, (), warnings)


def _check_store(store: Store) -> CheckResult:
    """A store is checked by its vectors, since its images may be on another machine."""
    manifest = replace(store.manifest, layout="store")
    splits = sources.with_vectors(store, sources.labels_by_split(manifest, store.embedded))
    warnings = inspection.embedding_warnings(splits, sources.ManifestImages(manifest).name)
    if rejected := store.contents.rejected:
        warnings.append(
            f"Rejected, and so not counted: {counted(rejected, 'image')}. "
            f"{store.location / REJECTED} gives the reasons."
        )
    return _check_manifest(replace(manifest, table=manifest.table.filter(store.embedded)), warnings)


def _check_embeddings(ready: ReadyEmbeddings) -> CheckResult:
    warnings = (
        *inspection.label_warnings(ready.classes, {s: rows.y for s, rows in ready.splits.items()}),
        *inspection.embedding_warnings(ready.splits),
    )
    counts = {split: len(rows) for split, rows in ready.splits.items()}
    return CheckResult("embeddings", ready.classes, counts, (), warnings)
