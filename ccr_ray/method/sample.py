"""Reading any training image's regions on demand, and statistics of a bounded sample of them."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from ccr_ray.core.concepts import ConceptLabels, Erasure
from ccr_ray.core.errors import InputError
from ccr_ray.method.tensors import REGION_CHUNK, as_tensor, chunks
from ccr_ray.method.training_set import TrainingSet

# A sample has this many images, or `_A_CLASS` a class if that is more. A training set no larger
# has its regions kept in memory, where they take 0.4 GB.
SAMPLE_SIZE, _A_CLASS = 5_000, 16
_SMALL = 2_000  # images, up to which a training takes the same number of steps
_REMEMBERED = 6  # tables of scores
_DAMPING = 30.0  # times the mean variance, from which an axis is damped. Less blurs the maps.


class Sample:
    """`rows` are the sampled images of `data`. Tables have a row for each, unless they say so."""

    def __init__(self, data: TrainingSet, regions: bool, erasure: Erasure | None) -> None:
        if regions and data.rows.regions is None:
            raise InputError(
                "The recipe `grounded` needs each image's regions, and these embeddings are "
                "pooled. Give the images, or a store from `ccr embed --regions`, or use `rules`."
            )
        self.data, self.has_regions, self.erasure = data, regions, erasure
        self.classes, self.device = data.classes, data.device
        self._size = max(SAMPLE_SIZE, _A_CLASS * len(data.classes))
        self._remembered: dict[bytes, Tensor] = {}
        self._whole: tuple[Sample, NDArray[np.int64]] | None = None
        if data.whole and len(data.whole[0]) <= SAMPLE_SIZE:  # Folds share its regions and scores.
            self._whole = Sample.of(data.whole[0], regions, erasure), data.whole[1]

    @classmethod
    def of(cls, data: TrainingSet, regions: bool, erasure: Erasure | None = None) -> Sample:
        """The same one for every training of `data`, so that they share what it has computed."""
        known: Sample | None = data.samples.get(regions)
        if known is None or _identity(known.erasure) != _identity(erasure):
            known = data.samples[regions] = cls(data, regions, erasure)
        return known

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def rows(self) -> NDArray[np.int64]:
        return sample_by_class(self.data.rows.y, self._size)

    @cached_property
    def y(self) -> Tensor:
        return as_tensor(self.data.rows.y[self.rows]).to(self.device)

    @cached_property
    def counts(self) -> Tensor:
        return torch.bincount(self.y, minlength=len(self.classes))

    def read(self, rows: NDArray[np.int64]) -> Tensor:
        """Any rows of `data`, sampled or not, as images x regions x dim, less what is erased."""
        if self._whole:
            return self._whole[0].read(self._whole[1][rows])
        if not self.has_regions:
            x = self.data.x[as_tensor(rows), None]
        elif len(self.data) <= SAMPLE_SIZE:
            if self.data.held_regions is None:
                self.data.held_regions = self._stored(np.arange(len(self.data)))
            x = self.data.held_regions[as_tensor(rows)]
        else:
            x = self._stored(rows)
        return self._less_erased(x.float())

    def parts(self) -> Iterator[Tensor]:
        """The sampled images, a chunk at a time."""
        size = REGION_CHUNK if self.has_regions else REGION_CHUNK**2
        return (self.read(self.rows[part]) for part in chunks(len(self), size))

    def each(self, function: Callable[..., Tensor], *arguments: Tensor) -> Tensor:
        """`function(images, *arguments)`, which has a row for each image, computed only once."""
        if self._whole:
            return self._whole[0].each(function, *arguments)[as_tensor(self._whole[1])]
        digest = hashlib.sha256(function.__name__.encode())
        for argument in arguments:
            digest.update(argument.cpu().numpy().tobytes())
        table = self._remembered.pop(key := digest.digest(), None)
        if table is None:
            table = torch.cat([function(x, *arguments) for x in self.parts()])
        self._remembered = dict(list(self._remembered.items())[-_REMEMBERED:]) | {key: table}
        return table

    @cached_property
    def image_means(self) -> Tensor:
        """Each image's mean region."""
        return self.each(_mean_region)

    @cached_property
    def mean(self) -> Tensor:
        return self.balanced_mean(self.image_means)

    @cached_property
    def pooled(self) -> TrainingSet:
        """One embedding an image, less what is erased. With regions, only of the sampled images."""
        data = self.data
        if self.has_regions:
            x = normalize(self.image_means).half().cpu().numpy()
            return data.with_rows(replace(data.rows.take(self.rows), x=x))
        if self.erasure is None:
            return data
        parts = (self._less_erased(data.x[part].float()).half().cpu() for part in chunks(len(data)))
        return data.with_rows(replace(data.rows, x=torch.cat(list(parts)).numpy()))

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

    def within_classes(self, values: Tensor) -> Tensor:
        return values - self.class_means(values)[self.y]

    def spread_over_classes(self, count: int) -> NDArray[np.int64]:
        """Up to `count` rows of `data`, with all classes alike."""
        return self.rows[sample_by_class(self.data.rows.y[self.rows], count)]

    def damped(self, vectors: Tensor) -> Tensor:
        """As in a linear discriminant, the ways in which regions vary within a class shrink."""
        axes, variances = self._variation
        floor = _DAMPING * variances.sum() / vectors.shape[-1] + 1e-12
        return vectors - (vectors @ axes.T * (variances / (variances + floor))) @ axes

    @cached_property
    def _variation(self) -> tuple[Tensor, Tensor]:
        """The principal axes of regions within classes, and the variance along each."""
        rows = self.spread_over_classes(8 * REGION_CHUNK)
        centres = self.class_means(self.image_means)[as_tensor(self.data.rows.y[rows])]
        x = self.read(rows) - centres[:, None]
        x = x[:, :: max(x.shape[1] // 8, 1)].flatten(0, 1)
        _, spreads, axes = torch.linalg.svd(x, full_matrices=False)
        return axes, spreads.square() / len(x)

    def _stored(self, rows: NDArray[np.int64]) -> Tensor:
        source = self.data.rows
        assert source.regions is not None
        return as_tensor(source.regions.read(source.positions[rows])).to(self.device)

    def _less_erased(self, x: Tensor) -> Tensor:
        if self.erasure is None:
            return x
        readers, patterns = map(x.new_tensor, (self.erasure.readers, self.erasure.patterns))
        return x - x @ readers.T @ patterns


@dataclass(frozen=True)
class Labels:
    """The concept labels of all the training images, for the concepts that have any."""

    rows: NDArray[np.int64]  # of the labelled images in the training set, shuffled
    columns: NDArray[np.int64]  # of the labelled concepts
    shown: NDArray[np.bool_]  # rows x columns
    known: NDArray[np.bool_]

    @classmethod
    def of(cls, labels: ConceptLabels | None, sample: Sample, concepts: list[str]) -> Labels:
        if labels is None:
            return cls(*np.zeros((2, 0), np.int64), *np.zeros((2, 0, 0), bool))
        positions = sample.data.rows.positions
        columns = np.flatnonzero(np.isin(concepts, labels.concepts))
        labelled = np.flatnonzero(np.isin(positions, labels.positions))
        rows = np.random.default_rng(0).permutation(labelled)
        shown, known = labels.of_rows(positions[rows], [concepts[at] for at in columns])
        some = known.any(axis=1), known.any(axis=0)
        return cls(rows[some[0]], columns[some[1]], shown[np.ix_(*some)], known[np.ix_(*some)])

    def first(self, count: int) -> Labels:
        return Labels(self.rows[:count], self.columns, self.shown[:count], self.known[:count])

    def batches(
        self, rng: np.random.Generator, count: int, size: int
    ) -> Iterator[tuple[NDArray[np.int64], NDArray[np.float64]]]:
        """Numbers of `rows`, and how many labelled images each stands for.

        Every concept gets the same share of the draws, however few its labels.
        """
        if len(self.rows) <= size:
            return itertools.repeat((np.arange(len(self.rows)), np.ones(len(self.rows))), count)
        chances = sum(known / known.sum() for known in self.known.T) / len(self.columns)
        drawn = rng.choice(len(self.rows), (count, size), p=chances)
        return zip(drawn, 1 / (size * np.take(chances, drawn)), strict=True)


def more_steps(steps: int, images: int) -> int:
    """A budget for this many images. Ten times the steps serve a thousand times the images."""
    return round(steps * math.cbrt(max(images / _SMALL, 1)))


def sample_by_class(y: NDArray[np.int64], most: int) -> NDArray[np.int64]:
    """Up to `most` rows, in order, and the same each time. Only large classes are subsampled."""
    if len(y) <= most:
        return np.arange(len(y))
    shuffled = np.random.default_rng(0).permutation(len(y))
    by_class = np.argsort(y[shuffled], kind="stable")
    sorted_y, places = y[shuffled][by_class], np.empty(len(y), np.int64)
    places[by_class] = np.arange(len(y)) - np.searchsorted(sorted_y, sorted_y)
    # Where there is no room for every class, a tie goes to no class in particular.
    return np.sort(shuffled[np.argsort(places, kind="stable")[:most]])


def _mean_region(x: Tensor) -> Tensor:
    return x.mean(dim=1)


def _identity(erasure: Erasure | None) -> bytes:
    return b"" if erasure is None else erasure.readers.tobytes()
