"""`ccr audit`: the concept audit of a saved model, on the validation images of any DATA."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ccr_ray.core.options import DataOptions
from ccr_ray.evaluation.audit import (
    AuditSummary,
    ConceptAudit,
    audit_concepts,
    summarise,
    write_audit,
)
from ccr_ray.evaluation.concept_labels import of_validation, read_label_table
from ccr_ray.inputs.for_model import open_for, problem_for_report, validation_rows
from ccr_ray.inputs.references import with_labels
from ccr_ray.io.storage import Where
from ccr_ray.io.writing import replacing, writable_folder
from ccr_ray.method.saved import load_model
from ccr_ray.report.model_report import report_model
from ccr_ray.sweep.folder import AUDIT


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
    options = options or DataOptions()
    loaded = load_model(model)
    table = (
        None
        if concept_labels is None
        else read_label_table(concept_labels, loaded.concepts, options, ignore_unknown=True)
    )
    folder = writable_folder(out)
    embedded = open_for(
        loaded, data, replace(options, concept_labels=concept_labels), labelled=True
    )
    val, labels = validation_rows(loaded, embedded), None
    if table is not None:
        labels = table.on(embedded.splits.values(), embedded.images)
        of_validation(labels, val, table.file, embedded.images)
    problem = problem_for_report(loaded, embedded, val, options)
    audits = audit_concepts(loaded, val, labels, problem.train if problem else None)
    with replacing(folder) as new:
        write_audit(audits, new / AUDIT)
        if problem:
            report_model(new, loaded, with_labels(problem, labels), audits=audits)
    return AuditResult(
        images=len(val),
        summary=summarise(audits),
        concepts=audits,
        file=str(folder / AUDIT),
        notice=embedded.encoder.notice,
    )
