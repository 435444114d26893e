"""The logistic head that every trained baseline ends in, fitted a batch at a time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import softshrink

_BATCH = 2048  # large, so that noise does not keep a weight from settling at zero
_PASSES = 10
_MIN_STEPS = 150
_LOGIT_STEP = 4.0  # the most that one step moves a typical image's logit
_BIAS_STEP = 0.1
_MOMENTUM, _SQUARE_DECAY = 0.9, 0.99


class Head(nn.Module):
    def __init__(self, weights: Tensor, bias: Tensor) -> None:
        """`weights` are features x classes."""
        super().__init__()
        self.weights, self.bias = nn.Buffer(weights), nn.Buffer(bias)

    def forward(self, features: Tensor) -> Tensor:
        """The logits of dense or sparse `features` (images x features)."""
        return torch.mm(features, self.weights).add_(self.bias)

    @property
    def weights_per_class(self) -> float:
        return self.weights.count_nonzero().item() / len(self.bias)


def fit_head(
    features: Callable[[Tensor], Tensor],
    labels: Tensor,
    classes: int,
    *,
    strength: float,
    l1_share: float = 0.0,
    seed: int = 0,
) -> Head:
    """Minimise mean cross-entropy + strength·(l1_share·‖W‖₁ + (1 − l1_share)·‖W‖²/2).

    `features` gives those of some training rows, so no more than a batch of them need exist.
    The solver is Adam with a proximal step, which leaves exact zeros.
    """
    per_pass = math.ceil(len(labels) / _BATCH)
    steps = max(_MIN_STEPS, _PASSES * per_pass)
    batches = _batches(len(labels), per_pass, seed, labels.device)
    sample = features(next(batches)).to_dense()
    rate = _LOGIT_STEP / max(sample.abs().sum(dim=1).mean().item(), 1e-6)
    head = Head(sample.new_zeros(sample.shape[1], classes), sample.new_zeros(classes))
    for_weights, for_bias = _Adam(head.weights), _Adam(head.bias)
    for step, rows in enumerate(itertools.islice(batches, steps)):
        batch = features(rows)
        errors = head(batch).softmax(dim=1)
        errors[torch.arange(len(rows), device=rows.device), labels[rows]] -= 1
        errors /= len(rows)
        decay = 1 - step / steps
        gradient = torch.mm(batch.t(), errors).add_(head.weights, alpha=strength * (1 - l1_share))
        sizes = for_weights.step(gradient, rate * decay)
        if l1_share:
            head.weights.copy_(softshrink(head.weights / sizes, strength * l1_share).mul_(sizes))
        for_bias.step(errors.sum(dim=0), _BIAS_STEP * decay)
    return head


class _Adam:
    """PyTorch's own does not give its step sizes, which the proximal step must share."""

    def __init__(self, parameter: Tensor) -> None:
        self._parameter, self._steps = parameter, 0
        self._mean, self._square = torch.zeros_like(parameter), torch.zeros_like(parameter)

    def step(self, gradient: Tensor, rate: float) -> Tensor:
        """Move the parameter in place, and return each entry's step for a unit of gradient."""
        self._steps += 1
        self._mean.lerp_(gradient, 1 - _MOMENTUM)
        self._square.mul_(_SQUARE_DECAY).addcmul_(gradient, gradient, value=1 - _SQUARE_DECAY)
        rate *= math.sqrt(1 - _SQUARE_DECAY**self._steps)
        sizes = self._square.add(1e-16).rsqrt_().mul_(rate)
        self._parameter.addcmul_(self._mean, sizes, value=-1 / (1 - _MOMENTUM**self._steps))
        return sizes


def _batches(count: int, per_pass: int, seed: int, device: torch.device) -> Iterator[Tensor]:
    generator = torch.Generator().manual_seed(seed)
    while True:
        yield from torch.randperm(count, generator=generator).to(device).tensor_split(per_pass)
