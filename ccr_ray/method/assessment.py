"""Measuring a model on labelled images."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean

import torch

from ccr_ray.core.problem import References, Rows
from ccr_ray.method.meaning import readability, relevance
from ccr_ray.method.metrics import Metrics, Outcome, distances, weighted_drift
from ccr_ray.method.model import Model
from ccr_ray.method.tensors import as_tensor, chunks

# Models of one recipe, each with images that it did not learn from. The first is the one judged.
HeldOut = Sequence[tuple[Model, Rows]]


def assess(
    model: Model, rows: Rows, references: References | None = None
) -> tuple[Metrics, Outcome]:
    """The model's metrics on labelled rows, and what it did with each."""
    return assess_held_out([(model, rows)], references)


def assess_held_out(
    held_out: HeldOut, references: References | None = None
) -> tuple[Metrics, Outcome]:
    """The same over the images of several models, as in cross-validation."""
    judged, references = held_out[0][0], references or References()
    device, count = judged.mean.device, sum(len(rows) for _, rows in held_out)
    empty, parts, fired, drifts = 0, [], [], []
    for model, rows in held_out:
        firings = torch.zeros(len(model.concepts), dtype=torch.int64, device=device)
        for part in chunks(len(rows)):
            codes = model.codes(rows.x[part])
            active, logits = codes != 0, model.head(codes)
            firings += active.sum(dim=0, dtype=torch.int32)
            empty += int((~active.any(dim=1)).sum())
            contributions = codes.mul_(model.weights.T[logits.argmax(dim=1)])
            labels = as_tensor(rows.y[part]).to(device)
            parts.append(Outcome.of(logits / judged.temperature, labels, contributions))
        fired.append(int(firings.sum()))
        drifts.append(weighted_drift(model.directions, model.text_vectors, firings))
    outcome = Outcome.joined(parts)
    deviations = distances(judged.concept_vectors, judged.anchors)
    if judged.cuts is not None and judged.in_use.any():
        deviations = deviations[judged.in_use]  # The others never move, and would dilute the mean.
    ael = sum(fired) / count
    metrics = Metrics(
        accuracy=outcome.accuracy,
        ael=ael,
        asr=ael / len(judged.concepts),
        aced=deviations.mean().item(),
        max_deviation=deviations.max().item(),
        text_drift=fmean(drifts, fired) if any(fired[1:]) else drifts[0],
        empty_rate=empty / count,
        balanced_accuracy=outcome.balanced_accuracy,
        top5_accuracy=outcome.top5_accuracy,
        effective_concepts=judged.weights.count_nonzero().item() / len(judged.classes),
        relevance=relevance(outcome, references),
        readability=readability(outcome, references),
        calibration_error=outcome.calibration_error,
        key_was_prior=_key_was_prior(judged, references),
        absent_classes=len(judged.classes) - len(outcome.labels.unique()),
    )
    return metrics, outcome


def _key_was_prior(model: Model, references: References) -> bool | None:
    """Whether most of what the concept list said of its classes is in the key."""
    if references.key is None:
        return None
    rows = {name: row for row, name in enumerate(model.concepts)}
    listed = [
        bool(references.key[rows[phrase], column])
        for column, name in enumerate(model.classes)
        for phrase in model.constraints.written_for.get(name, ())
        if phrase in rows
    ]
    return model.cuts is not None and 2 * sum(listed) > len(listed)
