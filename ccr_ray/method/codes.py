"""Codes: which of an image's concept scores are kept. Scores and codes are images x concepts."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ccr_ray.method.config import Code

RUNNERS_UP = 10  # concepts below the top k that a soft cut lets compete
NEARNESS_FLOOR = 1e-6  # for an image with no score near its cut


@dataclass(frozen=True)
class Coder:
    """A code with its sparsity settled: `cut` is k for `topk`, and λ otherwise."""

    code: Code
    cut: float

    def __call__(self, scores: Tensor, cuts: Tensor | None = None) -> Tensor:
        """With `cuts`, as rules of the model format 2 have, the k scores farthest above theirs."""
        if cuts is not None:
            margins, kept = (scores - cuts).topk(int(self.cut), dim=1, sorted=False)
            values = torch.where(margins > 0, scores.gather(1, kept), 0)
            return torch.zeros_like(scores).scatter(1, kept, values)
        if self.code == "threshold":
            return scores * (scores > self.cut)
        if self.code == "abs_threshold":
            return scores * (scores.abs() > self.cut)
        values, kept = scores.topk(int(self.cut), dim=1, sorted=False)
        return torch.zeros_like(scores).scatter(1, kept, values)


def soft_topk(scores: Tensor, k: int, width: float) -> Tensor:
    """`topk` for training, in which the cut is a sigmoid halfway between scores k and k + 1.

    A hard cut gives no gradient for which concepts are kept. This one does, and it tends to the
    hard cut as `width` shrinks.
    """
    values, kept = scores.topk(min(k + RUNNERS_UP, scores.shape[1]), dim=1)
    with torch.no_grad():
        cut = soft_cut(values, k)
        shares = cut_shares(torch.sigmoid((values - cut) / width))
    # To the gradient, the cut follows the scores near it, so one concept gets in at another's cost.
    cut = cut + (shares * (values - values.detach())).sum(dim=1, keepdim=True)
    return torch.zeros_like(scores).scatter(1, kept, values * torch.sigmoid((values - cut) / width))


def soft_cut(ranked: Tensor, k: int) -> Tensor:
    """Each image's cut among its sorted scores."""
    return ranked[:, k - 1 : k + 1].mean(dim=1, keepdim=True)


def cut_shares(gates: Tensor) -> Tensor:
    """d cut / d score, for a cut that keeps the sum of an image's `gates` fixed."""
    nearness = gates * (1 - gates)
    return nearness / (nearness.sum(dim=1, keepdim=True) + NEARNESS_FLOOR)


def coder_for_length(code: Code, length: int, scores: Tensor) -> Coder:
    """The coder that keeps `length` of `scores` an image on average, or all if there are fewer."""
    if code == "topk":
        return Coder(code, min(length, scores.shape[1]))
    sizes = (scores.abs() if code == "abs_threshold" else scores).flatten()
    dropped = len(sizes) - length * len(scores)
    if dropped <= 0:
        return Coder(code, 0.0 if code == "abs_threshold" else sizes.min().item() - 1)
    return Coder(code, sizes.kthvalue(dropped).values.item())
