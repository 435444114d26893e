"""The training rows on a device, with the statistics that every training of them shares."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ccr_ray.core.problem import EncoderId, Problem, Rows, SplitConfig
from ccr_ray.method.devices import best_device
from ccr_ray.method.novelty import damping_axes
from ccr_ray.method.tensors import as_tensor, chunks

_SCORE_SAMPLE = 2048  # images from which λ and the scales are estimated
_COVARIANCE_SAMPLE = 20_000
_NOISE_BANK = 16_384
_WIDE = 1024  # dimensions, up to which a covariance matrix is cheap however few the rows
_SHRINKAGE = 0.3  # of the covariance towards a sphere, before it is inverted


@dataclass(frozen=True)
class Gaussians:
    """Each class as a Gaussian around its mean, all with one covariance."""

    noise: Tensor  # draws x dim, from that covariance
    weights: Tensor  # dim x classes: the linear discriminant of images less the training mean
    bias: Tensor  # classes, for equal priors

    @cached_property
    def noise_logits(self) -> Tensor:
        return self.noise @ self.weights


class TrainingSet:
    """Make it once for many trainings. On a CPU it holds `rows` without copying them."""

    def __init__(
        self,
        rows: Rows,
        classes: tuple[str, ...],
        *,
        encoder: EncoderId | None = None,
        split_config: SplitConfig | None = None,
        class_vectors: NDArray[np.float32] | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        self.device = torch.device(device or best_device())
        self.classes = classes
        self.encoder = encoder or EncoderId()
        self.split_config = split_config or SplitConfig()
        self.x = as_tensor(rows.x).to(self.device)
        self.y = as_tensor(rows.y).to(self.device)
        self.class_vectors = class_vectors  # the class names, embedded
        self.rows = rows
        # The number of folds and the seed, with the rest and the held-out rows of each fold.
        self.folded: tuple[tuple[int, int], list[tuple[TrainingSet, Rows]]] | None = None
        self.whole: tuple[TrainingSet, NDArray[np.int64]] | None = None  # that it is a part of
        self.samples: dict[bool, Any] = {}  # the latest of `method.sample`, by its `regions`
        self.held_regions: Tensor | None = None  # which those samples share, if the set is small
        self.counts = torch.bincount(self.y, minlength=len(classes))

    @classmethod
    def of(cls, problem: Problem, device: torch.device | str | None = None) -> TrainingSet:
        return cls(
            problem.train,
            problem.classes,
            encoder=problem.encoder,
            split_config=problem.split_config,
            class_vectors=problem.class_vectors,
            device=device,
        )

    def __len__(self) -> int:
        return len(self.y)

    def part(self, index: NDArray[np.int64]) -> TrainingSet:
        """Some of its images, as for a fold. What is known of each image is computed only once."""
        part = self.with_rows(self.rows.take(index))
        part.whole = self, index
        return part

    def with_rows(self, rows: Rows) -> TrainingSet:
        return TrainingSet(
            rows,
            self.classes,
            encoder=self.encoder,
            split_config=self.split_config,
            class_vectors=self.class_vectors,
            device=self.device,
        )

    @cached_property
    def mean(self) -> Tensor:
        return (self._class_sums.sum(dim=0) / len(self)).float()

    @cached_property
    def class_offsets(self) -> Tensor:
        """Each class's mean less the training mean, and zero for a class with no images."""
        counts = self.counts[:, None]
        return torch.where(counts > 0, self._class_sums / counts - self.mean, 0).float()

    @cached_property
    def sample(self) -> Tensor:
        """The same few images each time."""
        return self.x[self._some(_SCORE_SAMPLE)].float()

    @cached_property
    def damped_axes(self) -> Tensor:
        offsets = self.class_offsets[self.y[self._some(_SCORE_SAMPLE)]]
        return damping_axes(self.sample - self.mean - offsets)

    @cached_property
    def gaussians(self) -> Gaussians:
        rows = self._some(_COVARIANCE_SAMPLE)
        centred = self.x[rows].float() - self.mean
        residuals = centred - self.class_offsets[self.y[rows]]
        # One imagined image keeps the covariance invertible, even with one image a class.
        imagined = centred.square().mean().item() / 2 + 1e-8
        freedom = max(len(rows) - int((self.counts > 0).sum()), 0) + 1
        is_wide = residuals.shape[1] > max(len(rows), _WIDE)
        weights, noise = (_through_rows if is_wide else _through_covariance)(
            residuals.double() / freedom**0.5, imagined / freedom, self.class_offsets.double().T
        )
        return Gaussians(
            noise=noise,
            weights=weights.contiguous(),
            bias=-(self.class_offsets * weights.T).sum(dim=1) / 2,
        )

    @cached_property
    def _class_sums(self) -> Tensor:
        sums = torch.zeros(len(self.classes), self.x.shape[1], dtype=torch.float64)
        sums = sums.to(self.device)
        for part in chunks(len(self)):
            sums.index_add_(0, self.y[part], self.x[part].double())
        return sums

    def _some(self, most: int) -> Tensor:
        order = torch.randperm(len(self), generator=torch.Generator().manual_seed(0))
        return order[:most].to(self.device)


def _through_covariance(rows: Tensor, floor: float, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """For the covariance rowsᵀ·rows + floor·I: its shrunk inverse times `offsets`, and draws."""
    sphere = torch.eye(rows.shape[1], dtype=rows.dtype, device=rows.device)
    covariance = rows.T @ rows + floor * sphere
    shrunk = torch.lerp(covariance, sphere * covariance.diagonal().mean(), _SHRINKAGE)
    draws = torch.randn(_NOISE_BANK, len(sphere), generator=torch.Generator().manual_seed(0))
    noise = draws.to(rows.device) @ torch.linalg.cholesky(covariance).float().T
    return torch.linalg.solve(shrunk, offsets).float(), noise


def _through_rows(rows: Tensor, floor: float, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """The same with no width x width matrix, by the Woodbury identity."""
    width = rows.shape[1]
    ridge = floor + _SHRINKAGE * rows.square().sum() / width
    gram = rows @ rows.T
    gram.diagonal().add_(ridge / (1 - _SHRINKAGE))
    weights = (offsets - rows.T @ torch.linalg.solve(gram, rows @ offsets)) / ridge
    generator, bank = torch.Generator().manual_seed(0), _NOISE_BANK * _WIDE // width
    mixed, alone = (torch.randn(bank, n, generator=generator).to(rows.device) for n in rows.shape)
    return weights.float(), alone.mul_(floor**0.5).addmm_(mixed, rows.float())
