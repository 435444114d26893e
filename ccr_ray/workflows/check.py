"""Read the inputs and say what is there, before any time is spent on them. No Ray, no model."""

from __future__ import annotations

from dataclasses import dataclass, replace

import pyarrow.compute as pc

from ccr_ray.data import concepts as concept_lists
from ccr_ray.data import inspection
from ccr_ray.data.detect import read_manifest
from ccr_ray.data.manifest import Manifest
from ccr_ray.data.names import counted, some
from ccr_ray.data.ready import ReadyEmbeddings, is_ready, read_ready
from ccr_ray.embedding.specs import refuse_mixed
from ccr_ray.errors import InputError
from ccr_ray.problem import EncoderId
from ccr_ray.storage import Location, Where


@dataclass(frozen=True)
class CheckResult:
    layout: str
    classes: tuple[str, ...]  # in label order
    counts: dict[str, int]  # images by split, as the data set names its splits
    concepts: tuple[str, ...]
    warnings: tuple[str, ...]
    notice: str | None = None


def check(
    data: Where, *, concepts: Where | None = None, drop_class_names: bool = False
) -> CheckResult:
    """What DATA and the concepts hold, with a warning for whatever would spoil a result."""
    if drop_class_names and concepts is None:
        raise InputError("--drop-class-names has nothing to drop from. Give --concepts too.")
    # The concepts come first: they read quickly, so a mistake in them shows at once.
    listed = None if concepts is None else concept_lists.read_concepts(concepts)
    location = Location.of(data)
    if is_ready(location):
        ready = read_ready(location)
        if listed is not None and concepts is not None:
            _refuse_mismatch(ready, location, listed, Location.of(concepts))
        result = _check_embeddings(ready)
    else:
        result = _check_images(read_manifest(location))
    if listed is None:
        return result

    warnings = []
    if drop_class_names:
        listed = concept_lists.drop_class_names(listed, result.classes)
    elif same := [n for n in listed.names if concept_lists.restates_class(n, result.classes)]:
        warnings.append(
            f"Only restating a class, and so explaining nothing: {counted(len(same), 'concept')}, "
            f"{some(map(repr, same))}. --drop-class-names removes them."
        )
    return replace(
        result, concepts=listed.names, warnings=(*result.warnings, *listed.warnings, *warnings)
    )


def _check_images(manifest: Manifest) -> CheckResult:
    table, counts = manifest.table, manifest.counts
    labels = {s: table["label"].filter(pc.equal(table["split"], s)).to_numpy() for s in counts}
    warnings = (
        *manifest.warnings,
        *inspection.label_warnings(manifest.classes, labels),
        *inspection.group_warnings(table),
        *inspection.image_warnings(manifest),
    )
    return CheckResult(manifest.layout, manifest.classes, counts, (), warnings)


def _check_embeddings(ready: ReadyEmbeddings) -> CheckResult:
    warnings = (
        *inspection.label_warnings(ready.classes, {s: rows.y for s, rows in ready.splits.items()}),
        *inspection.embedding_warnings(ready.splits),
    )
    counts = {split: len(rows) for split, rows in ready.splits.items()}
    notice = EncoderId(ready.encoder).notice
    return CheckResult("embeddings", ready.classes, counts, (), warnings, notice)


def _refuse_mismatch(
    ready: ReadyEmbeddings, data: Location, listed: concept_lists.ConceptList, file: Location
) -> None:
    if listed.vectors is None:
        return
    refuse_mixed(EncoderId(ready.encoder), str(data), EncoderId(listed.encoder), str(file))
    width = next(iter(ready.splits.values())).x.shape[1]
    if width != listed.vectors.shape[1]:
        raise InputError(
            f"The rows of {data} have width {width}, but those of {file} have width "
            f"{listed.vectors.shape[1]}. Embed images and concepts with one encoder."
        )
