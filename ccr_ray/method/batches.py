"""Training batches. They are drawn before each epoch, so every trainer sees the same ones."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ccr_ray.method.config import TrainConfig
from ccr_ray.method.training_set import TrainingSet

DRAWN = 3  # numbers for each image: its training row, its dropout window and its noise
_DROPOUT_WINDOWS = 2**16
# Synthetic images reach past the training ones, to where the classes meet.
_NOISE = 1.25  # times the spread within a class
_TEMPERATURE = 4.0  # softens the discriminant, which is very overconfident
_MOST_TABULATED = 2000  # classes. The tables of logits grow with their square.


@dataclass(frozen=True)
class Batch:
    x: Tensor  # images x dim, float32, centred if the config says so
    targets: Tensor  # images x classes; a row sums to its image's weight in the loss
    windows: Tensor  # images: where each one's dropout mask starts in `Batches.dropout`
    rows: Tensor  # of the real images in the training set. They follow the synthetic ones.


class Batches:
    """Every batch is full: an epoch's last one is topped up from a second shuffle."""

    def __init__(self, data: TrainingSet, config: TrainConfig, concepts: int, seed: int) -> None:
        assert isinstance(config.batch_size, int)
        assert isinstance(config.synthetic, float)
        self.size = config.batch_size
        self.per_epoch = max(math.ceil(len(data) / self.size), config.min_batches)
        self.mean = data.mean if config.center else torch.zeros_like(data.mean)
        self._data, self._seed, self._concepts = data, seed, concepts

        # An image's dropout mask is a random window on one long row of coin flips. That is far
        # cheaper than a flip for each concept, and a sparse trainer reads only what it needs.
        flips = torch.rand(_DROPOUT_WINDOWS + concepts, generator=self._generator(0, "cpu"))
        self.dropout = ((flips >= config.dropout) / (1 - config.dropout)).to(data.device)

        counts = data.counts.float()
        self._class_weights = torch.ones_like(counts)
        if config.class_weights == "balanced":
            self._class_weights = len(data) / (counts > 0).sum() / counts.clamp_min(1)

        self._synthetic = round(config.synthetic * self.size)
        if self._synthetic:
            priors = (counts * self._class_weights).clamp_min(1e-9).log()
            self._teacher = data.gaussians
            self._centres = data.class_offsets + (data.mean - self.mean)
            shift = (self.mean - data.mean) @ self._teacher.weights
            self._bias = (self._teacher.bias + shift) / _TEMPERATURE + priors
            # The teacher is linear, so its logits are a class's row plus a noise's.
            self._tables = None
            if len(counts) <= _MOST_TABULATED:
                self._tables = self._logits(self._centres), self._teacher.noise_logits

    def draws(self, epoch: int) -> Tensor:
        """The random numbers of one epoch: batches x DRAWN x images."""
        device, count = self._data.device, self.per_epoch * self.size
        generator = self._generator(epoch + 1, device)
        shuffles = [
            torch.randperm(len(self._data), generator=generator, device=device)
            for _ in range(math.ceil(count / len(self._data)))
        ]
        shape = (self.per_epoch, DRAWN, self.size)
        draws = torch.randint(_DROPOUT_WINDOWS, shape, generator=generator, device=device)
        draws[:, 0] = torch.cat(shuffles)[:count].view(self.per_epoch, self.size)
        return draws

    def batch(self, draw: Tensor) -> Batch:
        """The batch of one draw. Its shapes are fixed, and it never waits for the device."""
        (rows, windows, noise), made = draw, self._synthetic
        labels = self._data.y.index_select(0, rows)
        weights = self._class_weights.index_select(0, labels)[:, None]
        x = self.mean.new_empty(self.size, len(self.mean))
        targets = self.mean.new_empty(self.size, len(self._class_weights))
        x[made:].copy_(self._data.x.index_select(0, rows[made:])).sub_(self.mean)
        targets[made:].zero_().scatter_(1, labels[made:, None], weights[made:])
        if made:
            labels, noise = labels[:made], noise[:made] % len(self._teacher.noise)
            torch.index_select(self._centres, 0, labels, out=x[:made])
            x[:made].add_(self._teacher.noise.index_select(0, noise), alpha=_NOISE)
            if self._tables:
                logits = self._tables[0].index_select(0, labels)
                logits.add_(self._tables[1].index_select(0, noise), alpha=_NOISE / _TEMPERATURE)
            else:
                logits = self._logits(x[:made])
            torch.mul(logits.softmax(dim=1), weights[:made], out=targets[:made])
        return Batch(x, targets, windows, rows[made:])

    def dropout_masks(self, batch: Batch) -> Tensor:
        """Images x concepts: 0 for a dropped code, and 1 / (1 − dropout) for a kept one."""
        return self.dropout.unfold(0, self._concepts, 1).index_select(0, batch.windows)

    def _logits(self, x: Tensor) -> Tensor:
        return torch.addmm(self._bias, x, self._teacher.weights, alpha=1 / _TEMPERATURE)

    def _generator(self, stream: int, device: torch.device | str) -> torch.Generator:
        return torch.Generator(device).manual_seed(hash((self._seed, stream)) % 2**63)
