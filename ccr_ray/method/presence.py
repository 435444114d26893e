"""The one model of presence: how likely a picture is to show a concept, given its score."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import softplus


def log_odds(scores: Tensor, cuts: Tensor, widths: Tensor) -> Tensor:
    """Of presence: even at a concept's cut, and e times higher with each width above it."""
    return (scores - cuts) / widths


def presence_code(odds: Tensor, length: int, softness: float = 0.0) -> Tensor:
    """The log odds of the concepts that are more likely present than not, and zero elsewhere.

    Where more than `length` are, the first one left out raises the cut for the rest. So the code is
    continuous in the scores, and nothing jumps when a concept enters or leaves an explanation.
    Training rounds the corner by `softness`, so that a concept just under its cut has a gradient.
    """
    if odds.shape[1] > length:
        odds = odds - odds.topk(length + 1, dim=1).values[:, -1:].clamp_min(0)
    return softplus(odds, 1 / softness) if softness else torch.relu(odds)
