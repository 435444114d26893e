"""Concept labels define a concept: its anchor, cut and width become those that fit them.

It is logistic regression on a concept's best regions, with a prior around the phrase. A few labels
move the phrase a little, and many replace it. It never sees the classes.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, normalize

from ccr_ray.method.rules.detectors import Detectors, with_given_cuts
from ccr_ray.method.sample import SAMPLE_SIZE, Labels, Sample, more_steps
from ccr_ray.method.scoring import image_scores
from ccr_ray.method.tensors import REGION_CHUNK, as_tensor, chunks

_STEPS, _BATCH = 100, 64
_RATE, _MOVE_RATE = 0.1, 0.025  # A move has hundreds of coordinates, whose steps add up.
# The prior's standard deviations: of the phrase's weight, which is 1 or in an unknown field 0,
_PHRASE_SD = 0.5
# of the log odds of every image together,
_CUT_SD = 2.0
# and of one image's log odds, where the phrase helps and where labels must say everything.
_MOVE_SD, _MOVE_SD_ALONE = 4.0, 16.0
_ODDEST = 4  # regions of an image, that are taken for its subject


def teach(
    detectors: Detectors, sample: Sample, labels: Labels, *, field_known: bool, seed: int
) -> tuple[Detectors, NDArray[np.float32]]:
    """The taught detectors, and for `labels.first` the log odds from fits that did not see them."""
    model, count = detectors.model, len(labels.columns)
    if not count:
        return detectors, np.zeros((0, 0), np.float32)
    checked = np.arange(len(labels.first(SAMPLE_SIZE).rows))
    labels = _with_assumed_noes(labels, detectors, sample)
    # Each concept is fitted three times at once: to all its labels, and to each half of them.
    noes = labels.known & ~labels.shown
    odd = np.where(labels.shown, labels.shown.cumsum(axis=0), noes.cumsum(axis=0)) % 2 == 1
    used = np.hstack([labels.known, labels.known & odd, labels.known & ~odd])
    at = as_tensor(np.tile(labels.columns, 3)).to(sample.device)
    contrasts, phrase = model.contrasts[at], model.anchors[at] / model.widths[at, None]
    phrase_bias = phrase @ sample.mean * (1 - contrasts) - model.cuts[at] / model.widths[at]
    trusted = ~detectors.are_phrases[at] | field_known

    some = sample.read(sample.spread_over_classes(4 * REGION_CHUNK)) - sample.mean
    reach = torch.where(trusted, _MOVE_SD, _MOVE_SD_ALONE) / some.square().sum(dim=2).mean().sqrt()
    start = ~trusted[:, None] * _subject(some)
    # Each parameter is in standard deviations of its prior.
    parameters = [torch.zeros_like(t, requires_grad=True) for t in (contrasts, contrasts, phrase)]
    trust, shift, move = parameters

    def fitted() -> tuple[Tensor, Tensor]:
        kept = trusted + _PHRASE_SD * trust
        weights = start + kept[:, None] * phrase + reach[:, None] * sample.damped(move)
        return weights, kept * phrase_bias + _CUT_SD * shift

    def odds(numbers: NDArray[np.int64]) -> Tensor:
        weights, bias = fitted()
        x = sample.read(labels.rows[numbers]) - sample.mean
        return image_scores(x, weights, contrasts) + bias

    groups = [{"params": [trust, shift], "lr": _RATE}, {"params": [move], "lr": _MOVE_RATE}]
    optimizer, steps = torch.optim.Adam(groups, fused=True), more_steps(_STEPS, len(labels.rows))
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for numbers, stands_for in labels.batches(np.random.default_rng(seed % 2**32), steps, _BATCH):
        shown = phrase.new_tensor(np.tile(labels.shown[numbers], 3))
        counted = phrase.new_tensor(used[numbers] * stands_for[:, None])
        with torch.enable_grad():
            misfit = binary_cross_entropy_with_logits(
                odds(numbers), shown, counted, reduction="sum"
            )
            loss = misfit + sum(parameter.square().sum() for parameter in parameters) / 2
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()

    with torch.no_grad():
        weights, bias = (values[:count] for values in fitted())
        fits = torch.cat([odds(checked[part]) for part in chunks(len(checked), REGION_CHUNK)])
    taught = _redefined(detectors, sample, at[:count], weights, bias)
    _, by_odd, by_even = np.hsplit(fits.cpu().numpy(), 3)
    return with_given_cuts(taught), np.where(odd[checked], by_even, by_odd)


def _redefined(
    detectors: Detectors, sample: Sample, at: Tensor, weights: Tensor, bias: Tensor
) -> Detectors:
    """The concepts `at` get the log odds of this fit, which is to centred regions.

    Their scores keep their mean and spread, so a cut that a person has set keeps its meaning.
    """
    model, before = detectors.model, detectors.scores[:, at]
    anchors, contrasts = normalize(weights), model.contrasts[at]
    cosines = sample.each(image_scores, anchors, contrasts)
    spreads = (s.std(dim=0, correction=0).clamp_min(1e-6) for s in (before, cosines))
    scales = torch.div(*spreads)
    offsets = before.mean(dim=0) - scales * cosines.mean(dim=0)
    widths = scales / weights.norm(dim=1).clamp_min(1e-6)
    cuts = (weights @ sample.mean * (1 - contrasts) - bias) * widths + offsets
    new = {"scales": scales, "offsets": offsets, "cuts": cuts, "widths": widths}
    new |= {"anchors": anchors, "concept_vectors": anchors}
    changed: dict[str, Any] = {n: getattr(model, n).index_copy(0, at, new[n]) for n in new}
    scores = detectors.scores.index_copy(1, at, scales * cosines + offsets)
    return Detectors(replace(model, **changed), scores, detectors.deficits.index_fill(1, at, 0))


def _with_assumed_noes(labels: Labels, detectors: Detectors, sample: Sample) -> Labels:
    """With only yeses, a concept would be found everywhere. So some images count as noes."""
    only_yeses = (labels.shown == labels.known).all(axis=0)
    if not only_yeses.any():
        return labels
    drawn = np.random.default_rng(0).permutation(len(sample))[:_BATCH]
    unfound = (detectors.odds[drawn][:, labels.columns] < 0).cpu().numpy() & only_yeses
    for at in np.flatnonzero(only_yeses):
        unfound[np.isin(sample.rows[drawn], labels.rows[labels.shown[:, at]]), at] = False
    shown, known = np.vstack([labels.shown, unfound & False]), np.vstack([labels.known, unfound])
    return Labels(np.concatenate([labels.rows, sample.rows[drawn]]), labels.columns, shown, known)


def _subject(x: Tensor) -> Tensor:
    """The direction of the regions that stand out in their images, scaled to unit spread.

    With no phrase to say where to look, a concept starts there. Empty regions often know the class
    too, and a concept that started anywhere could settle on them.
    """
    x = x - x.mean(dim=1, keepdim=True)
    oddest = x.norm(dim=2).topk(min(_ODDEST, x.shape[1]), dim=1).indices
    direction = x[torch.arange(len(x))[:, None], oddest].mean(dim=(0, 1))
    return direction / (x @ direction).std(correction=0).clamp_min(1e-9)
