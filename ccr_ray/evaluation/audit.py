"""The concept audit, which checks that each trained concept still matches its phrase."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ccr_ray.core.concepts import ConceptLabels
from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import Rows
from ccr_ray.evaluation.doubts import Doubt, Sightings, doubts, likenesses
from ccr_ray.io.storage import Location, Where
from ccr_ray.io.writing import replacing, writable_folder, write_table
from ccr_ray.method.metrics import Metrics, distances
from ccr_ray.method.model import Model
from ccr_ray.method.saved import CONFIG, WEIGHTS, save_model
from ccr_ray.method.tensors import chunks

log = logging.getLogger(__name__)

AUDIT = "audit.csv"
_TOP_IMAGES = 10
_MOST_SCORES = 2**25  # images x concepts that are held at once


@dataclass(frozen=True, kw_only=True)
class ConceptAudit:
    """One concept. "Before" is its phrase's own embedding, and "after" is the model's direction."""

    concept: str
    deviation: float  # distance from its anchor
    text_drift: float  # distance from its phrase
    keeps_phrase: bool  # whether its own phrase is still the nearest of all the phrases
    nearest_phrase: str
    top_images_changed: float  # the share of its ten highest-scoring images that are new
    firing_rate: float  # the share of images in which it is active
    dead: bool  # in use but never found, where there are enough images to tell
    in_use: bool  # whether any class gives it a weight
    duplicate_of: str | None  # another concept with nearly the same direction
    class_name: str | None  # the class that its phrase restates
    doubts: list[Doubt]
    # From concept labels. The last four need both images that show it and images that do not.
    labelled_images: int | None = None
    positive_images: int | None = None
    auroc_before: float | None = None
    auroc_after: float | None = None
    average_precision_before: float | None = None
    average_precision_after: float | None = None


def audit_concepts(
    model: Model, val: Rows, labels: ConceptLabels | None = None, train: Rows | None = None
) -> list[ConceptAudit]:
    """Audit every concept on the validation images.

    The doubts also use the labelled images of `train`, which has most of the concept labels.
    """
    seen = in_val = _sightings(model, val, labels)
    if labels and train and (labelled := np.isin(train.positions, labels.positions)).any():
        seen += _sightings(model, train.take(np.flatnonzero(labelled)), labels)
    deviations, drifts = distances(model.concept_vectors, model.anchors), model.drifts
    in_use, found, alike = model.in_use.tolist(), doubts(model, seen), likenesses(model)
    return [
        ConceptAudit(
            concept=model.concepts[at],
            deviation=deviations[at].item(),
            text_drift=drifts[at].item(),
            keeps_phrase=alike[at].other_phrase is None,
            nearest_phrase=alike[at].other_phrase or model.concepts[at],
            firing_rate=int(in_val.active[at]) / len(val),
            dead=any(doubt.mark == "never found" for doubt in found[at]),
            in_use=in_use[at],
            duplicate_of=alike[at].duplicate_of,
            class_name=alike[at].restates,
            doubts=found[at],
            **compared,
        )
        for at, compared in enumerate(_before_and_after(model, val, labels))
    ]


def write_audit(audits: Sequence[ConceptAudit], file: Location) -> None:
    """A row for each concept. The columns from concept labels are left out if there are none."""
    labelled = any(audit.labelled_images is not None for audit in audits)
    fields = dataclasses.fields(ConceptAudit)
    columns = [f.name for f in fields if labelled or f.default is dataclasses.MISSING]
    rows = (vars(a) | {"doubts": "; ".join(doubt.mark for doubt in a.doubts)} for a in audits)
    write_table(file, [{name: row[name] for name in columns} for row in rows])


def new_model_folder(out: Where, *, overwrite: bool) -> Location:
    """Check that `out` can take a model, before any time is spent on training it."""
    folder = Location.of(out)
    taken = [name for name in (CONFIG, WEIGHTS, AUDIT) if (folder / name).exists()]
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
        if (folder / CONFIG).is_file():  # These files describe the model that is replaced.
            for name in (AUDIT, "report.html", "edit.json", "skipped.json"):
                (new / name).remove()
        save_model(model, new)
        if audits is not None:
            write_audit(audits, new / AUDIT)
    return audits


def log_warnings(model: Model, val: Metrics) -> None:
    for warning in model.warnings:
        log.warning("%s", warning)
    if val.ael == 0:
        fix = "Give phrases that the images show" if model.params.length else "Lower `threshold`"
        log.warning("No concept is active on any validation image. %s.", fix)


def unrefined(model: Model) -> Model:
    """`model` with each concept's direction as it was before training."""
    return dataclasses.replace(model, concept_vectors=model.meanings)


def _sightings(model: Model, rows: Rows, labels: ConceptLabels | None) -> Sightings:
    counted = []
    for part in map(rows.take, chunks(len(rows))):
        marks = labels.of_rows(part.positions, model.concepts) if labels else ()
        counted.append(Sightings.of(model, model.scores(part), *marks))
    return sum(counted[1:], counted[0])


def _before_and_after(
    model: Model, rows: Rows, labels: ConceptLabels | None
) -> Iterator[dict[str, Any]]:
    """For each concept, the fields of its audit that compare its scores around training."""
    top, every = min(_TOP_IMAGES, len(rows)), range(len(model.concepts))
    for some in chunks(len(every), max(_MOST_SCORES // len(rows), 1)):
        after = model.take(every[some])
        old, new = (
            torch.cat([one.scores(rows.take(part)) for part in chunks(len(rows))]).T.cpu()
            for one in (unrefined(after), after)
        )
        was, now = old.topk(top).indices, new.topk(top).indices
        kept = (was[:, :, None] == now[:, None, :]).sum(dim=(1, 2)).tolist()
        if labels:
            shown, known = labels.of_rows(rows.positions, after.concepts)
        for at, name in enumerate(after.concepts):
            fields = {"top_images_changed": (top - kept[at]) / top}
            if labels and name in labels.concepts:
                has = known[:, at]
                fields |= _detection(old.numpy()[at, has], new.numpy()[at, has], shown[has, at])
            yield fields


def _detection(before: NDArray[Any], after: NDArray[Any], shown: NDArray[Any]) -> dict[str, Any]:
    from sklearn.metrics import average_precision_score, roc_auc_score  # It imports slowly.

    fields: dict[str, Any] = {"labelled_images": len(shown), "positive_images": int(shown.sum())}
    if shown.any() and not shown.all():
        for when, scores in (("before", before), ("after", after)):
            fields[f"auroc_{when}"] = float(roc_auc_score(shown, scores))
            fields[f"average_precision_{when}"] = float(average_precision_score(shown, scores))
    return fields
