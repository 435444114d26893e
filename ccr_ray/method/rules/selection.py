"""The one selector: which concepts enter each class's rule."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ccr_ray.method.rules.detectors import Detectors, response_directions
from ccr_ray.method.training_set import TrainingSet

NAME = 0.2
HEADING = 2.0
COVER = 0.5
REDUNDANT = 2.0
LEAST = 0.05
SHORTLIST = 64
SHARP = 1.5
RIVAL = 0.0
PLAIN = 1.0
ZMAX = 99.0


def select(detectors: Detectors, data: TrainingSet, size: int) -> Tensor:
    model, presence = detectors.model, detectors.presence
    presence = torch.where(detectors.known, presence, (SHARP * detectors.odds).sigmoid())
    written_for, fixed, forbidden = (
        class_mask(by_class, model.concepts, data.classes).to(data.device)
        for by_class in (
            model.constraints.written_for,
            model.constraints.fixed,
            model.constraints.forbidden,
        )
    )
    shares = data.class_means(presence).T
    classes = int((data.counts > 0).sum())
    others = (shares.sum(dim=1, keepdim=True) - shares) / max(classes - 1, 1)
    evidence = ((shares + 0.02) / (others + 0.02)).log().clamp_min(1e-3)
    evidence = evidence * (shares / shares.amax(dim=1, keepdim=True).clamp_min(1e-9)) ** RIVAL
    prior = HEADING * written_for + NAME * _name_likeness(detectors, data)
    worth = (evidence * prior.exp()).masked_fill(forbidden, 0)
    directions = response_directions(model, data)
    merits = torch.zeros_like(worth)
    for label in data.counts.nonzero()[:, 0].tolist():
        among = (worth[:, label] * shares[:, label]).topk(min(SHORTLIST, len(worth))).indices
        seen, own = presence[data.y == label][:, among], worth[among, label]
        fresh = 1 - (directions[among] @ directions[among].T).clamp(0, 1) ** 2
        unexplained, first = torch.ones_like(seen[:, 0]), None
        liked = prior[among, label].exp() ** PLAIN
        for _ in range(size):
            gains = own * (unexplained @ seen)
            if first is not None:
                gains = gains * (gains / liked > LEAST * first)
            gain, best = gains.max(dim=0)
            if gain <= 0:
                break
            if first is None:
                first, top = gain / liked[best], gain
            merits[among[best], label] = gain / top
            unexplained = unexplained * (1 - COVER * seen[:, best])
            own = own * fresh[best] ** REDUNDANT
            own[best] = 0
    return torch.where(fixed.any(dim=0), fixed.float(), merits)


def _name_likeness(detectors: Detectors, data: TrainingSet) -> Tensor:
    model = detectors.model
    if model.class_vectors is None or NAME == 0:
        return torch.zeros_like(model.weights)
    texts, names = model.text_vectors, model.class_vectors
    both = torch.cat([texts, names])
    _, spreads, axes = torch.linalg.svd(both - both.mean(dim=0), full_matrices=False)
    variances = spreads.square()
    whitening = axes.T * (variances + 2 * variances.sum() / texts.shape[1] + 1e-12).rsqrt()
    phrases, classes = (normalize((v - v.mean(dim=0)) @ whitening) for v in (texts, names))
    cosines = phrases @ classes.T
    cosines = cosines - cosines.mean(dim=1, keepdim=True)
    return (cosines / cosines.std(correction=0).clamp_min(1e-6)).clamp_max(ZMAX)


def class_mask(
    by_class: Mapping[str, Sequence[str]], phrases: Sequence[str], classes: Sequence[str]
) -> Tensor:
    rows = {phrase: row for row, phrase in enumerate(phrases)}
    mask = torch.zeros(len(phrases), len(classes), dtype=torch.bool)
    for column, name in enumerate(classes):
        mask[[rows[phrase] for phrase in by_class.get(name, ()) if phrase in rows], column] = True
    return mask
