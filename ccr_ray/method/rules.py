"""Rules in training: shortening them, and setting each concept's cut from the training images."""

from __future__ import annotations

import torch

from ccr_ray.method.trainers.state import State
from ccr_ray.method.training_set import TrainingSet

NEVER = 1e4  # the cut of a concept that no rule has
HALF = 0.5
Z = 2.0
INIT = 2.5
RECUT = True


def revise_rules(state: State, data: TrainingSet, most: int, first: bool = False) -> None:
    assert state.rules
    concepts, weights, _, log_scales = state.parameters
    cuts, step_sizes = state.rules
    directions = concepts * log_scales.exp()[:, None]
    means = directions @ data.class_offsets.T
    spreads = (data.residual_sample @ directions.T).std(dim=0, correction=0)
    worth = torch.where(step_sizes > 0, weights * means, -torch.inf)
    kept = torch.zeros_like(step_sizes).scatter(
        0, worth.topk(min(most, len(worth)), dim=0).indices, 1
    )
    step_sizes.mul_(kept)
    weights.mul_(kept)
    lowest = torch.where(step_sizes > 0, means, torch.inf).amin(dim=1)
    if RECUT or first:
        cuts.copy_(torch.maximum(HALF * lowest, lowest - Z * spreads).clamp(0, NEVER))
    cuts.masked_fill_(~step_sizes.any(dim=1), NEVER)
