"""Read the inputs and report what they hold, without starting Ray or loading a model."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.data import concepts as concept_lists
from ccr_ray.data import inspection
from ccr_ray.data.detect import read_manifest
from ccr_ray.data.names import counted
from ccr_ray.data.ready import ReadyEmbeddings
from ccr_ray.embedding.store import REJECTED, Store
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
    vectors = sources.data_source(source, data)
    result = replace(_check_data(source, options), notice=vectors.encoder.notice)
    if concept_labels is not None:
        from ccr_ray.evaluation.concept_labels import read_label_table  # slow to import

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


def _check_data(source: sources.Source, options: DataOptions) -> CheckResult:
    classes, groups, warnings = sources.classes_of(source), None, list[str]()
    if isinstance(source, ReadyEmbeddings):
        layout, splits = "embeddings", source.splits
        of_content = inspection.embedding_warnings(splits)
    elif isinstance(source, Store):  # Checked by its vectors, since its images may be elsewhere.
        layout, manifest = "store", source.manifest
        splits = sources.with_vectors(source, sources.labels_by_split(manifest, source.embedded))
        of_content = inspection.embedding_warnings(splits, sources.ManifestImages(manifest).name)
        if rejected := source.contents.rejected:
            count, file = counted(rejected, "image"), source.location / REJECTED
            of_content.append(f"Rejected, and so not counted: {count}. {file} gives the reasons.")
    else:
        layout, manifest = source.layout, source.settled()
        splits = sources.labels_by_split(manifest, np.ones(len(manifest), bool))
        of_content = inspection.image_warnings(manifest)
    if not isinstance(source, ReadyEmbeddings):
        groups = sources.groups_of(manifest, options)
        warnings += [*manifest.warnings, *inspection.group_warnings(manifest.table)]
    warnings += inspection.label_warnings(classes, splits, groups) + of_content
    counts = {split: len(rows) for split, rows in splits.items()}
    group_count = None if groups is None else len(set(groups) - {None})
    return CheckResult(layout, classes, counts, (), tuple(warnings), groups=group_count)
