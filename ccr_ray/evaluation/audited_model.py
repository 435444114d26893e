"""Putting a chosen model into a folder of its own, with its audit."""

from __future__ import annotations

from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import Rows
from ccr_ray.evaluation.audit import audit_concepts, write_audit
from ccr_ray.io.storage import Location, Where
from ccr_ray.io.writing import writable_folder
from ccr_ray.method.model import Model
from ccr_ray.method.saved import CONFIG, WEIGHTS, save_model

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


def save_with_audit(model: Model, val: Rows | None, folder: Location) -> None:
    save_model(model, folder)
    if val is None:
        (folder / _AUDIT).remove()  # It would be another model's.
    else:
        write_audit(audit_concepts(model, val), folder / _AUDIT)
