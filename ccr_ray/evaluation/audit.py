"""The concept audit: does each refined concept still mean its words?"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ccr_ray.core.concepts import ConceptLabels
from ccr_ray.core.problem import Rows
from ccr_ray.evaluation.detection import detection
from ccr_ray.evaluation.doubts import Doubt, Sightings, doubts, likenesses
from ccr_ray.io.storage import Location
from ccr_ray.io.writing import write_table
from ccr_ray.method.metrics import distances
from ccr_ray.method.model import Model
from ccr_ray.method.tensors import chunks

TOP_IMAGES = 10
_CONCEPT_CHUNK = 512


@dataclass(frozen=True, kw_only=True)
class ConceptAudit:
    """One concept. "Before" is its phrase's own embedding, and "after" is the model's direction."""

    concept: str
    deviation: float  # distance from its anchor
    text_drift: float  # distance from its phrase
    keeps_phrase: bool  # whether its own phrase is still the nearest of all the phrases
    nearest_phrase: str
    top_images_changed: float  # the share of its TOP_IMAGES highest-scoring images that are new
    firing_rate: float  # the share of images in whose code it is active
    dead: bool  # in use, yet found in none of the images, where they are enough to say so
    in_use: bool  # whether any class weighs it
    duplicate_of: str | None  # another concept with nearly the same direction
    class_name: str | None  # the class that its phrase restates
    doubts: list[Doubt]
    # From concept labels, for a concept that some of the images show and some do not:
    labelled_images: int | None = None
    positive_images: int | None = None
    auroc_before: float | None = None
    auroc_after: float | None = None
    average_precision_before: float | None = None
    average_precision_after: float | None = None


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


def audit_concepts(
    model: Model, rows: Rows, labels: ConceptLabels | None = None, train: Rows | None = None
) -> list[ConceptAudit]:
    """Every concept of `model`, in its order, judged on `rows`: the validation images.

    Its doubts also draw on the concept labels of `train`, which is where most labels are.
    """
    seen, firings, changed = _behaviour(model, rows, labels)
    if labels is not None and train is not None:
        labelled = train.take(np.flatnonzero(np.isin(train.positions, labels.positions)))
        for part in map(labelled.take, chunks(len(labelled))):
            seen += _sightings(model, part, model.scores(part), labels)
    deviations = distances(model.concept_vectors, model.anchors).tolist()
    drifts = model.drifts.tolist()
    in_use, found = model.in_use.tolist(), doubts(model, seen)
    audits = [
        ConceptAudit(
            concept=name,
            deviation=deviations[i],
            text_drift=drifts[i],
            keeps_phrase=like.other_phrase is None,
            nearest_phrase=like.other_phrase or name,
            top_images_changed=changed[i].item(),
            firing_rate=firings[i].item() / len(rows),
            dead=any(doubt.mark == "never found" for doubt in found[i]),
            in_use=in_use[i],
            duplicate_of=like.duplicate_of,
            class_name=like.restates,
            doubts=found[i],
        )
        for i, (name, like) in enumerate(zip(model.concepts, likenesses(model), strict=True))
    ]
    return audits if labels is None else _with_detection(audits, model, rows, labels)


def summarise(audits: Sequence[ConceptAudit]) -> AuditSummary:
    def mean(field: str, among: Sequence[ConceptAudit]) -> float | None:
        return float(np.mean([getattr(audit, field) for audit in among])) if among else None

    scored = [audit for audit in audits if audit.auroc_after is not None]
    return AuditSummary(
        concepts=len(audits),
        lost_phrase=sum(not audit.keeps_phrase for audit in audits),
        in_use=sum(audit.in_use for audit in audits),
        dead=sum(audit.dead for audit in audits),
        near_duplicates=sum(audit.duplicate_of is not None for audit in audits),
        suspect=sum(audit.in_use and bool(audit.doubts) for audit in audits),
        class_names=sum(audit.class_name is not None for audit in audits),
        top_images_changed=mean("top_images_changed", [a for a in audits if a.firing_rate]),
        scored=len(scored),
        auroc_before=mean("auroc_before", scored),
        auroc_after=mean("auroc_after", scored),
        average_precision_before=mean("average_precision_before", scored),
        average_precision_after=mean("average_precision_after", scored),
    )


def write_audit(audits: Sequence[ConceptAudit], file: Location) -> None:
    """A row a concept. The detection columns appear with labels."""
    labelled = any(audit.labelled_images is not None for audit in audits)
    fields = dataclasses.fields(ConceptAudit)
    columns = [f.name for f in fields if labelled or f.default is dataclasses.MISSING]
    rows = (vars(a) | {"doubts": "; ".join(doubt.mark for doubt in a.doubts)} for a in audits)
    write_table(file, [{name: row[name] for name in columns} for row in rows])


def _sightings(model: Model, rows: Rows, scores: Tensor, labels: ConceptLabels | None) -> Sightings:
    unknown = np.zeros((2, *scores.shape), bool)
    marks = unknown if labels is None else labels.of_rows(rows.positions, model.concepts)
    return Sightings.of(model, scores, *marks)


def _behaviour(
    model: Model, rows: Rows, labels: ConceptLabels | None
) -> tuple[Sightings, Tensor, Tensor]:
    """Where each concept is found, how often it is active, and how its top images changed."""
    firings = torch.zeros_like(model.in_use, dtype=torch.int64)
    count, seen = min(TOP_IMAGES, len(rows)), []
    before, after = _TopImages(model, count), _TopImages(model, count)
    for part in chunks(len(rows)):
        scores = model.scores(rows.take(part))
        before.add(unrefined(model).scores(rows.take(part)), part.start)
        after.add(scores, part.start)
        firings += model.codes_of(scores).count_nonzero(dim=0)
        seen.append(_sightings(model, rows.take(part), scores, labels))
    kept = (after.rows[:, :, None] == before.rows[:, None, :]).sum(dim=(1, 2))
    return sum(seen[1:], seen[0]), firings, (count - kept).double() / count


class _TopImages:
    """Each concept's highest-scoring rows so far (concepts x count)."""

    def __init__(self, model: Model, count: int) -> None:
        self._scores = model.mean.new_full((len(model.concepts), count), -torch.inf)
        self.rows = torch.zeros_like(self._scores, dtype=torch.int64)

    def add(self, scores: Tensor, first_row: int) -> None:
        count = self.rows.shape[1]
        best, rows = scores.T.contiguous().topk(min(count, len(scores)), dim=1, sorted=False)
        self._scores, kept = torch.cat([self._scores, best], dim=1).topk(count, dim=1)
        self.rows = torch.cat([self.rows, rows + first_row], dim=1).gather(1, kept)


