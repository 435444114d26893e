"""Putting a chosen model into a folder of its own, with its audit."""

from __future__ import annotations

import logging

from ccr_ray.core.concepts import ConceptLabels
from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import Rows
from ccr_ray.evaluation.audit import ConceptAudit, audit_concepts, write_audit
from ccr_ray.io.storage import Location, Where
from ccr_ray.io.writing import replacing, writable_folder
from ccr_ray.method.metrics import Metrics
from ccr_ray.method.model import Model
from ccr_ray.method.saved import CONFIG, WEIGHTS, save_model

log = logging.getLogger(__name__)

_AUDIT = "audit.csv"


def new_model_folder(out: Where, *, overwrite: bool) -> Location:
    """`out`, checked before any work that would then have nowhere to go."""
    folder = Location.of(out)
    taken = [name for name in (CONFIG, WEIGHTS, _AUDIT) if (folder / name).exists()]
    if taken and not overwrite:
        raise InputError(
            f"{folder} already holds {taken[0]}. Choose another --out, or pass --overwrite."
        )
    return writable_folder(folder)


def save_with_audit(
    model: Model,
    val: Rows | None,
    folder: Location,
    labels: ConceptLabels | None = None,
    train: Rows | None = None,
) -> list[ConceptAudit] | None:
    audits = None if val is None else audit_concepts(model, val, labels, train)
    with replacing(folder) as new:
        if (folder / CONFIG).is_file():  # These describe the model that is replaced.
            for name in (_AUDIT, "report.html", "edit.json", "skipped.json"):
                (new / name).remove()
        save_model(model, new)
        if audits is not None:
            write_audit(audits, new / _AUDIT)
    return audits


def log_warnings(model: Model, val: Metrics) -> None:
    for warning in model.warnings:
        log.warning("%s", warning)
    if val.ael == 0:
        fix = "Give phrases that the images show" if model.params.length else "Lower `threshold`"
        log.warning("No concept is active on any validation image. %s.", fix)
