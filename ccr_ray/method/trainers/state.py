"""What a trainer reads and what it changes. All three trainers share these types."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from ccr_ray.method.batches import Batches
from ccr_ray.method.codes import Coder
from ccr_ray.method.config import TrainConfig

MOMENTUM = 0.9  # SGD's, and Adam's β1
SQUARE_DECAY = 0.99  # Adam's β2
EPSILON = 1e-8


class Parameters(NamedTuple):
    concepts: Tensor  # concepts x dim
    weights: Tensor  # concepts x classes
    bias: Tensor  # classes
    log_scales: Tensor  # concepts

    def zeros(self) -> Parameters:
        return Parameters(*map(torch.zeros_like, self))


@dataclass(frozen=True)
class State:
    """Trainers change these tensors in place, always in float32."""

    parameters: Parameters
    momenta: Parameters
    squares: Parameters  # Adam's second moments

    def tensors(self) -> dict[str, Tensor]:
        return {
            f"{group}.{name}": tensor
            for group, tensors in vars(self).items()
            for name, tensor in tensors._asdict().items()
        }

    def load(self, tensors: Mapping[str, Tensor]) -> None:
        for name, tensor in self.tensors().items():
            tensor.copy_(tensors[name])

    @contextmanager
    def undone(self) -> Iterator[None]:
        """For a step that only warms a trainer up."""
        before = {name: tensor.clone() for name, tensor in self.tensors().items()}
        yield
        self.load(before)


@dataclass(frozen=True)
class Setup:
    """What stays fixed through one training."""

    config: TrainConfig
    anchors: Tensor
    coder: Coder
    batches: Batches

    @property
    def rates(self) -> tuple[float, float, float, float]:
        """The learning rates, in the order of `Parameters`."""
        config = self.config
        return (
            config.lr_concepts if config.radius != 0 else 0.0,
            config.lr_head,
            config.lr_head,
            config.lr_scales if config.scale_scores else 0.0,
        )

    @property
    def soft(self) -> bool:
        """Whether training uses `soft_topk`."""
        has_runners_up = self.coder.code == "topk" and self.coder.cut < len(self.anchors)
        return has_runners_up and self.config.softness > 0


class Trainer(Protocol):
    def run(self, draws: Tensor, schedule: Tensor) -> Tensor:
        """Take a step on each of `draws`, and return the mean loss.

        A row of `schedule` holds a step's number, counted from 1, the factor on its learning rates,
        and the width of its soft cut.
        """
