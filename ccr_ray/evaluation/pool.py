"""A sample of one split's images, as one model scores them, for questions and previews."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from ccr_ray.core.concepts import Pattern
from ccr_ray.core.problem import Images, Rows
from ccr_ray.evaluation.doubts import Sightings
from ccr_ray.inputs.edits import Answers
from ccr_ray.method.additions import with_concept
from ccr_ray.method.model import Model
from ccr_ray.method.sample import sample_by_class
from ccr_ray.method.scoring import best_regions
from ccr_ray.method.tensors import as_tensor
from ccr_ray.method.training_set import TrainingSet

_IMAGES, _IMAGES_A_CLASS = 2000, 10  # A training pool has the larger of the two.
_CHECKED_IMAGES = 1000  # Their reasons outnumber what anyone will check.


@dataclass(frozen=True, eq=False)
class Pool:
    model: Model
    rows: Rows
    names: list[str]
    scores: NDArray[np.float32]  # images x concepts

    @classmethod
    def of(cls, model: Model, rows: Rows, images: Images) -> Pool:
        names = [images.name(position) for position in rows.positions.tolist()]
        return cls(model, rows, names, model.scores(rows).numpy())

    @classmethod
    def to_teach(cls, model: Model, train: Rows, images: Images) -> Pool:
        """Training images, evenly over the classes."""
        size = max(_IMAGES, _IMAGES_A_CLASS * len(model.classes))
        return cls.of(model, train.take(sample_by_class(train.y, size)), images)

    @classmethod
    def to_check(cls, model: Model, val: Rows, images: Images) -> Pool:
        """Validation images at random, and the same ones for every model."""
        drawn = np.random.default_rng(0).permutation(len(val))[:_CHECKED_IMAGES]
        return cls.of(model, val.take(np.sort(drawn)), images)

    @functools.cached_property
    def row_of(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.names)}

    @functools.cached_property
    def cuts(self) -> NDArray[np.float32]:
        """Where a model has no `presence`: the scores that pass as many images as it lists."""
        if self.model.has_presence:
            return self.model.cuts.numpy()
        listed = (self.model.codes_of(torch.tensor(self.scores)) != 0).sum(dim=0).numpy()
        falling = -np.sort(-self.scores, axis=0)
        return falling[listed.clip(max=len(falling) - 1), np.arange(len(listed))]

    def found(self, concept: str) -> NDArray[np.bool_]:
        at = self.model.concepts.index(concept)
        return np.asarray(self.scores[:, at] > self.cuts[at])

    def sightings(self, answers: Answers) -> Sightings:
        shown, known = np.zeros((2, *self.scores.shape), bool)
        for at, concept in enumerate(self.model.concepts):
            for image, present in answers.get(concept, {}).items():
                if present is not None and (row := self.row_of.get(image)) is not None:
                    shown[row, at], known[row, at] = present, True
        return Sightings.of(self.model, as_tensor(self.scores), shown, known)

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
