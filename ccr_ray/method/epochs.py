"""A training that runs an epoch at a time, so that a sweep can watch, prune and resume it."""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable

from torch import Tensor

from ccr_ray.core.errors import CCRError
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.model import Model


class DivergedError(CCRError):
    """The loss or a parameter stopped being finite."""


class Training(ABC):
    """The same data, config and seed give the same model on one machine."""

    config: TrainConfig  # with a value in place of every `auto`
    cut: float  # λ, or the most concepts that an image keeps
    images_per_epoch: int
    epochs_done = 0
    _timed_epochs, _seconds = 0, 0.0

    @property
    def finished(self) -> bool:
        return self.epochs_done >= self.config.epochs

    @property
    def images_per_second(self) -> float:
        """Over the epochs alone, counting each image of each batch."""
        return self._timed_epochs * self.images_per_epoch / self._seconds

    def run_epoch(self) -> float:
        """Train for one more epoch, and return its mean loss."""
        started = time.perf_counter()
        loss, parameters = self._train_epoch()
        self._seconds += time.perf_counter() - started
        self._timed_epochs += 1
        self.epochs_done += 1
        if not math.isfinite(loss + sum(parameter.sum().item() for parameter in parameters)):
            raise DivergedError(
                f"Training diverged in epoch {self.epochs_done}. Lower `lr_head` "
                f"({self.config.lr_head:g}) or `lr_concepts` ({self.config.lr_concepts:g})."
            )
        return loss

    @abstractmethod
    def _train_epoch(self) -> tuple[float, Iterable[Tensor]]:
        """The epoch's mean loss, and the parameters after it."""

    @abstractmethod
    def model(self) -> Model:
        """A copy of the model as it stands, on the training device."""

    @abstractmethod
    def checkpoint(self) -> dict[str, Tensor]: ...

    @abstractmethod
    def restore(self, tensors: dict[str, Tensor], epochs_done: int) -> None:
        """Continue from another training's `checkpoint()`, exactly as it would have."""
