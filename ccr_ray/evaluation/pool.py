"""The training pictures from which questions and examples are drawn, as one model scores them."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from ccr_ray.core.concepts import Pattern
from ccr_ray.core.problem import Images, Rows
from ccr_ray.method.additions import with_concept
from ccr_ray.method.model import Model
from ccr_ray.method.scoring import best_regions
from ccr_ray.method.tensors import as_tensor
from ccr_ray.method.training_set import TrainingSet, sample_by_class

_PICTURES, _PICTURES_A_CLASS = 2000, 10  # A pool has the larger of the two.


@dataclass(frozen=True, eq=False)
class Pool:
    model: Model
    rows: Rows
    names: list[str]
    scores: NDArray[np.float32]  # pictures x concepts

    @classmethod
    def of(cls, model: Model, train: Rows, images: Images) -> Pool:
        size = max(_PICTURES, _PICTURES_A_CLASS * len(model.classes))
        rows = train.take(sample_by_class(train.y, size))
        names = [images.name(position) for position in rows.positions.tolist()]
        return cls(model, rows, names, model.scores(rows).numpy())

    @functools.cached_property
    def cuts(self) -> NDArray[np.float32]:
        """Where a model has no `presence`: the scores that pass as many pictures as it lists."""
        if self.model.has_presence:
            assert self.model.cuts is not None
            return self.model.cuts.numpy()
        listed = (self.model.codes_of(torch.tensor(self.scores)) != 0).sum(dim=0).numpy()
        falling = -np.sort(-self.scores, axis=0)
        return falling[listed.clip(max=len(falling) - 1), np.arange(len(listed))]

    @functools.cached_property
    def odds(self) -> NDArray[np.float32]:
        """The log odds of presence, or for want of them the distance from the cut in spreads."""
        widths = self.model.widths
        spreads = self.scores.std(axis=0).clip(1e-6) if widths is None else widths.numpy()
        return (self.scores - self.cuts) / spreads

    def with_concept(
        self, data: TrainingSet, name: str, vector: NDArray[np.float32], pattern: Pattern | None
    ) -> Pool:
        """With one more concept, which has no weight, to see what it would find."""
        model = self.model
        if model.has_presence:
            model = with_concept(model, data, name, vector, pattern)
        else:  # It borrows the scale and the cut of the concept that weighs most.
            like, direction = model.take([int(model.weights.amax(1).argmax())]), as_tensor(vector)
            model = model.extended(
                replace(
                    like,
                    concepts=[name],
                    concept_vectors=direction[None],
                    weights=0 * like.weights,
                    patterns={name: pattern} if pattern else {},
                )
            )
        scores = best_regions(model.region_scores(self.rows, [len(model.concepts) - 1]))
        return replace(self, model=model, scores=np.hstack([self.scores, scores.numpy()]))
