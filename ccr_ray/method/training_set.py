"""The training rows on a device, with the statistics that every training of them shares."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from ccr_ray.core.concepts import Erasure
from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import EncoderId, Problem, Rows, SplitConfig
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.devices import best_device
from ccr_ray.method.novelty import damping_axes, whole_picture
from ccr_ray.method.tensors import REGION_CHUNK, as_tensor, chunks

_SCORE_SAMPLE = 2048  # images from which λ and the scales are estimated
_COVARIANCE_SAMPLE = 20_000
MOST_WITH_REGIONS = 12_000  # images, which take 0.9 GB with 49 regions of 768 dimensions
_REMEMBERED = 6  # earlier results
_DAMPING = 30.0  # times the mean variance, from which an axis is damped. Less blurs the maps.
_AXES = 192  # of the regions' variation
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
        # Images x regions x dim, in a set that `as_seen_by` has made for `regions`.
        self.regions: Tensor | None = None
        self._memo: dict[Any, Tensor] = {}  # what many trainings of these images share
        # The number of folds and the seed, with the rest and the held-out rows of each fold.
        self.folded: tuple[tuple[int, int], list[tuple[TrainingSet, Rows]]] | None = None
        self._seen: dict[bool, tuple[Erasure | None, TrainingSet]] = {}
        self._whole: tuple[TrainingSet, NDArray[np.int64]] | None = None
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
        part = self._with(self.rows.take(index))
        part._whole = self, index
        return part

    def as_seen_by(self, config: TrainConfig, erasure: Erasure | None = None) -> TrainingSet:
        """The images as a training takes them: less `erasure`, and with regions where it asks.

        Regions are large, so they are those of `sample_by_class`.
        """
        if erasure is None and not config.regions:
            return self
        known = self._seen.get(config.regions)
        if known is None or _erased(known[0]) != _erased(erasure):
            known = self._seen[config.regions] = erasure, self._prepared(config, erasure)
        return known[1]

    def for_each_image(self, key: Any, compute: Callable[[TrainingSet], Tensor]) -> Tensor:
        """`compute`, which gives a row for each image from that image alone, remembered."""
        if self._whole:
            whole, index = self._whole
            return whole.for_each_image(key, compute)[as_tensor(index).to(self.device)]
        return self.remembered(key, lambda: compute(self))

    def remembered(self, key: Any, compute: Callable[[], Tensor]) -> Tensor:
        """`compute`, once for this set and its parts. The least lately used is forgotten first."""
        if self._whole:
            return self._whole[0].remembered(key, compute)
        value = self._memo.pop(key) if key in self._memo else compute()
        self._memo = dict(list(self._memo.items())[-_REMEMBERED:]) | {key: value}
        return value

    @property
    def inputs(self) -> Tensor:
        """What concepts are scored on: images x regions x dim."""
        return self.x[:, None] if self.regions is None else self.regions

    def _prepared(self, config: TrainConfig, erasure: Erasure | None) -> TrainingSet:
        if self._whole:
            whole = self._whole[0].as_seen_by(config, erasure)
            index = np.flatnonzero(np.isin(whole.rows.positions, self.rows.positions))
            seen = whole.part(index)
            seen.regions = None if whole.regions is None else whole.regions[as_tensor(index)]
            return seen
        if not config.regions:
            x = np.concatenate([_less(self.rows.x[part], erasure) for part in chunks(len(self))])
            return self._with(replace(self.rows, x=x))
        if self.rows.regions is None:
            raise InputError(
                "The recipe `grounded` needs each picture's regions, and these embeddings are "
                "pooled. Give the pictures, or a store from `ccr embed --regions`, or use `rules`."
            )
        rows = self.rows.take(sample_by_class(self.rows.y, MOST_WITH_REGIONS))
        regions = self.rows.regions.read(rows.positions)
        x = np.empty((len(rows), regions.shape[2]), np.float16)
        for part in chunks(len(rows), REGION_CHUNK):
            x[part] = _less(whole_picture(as_tensor(regions[part]).float()).numpy(), erasure)
        if erasure is not None:
            parts = chunks(len(rows), REGION_CHUNK)
            regions = np.concatenate([_less(regions[part], erasure) for part in parts])
        seen = self._with(replace(rows, x=x))
        seen.regions = as_tensor(regions).to(self.device)
        return seen

    def _with(self, rows: Rows) -> TrainingSet:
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
    def labels(self) -> list[int]:
        """The classes that have images."""
        return self.counts.nonzero()[:, 0].tolist()

    @cached_property
    def balanced_shares(self) -> Tensor:
        """Each image's weight, such that every class weighs the same and all sum to one."""
        return 1 / (self.counts[self.y] * (self.counts > 0).sum())

    def balanced_mean(self, values: Tensor) -> Tensor:
        return self.balanced_shares @ values

    def class_means(self, values: Tensor) -> Tensor:
        """Classes x columns, from images x columns. Zero for a class with no images."""
        sums = values.new_zeros(len(self.classes), values.shape[1]).index_add_(0, self.y, values)
        return sums / self.counts.clamp_min(1)[:, None]

    @cached_property
    def region_mean(self) -> Tensor:
        return self.region_sample[0].mean(dim=0)

    @cached_property
    def region_sample(self) -> tuple[Tensor, Tensor]:
        """The same few regions each time, spread over the images, with the class of each."""
        count = self.inputs.shape[1]
        drawn = torch.randperm(len(self) * count, generator=torch.Generator().manual_seed(0))
        drawn = drawn[: 2 * _SCORE_SAMPLE].to(self.device)
        return self.inputs[drawn // count, drawn % count].float(), self.y[drawn // count]

    @cached_property
    def within_class_axes(self) -> Tensor:
        """Dim x axes: where regions of one class differ most, each as long as its spread."""
        x, y = self.region_sample
        sums = x.new_zeros(len(self.classes), x.shape[1]).index_add_(0, y, x)
        residuals = x - (sums / torch.bincount(y, minlength=len(sums)).clamp_min(1)[:, None])[y]
        with torch.random.fork_rng(devices=[x.device] * x.is_cuda):
            torch.manual_seed(0)
            _, spreads, axes = torch.svd_lowrank(residuals, min(_AXES, *x.shape), niter=1)
        scaled: Tensor = axes * spreads / len(x) ** 0.5
        return scaled

    def damped(self, vectors: Tensor) -> Tensor:
        """Rows x dim. As in a linear discriminant, the ways in which regions vary anyway shrink."""
        variances = self.within_class_axes.square().sum(dim=0)
        floor = _DAMPING * variances.sum() / vectors.shape[1] + 1e-12
        along = vectors @ self.within_class_axes / (variances + floor)
        return vectors - along @ self.within_class_axes.T

    def discriminating(self, differences: Tensor) -> Tensor:
        """Unit directions that detect these differences between regions."""
        return normalize(self.damped(differences))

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
    def residual_sample(self) -> Tensor:
        """`sample`, with each image's class mean taken out."""
        return self.sample - self.mean - self.class_offsets[self.y[self._some(_SCORE_SAMPLE)]]

    @cached_property
    def damped_axes(self) -> Tensor:
        return damping_axes(self.residual_sample)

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


def sample_by_class(y: NDArray[np.int64], most: int) -> NDArray[np.int64]:
    """Up to `most` rows, in order. Large classes give way first, and the same rows each time."""
    if len(y) <= most:
        return np.arange(len(y))
    shuffled = np.random.default_rng(0).permutation(len(y))
    by_class = shuffled[np.argsort(y[shuffled], kind="stable")]
    places = np.arange(len(y)) - np.searchsorted(y[by_class], y[by_class])
    return np.sort(by_class[np.argsort(places, kind="stable")[:most]])


def _erased(erasure: Erasure | None) -> bytes:
    return b"" if erasure is None else erasure.readers.tobytes()


def _less(x: NDArray[Any], erasure: Erasure | None) -> NDArray[np.float16]:
    if erasure is not None:
        x = x - x.astype(np.float32) @ erasure.readers.T @ erasure.patterns
    return x.astype(np.float16)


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
