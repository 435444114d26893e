"""Each concept's cut and width for `method.presence`. Scores are images x concepts."""

from __future__ import annotations

import torch
from torch import Tensor

from ccr_ray.method.training_set import TrainingSet

FALSE_ALARMS = 0.01
WIDTH = 0.75
LEVEL = 0.65
HIGH = 1.0
OWN = 0.0
CUT_DOUBT = 1.5
WRONG_LABELS = 0.05


def widths_of(scores: Tensor, data: TrainingSet) -> Tensor:
    residuals = scores - data.class_means(scores)[data.y]
    # One imagined image keeps the width positive, even with one image a class.
    variances = data.balanced_mean(residuals.square()) + scores.var(dim=0, correction=0) / len(data)
    return WIDTH * variances.sqrt().clamp_min(1e-4)


def common_cut(general_scores: Tensor, data: TrainingSet) -> Tensor:
    shares = (
        data.balanced_shares[:, None].expand_as(general_scores).flatten() / general_scores.shape[1]
    )
    top = general_scores.flatten().topk(max(len(shares) // 10, 1))
    passed = (shares[top.indices].cumsum(0) < FALSE_ALARMS).sum()
    return top.values[passed.clamp_max(len(top.values) - 1)]


def first_cuts(scores: Tensor, data: TrainingSet, common: Tensor | None, phrases: Tensor) -> Tensor:
    means = data.class_means(scores)[data.counts > 0]
    spreads = widths_of(scores, data) / WIDTH
    low = means.quantile(0.25, dim=0, interpolation="lower")
    own = low.lerp(means.amax(dim=0), LEVEL).maximum(low + HIGH * spreads)
    if common is None:
        return own
    return torch.where(phrases, (common + OWN * (own - common)).maximum(low + 0 * spreads), own)


def taught_cuts(
    scores: Tensor, cuts: Tensor, widths: Tensor, shown: Tensor, known: Tensor
) -> Tensor:
    shifts = torch.linspace(-8, 8, 65, device=scores.device)
    cuts = cuts.clone()
    for concept in known.any(dim=0).nonzero()[:, 0].tolist():
        rows = known[:, concept]
        odds = (scores[rows, concept] - cuts[concept]) / widths[concept] - shifts[:, None]
        agree = torch.where(shown[rows, concept], odds, -odds).sigmoid()
        evidence = (WRONG_LABELS + (1 - 2 * WRONG_LABELS) * agree).log().sum(dim=1)
        posterior = (evidence - (shifts / CUT_DOUBT).square() / 2).softmax(dim=0)
        cuts[concept] += widths[concept] * (posterior @ shifts)
    return cuts
