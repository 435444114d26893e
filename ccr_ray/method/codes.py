"""Codes: which of an image's concept scores are kept. Scores and codes are images x concepts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import softplus

from ccr_ray.method.config import Code

RUNNERS_UP = 10  # concepts below the top k that a soft cut lets compete
NEARNESS_FLOOR = 1e-6  # for an image with no score near its cut


@dataclass(frozen=True)
class Activation:
    """How scores become a code. An image keeps at most `length` concepts, if that is given."""

    kind: Code | Literal["presence"]
    length: int | None = None

    def __call__(self, scores: Tensor, cuts: Tensor | float, widths: Tensor | float = 1) -> Tensor:
        if self.kind == "presence":
            return presence_code((scores - cuts) / widths, self.length or scores.shape[1])
        margins = (scores.abs() if self.kind == "abs_threshold" else scores) - cuts
        codes = scores if self.kind == "topk" else scores * (margins > 0)
        if self.length is None:
            return codes
        kept = margins.topk(self.length, dim=1, sorted=False).indices
        return torch.zeros_like(scores).scatter(1, kept, codes.gather(1, kept))


@dataclass(frozen=True)
class Coder:
    """The sparsity of a dense training: `cut` is k for `topk`, and λ otherwise."""

    code: Code
    cut: float

    @property
    def activation(self) -> Activation:
        return Activation(self.code, int(self.cut) if self.code == "topk" else None)

    @property
    def threshold(self) -> float:
        return 0.0 if self.code == "topk" else self.cut

    def __call__(self, scores: Tensor) -> Tensor:
        return self.activation(scores, self.threshold)


def presence_code(odds: Tensor, length: int, softness: float = 0.0) -> Tensor:
    """The log odds of the concepts that are more likely present than not, and zero elsewhere.

    Where more than `length` are, the first one left out raises the cut for the rest. So the code is
    continuous in the scores, and nothing jumps when a concept enters or leaves an explanation.
    Training rounds the corner by `softness`, so that a concept just under its cut has a gradient.
    """
    if odds.shape[1] > length:
        odds = odds - odds.topk(length + 1, dim=1).values[:, -1:].clamp_min(0)
    return softplus(odds, 1 / softness) if softness else torch.relu(odds)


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
