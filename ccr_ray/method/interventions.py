"""Setting concepts to their true values at prediction time (Koh et al., ICML 2020)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ccr_ray.core.concepts import ConceptLabels
from ccr_ray.core.problem import Rows
from ccr_ray.method.model import Model
from ccr_ray.method.tensors import as_tensor, chunks

_EVERY_COUNT_TO = 10  # Past this many corrections, the curve doubles the count at each point.


@dataclass(frozen=True)
class Intervention:
    corrected: int  # concepts an image, or all that have a label for it where those are fewer
    accuracy: float


def corrected_codes(model: Model, scores: Tensor, shown: Tensor, known: Tensor) -> Tensor:
    """The codes of `scores`, with each `known` concept set to present or absent, as `shown` says.

    All are images x concepts. An absent concept gets 0, and a present one at least its usual code.
    """
    codes = model.codes_of(scores)
    return torch.where(known, _present_codes(model, scores, codes) * shown, codes)


def intervention_curve(model: Model, rows: Rows, labels: ConceptLabels) -> list[Intervention]:
    """Accuracy on the rows that have concept labels, as more of their concepts are corrected.

    Each image's least certain concepts go first. Those that no class weighs are passed over.
    """
    used = [name for name, use in zip(model.concepts, model.in_use.tolist(), strict=True) if use]
    columns = np.isin(labels.concepts, used)
    rows = rows.take(np.flatnonzero(np.isin(rows.positions, labels.positions)))
    if not len(rows):
        return []
    most = int(labels.only(rows.positions).known[:, columns].sum(axis=1).max())
    doublings = (_EVERY_COUNT_TO * 2**power for power in range(most.bit_length()))
    counts = sorted({min(count, most) for count in (*range(_EVERY_COUNT_TO), *doublings)})
    right = np.zeros(len(counts))
    for part in map(rows.take, chunks(len(rows))):
        scores = model.scores(part)
        marks = labels.of_rows(part.positions, model.concepts)
        shown, known, y = (as_tensor(values).to(scores.device) for values in (*marks, part.y))
        known = known & model.in_use
        codes, true = model.codes_of(scores), corrected_codes(model, scores, shown, known)
        certainty = _certainty(model, scores, codes).masked_fill(~known, torch.inf)
        turn = certainty.argsort(dim=1, stable=True).argsort(dim=1)
        for at, count in enumerate(counts):
            right[at] += int((model.head(true.where(turn < count, codes)).argmax(dim=1) == y).sum())
    return list(map(Intervention, counts, (right / len(rows)).tolist()))


def _present_codes(model: Model, scores: Tensor, codes: Tensor) -> Tensor:
    """A model that records no usual codes takes the mean of the image's own active concepts."""
    if model.typical_scores is not None:
        return codes.maximum(model.typical_scores)
    active = codes.count_nonzero(dim=1)[:, None]
    mean = codes.abs().sum(dim=1, keepdim=True) / active.clamp_min(1)
    return codes.maximum(mean.where(active > 0, scores.abs().amax(dim=1, keepdim=True)))


def _certainty(model: Model, scores: Tensor, codes: Tensor) -> Tensor:
    """How far each concept is from entering or leaving the image's explanation."""
    if model.has_presence:
        return (model.presence_of(scores) - 0.5).abs()
    weakest = scores.masked_fill(codes == 0, torch.inf).amin(dim=1, keepdim=True)
    return (scores - weakest.minimum(scores.amax(dim=1, keepdim=True))).abs()
