"""Measuring a model on labelled images."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from ccr_ray.core.problem import References, Rows
from ccr_ray.method.metrics import Metrics, Outcome, distances, weighted_drift
from ccr_ray.method.model import Model
from ccr_ray.method.tensors import as_tensor, chunks
from ccr_ray.method.truth import ConceptTally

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
    """The same over the images of several models, as in cross-validation.

    Each may have chosen other concepts, so the outcome numbers its reasons as `references` does.
    """
    judged, references = held_out[0][0], references or References()
    numbers = {name: at for at, name in enumerate(references.concepts or judged.concepts)}
    positions = np.concatenate([rows.positions for _, rows in held_out])
    tally = references.labels and ConceptTally(references.labels, positions, len(judged.classes))
    empty, named, parts, fired, drifts = 0, 0, [], [], []
    for model, rows in held_out:
        device = model.mean.device
        firings = torch.zeros(len(model.concepts), dtype=torch.int64, device=device)
        # The last entry of each is where the −1 after an image's last reason lands.
        renumbered = [*(numbers.setdefault(name, len(numbers)) for name in model.concepts), -1]
        trusted = (model.has_name(n) and n not in model.unconfirmed for n in model.concepts)
        is_named = torch.tensor([*trusted, False], device=device)
        for part in chunks(len(rows)):
            scores = model.scores(rows.take(part))
            codes = model.codes_of(scores)
            active, logits = codes != 0, model.head(codes)
            firings += active.sum(dim=0, dtype=torch.int32)
            empty += int((~active.any(dim=1)).sum())
            # A concept that scores below zero is absent, and so is no reason, whatever it adds.
            contributions = codes.clamp_min_(0).mul_(model.weights.T[logits.argmax(dim=1)])
            labels = as_tensor(rows.y[part]).to(device)
            outcome = Outcome.of(logits / judged.temperature, labels, contributions)
            reasons = outcome.reasons
            assert reasons is not None
            named += int(is_named[reasons].sum())
            parts.append(replace(outcome, reasons=reasons.new_tensor(renumbered)[reasons]))
            if tally:
                tally.add(model.concepts, rows.take(part), scores, active, reasons)
        fired.append(int(firings.sum()))
        drifts.append(weighted_drift(model.drifts, firings))
    outcome = Outcome.joined(parts)
    assert outcome.reasons is not None
    given = int((outcome.reasons >= 0).sum())
    deviations = distances(judged.concept_vectors, judged.anchors)
    if judged.has_rules and judged.in_use.any():
        deviations = deviations[judged.in_use]  # The others never move, and would dilute the mean.
    ael = sum(fired) / len(positions)
    metrics = Metrics(
        accuracy=outcome.accuracy,
        ael=ael,
        asr=ael / len(judged.concepts),
        aced=deviations.mean().item(),
        max_deviation=deviations.max().item(),
        text_drift=fmean(drifts, fired) if any(fired[1:]) else drifts[0],
        empty_rate=empty / len(positions),
        balanced_accuracy=outcome.balanced_accuracy,
        top5_accuracy=outcome.top5_accuracy,
        effective_concepts=judged.weights.count_nonzero().item() / len(judged.classes),
        relevance=relevance(outcome, references),
        readability=readability(outcome, references),
        calibration_error=outcome.calibration_error,
        reasons_per_image=given / len(positions),
        named_share=named / given if given else None,
        key_was_prior=_key_was_prior(judged, references),
        absent_classes=len(judged.classes) - len(outcome.labels.unique()),
        **(tally.metrics(references.class_rates) if tally else {}),
    )
    return metrics, outcome


def _key_was_prior(model: Model, references: References) -> bool | None:
    """Whether the model's concept list put most phrases under the same classes as the key."""
    if references.key is None:
        return None
    rows = {name: row for row, name in enumerate(references.concepts or model.concepts)}
    listed = [
        bool(references.key[rows[phrase], column])
        for column, name in enumerate(model.classes)
        for phrase in model.constraints.written_for.get(name, ())
        if phrase in rows
    ]
    return model.has_rules and 2 * sum(listed) > len(listed)


def relevance(outcome: Outcome, references: References) -> float | None:
    """The share of all reasons that the key lists for the predicted class."""
    reasons = outcome.reasons
    if references.key is None or reasons is None or not (given := reasons >= 0).any():
        return None
    listed = _rows(as_tensor(references.key), reasons, outcome.predictions[:, None])
    return listed[given].double().mean().item()


def readability(outcome: Outcome, references: References) -> float | None:
    """The share of images for which a reader who sees only the reasons names the prediction."""
    phrases, classes = references.reader_phrases, references.reader_classes
    if phrases is None or classes is None or outcome.reasons is None:
        return None
    named = []
    for part in chunks(len(outcome.reasons)):
        reasons = outcome.reasons[part]
        read = _rows(as_tensor(phrases), reasons).sum(dim=1)
        guesses = (read @ as_tensor(classes).T).argmax(dim=1)
        named.append((guesses == outcome.predictions[part]) & (reasons >= 0).any(dim=1))
    return torch.cat(named).double().mean().item()


def _rows(table: Tensor, reasons: Tensor, *columns: Tensor) -> Tensor:
    """Zeros stand for no reason, and for a concept past the table's, such as a discovered one."""
    listed = (reasons >= 0) & (reasons < len(table))
    values = table[(reasons * listed, *columns)]
    return values * (listed if columns else listed[..., None])
