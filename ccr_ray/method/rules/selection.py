"""The one selector: which concepts enter each class's rule. Matrices are concepts x classes.

A concept's gain is how many of the class's images it is present in, that the rule so far leaves
unexplained, times how strongly it sets the class apart. Prediction is not the test, since that
favours whatever fires on the whole class, present or not.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ccr_ray.method.rules.detectors import Detectors, response_directions
from ccr_ray.method.rules.shown_phrases import common, unmistakable
from ccr_ray.method.training_set import TrainingSet

DUPLICATE = 0.9  # the correlation from which two concepts detect the same thing
# A phrase from a vocabulary is present this many times as often as in other classes, on average.
_LIFT = 2.5  # less where there are under five classes
_CHANCE = 0.02  # A share of images below this is not told from none.
_HEADING = 2.0  # the log prior of a phrase that the list puts under the class
_EXPLAINS = 0.3  # of an image, that one concept does, so that a second reason is worth having
_EVERYWHERE = 0.25  # A pattern that points at nothing is the last resort.
_TRUSTED = 0.3  # the correlation with the images from which class names count in full
# A longer rule than this is for a broad class, whose images show different things. Each further
# concept must be the only reason in `_CHANCE` of them.
_SHORT = 5
_CONSIDERED = 64  # concepts a class


def select(
    detectors: Detectors,
    data: TrainingSet,
    size: int,
    *,
    offered: bool = False,
    allowed: Tensor | None = None,
    patterns: Sequence[float] | None = None,
    labels: Sequence[int] | None = None,
    short: int = _SHORT,
) -> Tensor:
    """The merit, in (0, 1], of up to `size` concepts a class, and 0 for the others.

    Phrases that are `offered` come from a vocabulary, and must be really shown. Each class may
    have `patterns` unnamed concepts. With `labels`, only those classes are told apart.
    Past `short` concepts, a rule grows only for the images that it gives no reason.
    """
    model, said = detectors.model, detectors.model.constraints
    if not model.concepts:
        return torch.zeros_like(model.weights)
    written_for, fixed, forbidden = (
        class_mask(by_class, model.concepts, data.classes).to(data.device)
        for by_class in (said.written_for, said.fixed, said.forbidden)
    )
    labels = data.labels if labels is None else list(labels)
    presence, phrases = detectors.presence, detectors.are_phrases[:, None]
    shares, means = data.class_means(presence).T, data.class_means(detectors.scores).T
    # A root mean square, since a few classes that share a concept are the ones to be told from.
    in_rivals = elsewhere(shares.square(), labels).clamp_min(0).sqrt()
    worth = ((shares + _CHANCE) / (in_rivals + _CHANCE)).log().clamp_min(1e-3)
    worth *= (means - elsewhere(means, labels)).clamp_min(1e-6)
    worth *= torch.where(
        phrases, (_HEADING * written_for + _name_prior(detectors, shares)).exp(), 1
    )
    worth[[n in model.patterns and model.patterns[n].everywhere for n in model.concepts]] *= (
        _EVERYWHERE
    )
    if offered:
        ratios = (shares + _CHANCE) / (elsewhere(shares, labels).clamp_min(0) + _CHANCE)
        shown = common(detectors, data, forbidden, short) | unmistakable(detectors, data)
        shown &= ratios >= min(_LIFT, max(len(labels), 3) / 2)
        worth *= torch.where(phrases, shown * _unlike_names(detectors, data), 1)
    worth.masked_fill_(forbidden if allowed is None else forbidden | ~allowed, 0)

    merits = torch.zeros_like(worth)
    for label in labels:
        among = (worth[:, label] * shares[:, label]).topk(min(_CONSIDERED, len(worth))).indices
        seen = presence[:, among][data.y == label]
        room = patterns[label] if patterns else 0
        merits[among, label] = _rule(detectors, among, seen, worth[among, label], size, short, room)
    return torch.where(fixed.any(dim=0), fixed.float(), merits)


def elsewhere(values: Tensor, labels: list[int]) -> Tensor:
    """For each class, the mean of `values` over the other classes among `labels`."""
    return (values[:, labels].sum(dim=1, keepdim=True) - values) / max(len(labels) - 1, 1)


def _rule(
    detectors: Detectors,
    among: Tensor,
    seen: Tensor,
    worth: Tensor,
    size: int,
    short: int,
    patterns: float,
) -> Tensor:
    """Greedily, for one class. `seen` is its images x the concepts `among`, as presence."""
    responses, named = detectors.responses[among], detectors.are_named[among]
    gains, unexplained = torch.zeros_like(worth), torch.ones_like(seen[:, 0])
    shown = seen > 0.5
    for place in range(size):
        room = named | (gains[~named].count_nonzero() < patterns)
        if place >= short:
            room &= shown[~shown[:, gains > 0].any(dim=1)].sum(dim=0) > _CHANCE * len(seen)
        gain, best = (worth * (unexplained @ seen) * room * (gains == 0)).max(dim=0)
        if gain <= detectors.model.params.min_gain * gains.max():
            break
        gains[best] = gain
        unexplained = unexplained * (1 - _EXPLAINS * seen[:, best])
        worth = worth * _novel(responses @ responses[best])
    return gains / gains.max().clamp_min(torch.finfo(gains.dtype).tiny)


def _novel(correlations: Tensor) -> Tensor:
    """What is left of a concept beside another: most for a companion, and none for a synonym."""
    return (1 - correlations.clamp_min(0) ** 6) * (correlations < DUPLICATE)


def _unlike_names(detectors: Detectors, data: TrainingSet) -> Tensor | float:
    """A phrase that detects what the class's own name does restates it in other words."""
    model = detectors.model
    if model.class_vectors is None or model.background is None:
        return 1.0
    names = response_directions(model.class_vectors - model.background.float().mean(dim=0), data)
    return (detectors.responses @ names.T < DUPLICATE).float()


def _name_prior(detectors: Detectors, shares: Tensor) -> Tensor:
    """Higher for a phrase that is like this class's name, and less like the others'."""
    likeness = detectors.name_likeness
    # A name such as "class 7" agrees with the images no better than chance, and is ignored.
    named, seen = (
        (values - values.mean(dim=1, keepdim=True))[detectors.are_phrases].flatten()
        for values in (likeness, shares)
    )
    agreement = torch.cosine_similarity(named, seen, dim=0)
    rivals = likeness.topk(min(3, likeness.shape[1]), dim=1).values.mean(dim=1, keepdim=True)
    trust = (agreement / _TRUSTED).clamp(0, 1)
    return detectors.model.params.name_prior * trust * (likeness - rivals)


def class_mask(
    by_class: Mapping[str, Sequence[str]], phrases: Sequence[str], classes: Sequence[str]
) -> Tensor:
    rows = {phrase: row for row, phrase in enumerate(phrases)}
    mask = torch.zeros(len(phrases), len(classes), dtype=torch.bool)
    for column, name in enumerate(classes):
        mask[[rows[phrase] for phrase in by_class.get(name, ()) if phrase in rows], column] = True
    return mask
