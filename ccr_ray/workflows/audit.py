"""`ccr audit`: the concept audit of a saved model, on the validation images of any DATA."""

from __future__ import annotations

from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.evaluation.audit import AUDIT, ConceptAudit, audit_concepts, write_audit
from ccr_ray.evaluation.concept_labels import read_label_table
from ccr_ray.inputs.for_model import open_for, problem_for_report, validation_rows
from ccr_ray.inputs.references import with_labels
from ccr_ray.io.storage import Where
from ccr_ray.io.writing import replacing, writable_folder
from ccr_ray.method.saved import load_model
from ccr_ray.report.model_report import report_model


@dataclass(frozen=True, kw_only=True)
class AuditSummary:
    concepts: int
    lost_phrase: int
    in_use: int
    dead: int
    near_duplicates: int
    class_names: int
    suspect: int  # in use, and with any doubt
    top_images_changed: float | None  # the mean over the concepts that are ever active
    scored: int  # the concepts over which the means below are taken
    auroc_before: float | None
    auroc_after: float | None
    average_precision_before: float | None
    average_precision_after: float | None


@dataclass(frozen=True, kw_only=True)
class AuditResult:
    images: int
    summary: AuditSummary
    concepts: list[ConceptAudit]
    file: str
    notice: str | None


def audit(
    model: Where,
    data: Where,
    *,
    out: Where,
    concept_labels: Where | None = None,
    options: DataOptions | None = None,
) -> AuditResult:
    """Write `audit.csv` and `report.html`. The split is the model's own, whatever the seed."""
    options = replace(options or DataOptions(), concept_labels=concept_labels)
    loaded, table, labels = load_model(model), None, None
    if concept_labels is not None:
        table = read_label_table(concept_labels, loaded.concepts, options, ignore_unknown=True)
    folder = writable_folder(out)
    embedded = open_for(loaded, data, options, labelled=True)
    val = validation_rows(loaded, embedded)
    if table:
        labels = table.on(embedded.splits.values(), embedded.images)
        if not np.isin(labels.positions, val.positions).any():
            raise InputError(
                f"{table.file} labels no validation image, and the audit uses only those. "
                f"Label some, such as {embedded.images.name(int(val.positions[0]))!r}."
            )
    problem = problem_for_report(loaded, embedded, val, options)
    audits = audit_concepts(loaded, val, labels, problem.train if problem else None)
    with replacing(folder) as new:
        write_audit(audits, new / AUDIT)
        if problem:
            report_model(new, loaded, with_labels(problem, labels), audits=audits)
    notice, file = embedded.encoder.notice, str(folder / AUDIT)
    return AuditResult(
        images=len(val), summary=summarise(audits), concepts=audits, file=file, notice=notice
    )


def summarise(audits: list[ConceptAudit]) -> AuditSummary:
    def mean(field: str, among: list[ConceptAudit]) -> float | None:
        return fmean(getattr(one, field) for one in among) if among else None

    scored = [one for one in audits if one.auroc_after is not None]
    return AuditSummary(
        concepts=len(audits),
        lost_phrase=sum(not one.keeps_phrase for one in audits),
        in_use=sum(one.in_use for one in audits),
        dead=sum(one.dead for one in audits),
        near_duplicates=sum(one.duplicate_of is not None for one in audits),
        suspect=sum(one.in_use and bool(one.doubts) for one in audits),
        class_names=sum(one.class_name is not None for one in audits),
        top_images_changed=mean("top_images_changed", [one for one in audits if one.firing_rate]),
        scored=len(scored),
        auroc_before=mean("auroc_before", scored),
        auroc_after=mean("auroc_after", scored),
        average_precision_before=mean("average_precision_before", scored),
        average_precision_after=mean("average_precision_after", scored),
    )
