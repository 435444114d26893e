"""The concept audit of a saved model, on the validation images of any DATA."""

from __future__ import annotations

from dataclasses import dataclass

from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import UNLABELLED, Rows
from ccr_ray.data.splits import make_splits
from ccr_ray.evaluation.audit import (
    AuditSummary,
    ConceptAudit,
    audit_concepts,
    summarise,
    write_audit,
)
from ccr_ray.evaluation.concept_labels import read_label_table
from ccr_ray.inputs.loading import EmbeddedData, load_rows
from ccr_ray.io.storage import Where
from ccr_ray.io.writing import writable_folder
from ccr_ray.method.saved import load_model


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
    """Write `audit.csv` in `out`. The `options` that trained the model give the same split."""
    options = options or DataOptions()
    loaded = load_model(model)
    table = None if concept_labels is None else read_label_table(concept_labels, loaded.concepts)
    file = writable_folder(out) / "audit.csv"
    embedded = load_rows(data, encoder=loaded.encoder, dim=loaded.dim, options=options)
    val = _validation(embedded, options)
    labels = table.on(val, embedded.splits.values(), embedded.images) if table else None
    audits = audit_concepts(loaded, val, labels)
    write_audit(audits, file)
    return AuditResult(
        images=len(val),
        summary=summarise(audits),
        concepts=audits,
        file=str(file),
        notice=embedded.encoder.notice,
    )


def _validation(data: EmbeddedData, options: DataOptions) -> Rows:
    """The split that training would validate on. DATA that could not be trained on is all used."""
    train = data.splits.get("train")
    if train is None or (train.y == UNLABELLED).all():
        return data.splits.get("val") or next(iter(data.splits.values()))
    return make_splits(
        data.splits, groups=data.groups, val_fraction=options.val_fraction, seed=options.seed
    )[1]