def _with_detection(
    audits: list[ConceptAudit], model: Model, rows: Rows, labels: ConceptLabels
) -> list[ConceptAudit]:
    _, ours, theirs = np.intersect1d(rows.positions, labels.positions, return_indices=True)
    labelled = rows.take(ours)
    index = {name: i for i, name in enumerate(model.concepts)}
    # A concept that was labelled and then edited out of the model has no score.
    pairs = [(index[name], at) for at, name in enumerate(labels.concepts) if name in index]
    scored = list(audits)
    for part in chunks(len(pairs), _CONCEPT_CHUNK):
        chosen = [concept for concept, _ in pairs[part]]
        texts, refined = (
            one.take(chosen).scores(labelled).T.cpu().numpy() for one in (unrefined(model), model)
        )
        for (concept, column), old, new in zip(pairs[part], texts, refined, strict=True):
            known = labels.known[theirs, column]
            shown = labels.shown[theirs, column][known]
            before, after = detection(old[known], shown), detection(new[known], shown)
            scored[concept] = dataclasses.replace(
                audits[concept],
                labelled_images=len(shown),
                positive_images=int(shown.sum()),
                auroc_before=before.auroc if before else None,
                auroc_after=after.auroc if after else None,
                average_precision_before=before.average_precision if before else None,
                average_precision_after=after.average_precision if after else None,
            )
    return scored


def unrefined(model: Model) -> Model:
    """`model` with its `meanings` for directions. Its scores rank as those do."""
    return dataclasses.replace(model, concept_vectors=model.meanings)
