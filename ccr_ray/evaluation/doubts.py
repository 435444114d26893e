"""The tests for suspect concepts, which audit.csv, the report and the review page all share."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ccr_ray.data.class_names import restating
from ccr_ray.method.model import Model
from ccr_ray.method.tensors import chunks

_FEWEST_LABELS = 3  # labelled images in which a concept is found, before the labels count
_TRUSTED = 0.7  # the share of those images that must show the concept
# "Never found" needs this many images, and the average concept must be found in this many.
_FEWEST_IMAGES, _FEWEST_FINDS = 100, 5
# Directions this close are 0.2 apart, so refinement at ρ = 0.1 can make them equal.
_DUPLICATE_COSINE = 0.98
_TIE = 1e-6
_CONCEPT_CHUNK = 512


@dataclass(frozen=True)
class Doubt:
    mark: str  # a word or two, for a badge
    why: str  # a sentence


@dataclass(frozen=True)
class Sightings:
    """Counts of images for each concept. The counts of two sets of images can be added."""

    images: int
    active: NDArray[np.int64]  # its code is not zero
    found: NDArray[np.int64]  # its code is positive
    confirmed: NDArray[np.int64]  # found, and a concept label says yes
    denied: NDArray[np.int64]  # found, and a concept label says no

    @classmethod
    def of(cls, model: Model, scores: Tensor, shown: Any = False, known: Any = False) -> Sightings:
        """`scores` is images x concepts. `shown` and `known` are from `ConceptLabels.of_rows`."""
        codes = model.codes_of(scores).cpu().numpy()
        counts = (codes != 0, codes > 0, (codes > 0) & shown, (codes > 0) & (known ^ shown))
        return cls(len(codes), *(flags.sum(axis=0) for flags in counts))

    def __add__(self, other: Sightings) -> Sightings:
        return Sightings(*(value + vars(other)[name] for name, value in vars(self).items()))


@dataclass(frozen=True)
class Likeness:
    """What else a concept resembles, if anything."""

    other_phrase: str | None  # nearer to its direction than its own phrase is
    duplicate_of: str | None
    restates: str | None  # a class that gives it a positive weight, and that it names


def doubts(model: Model, seen: Sightings) -> list[list[Doubt]]:
    """Why a person should look at each concept, in the model's order.

    A concept that its labels confirm is not doubted for having drifted.
    """
    in_use = model.in_use.cpu().numpy()
    enough = seen.images >= _FEWEST_IMAGES and seen.found.sum() >= _FEWEST_FINDS * in_use.sum()
    unconfirmed, every = set(model.unconfirmed), []
    for at, (name, like) in enumerate(zip(model.concepts, likenesses(model), strict=True)):
        labelled = seen.confirmed[at] + seen.denied[at]
        checked = labelled >= _FEWEST_LABELS
        wrong = checked and seen.denied[at] > 1 and seen.confirmed[at] < _TRUSTED * labelled
        causes = {
            "often wrong": wrong
            and f"Concept labels say no for {seen.denied[at]:,} of the {labelled:,} labelled "
            "images in which it is found.",
            "unconfirmed": name in unconfirmed
            and "Training could not confirm that it detects what its name says.",
            "never found": enough
            and in_use[at]
            and not seen.found[at]
            and f"It was found in none of {seen.images:,} images.",
            "drifted": like.other_phrase
            and (wrong or not checked)
            and f"Training moved it nearer to “{like.other_phrase}” than to its own phrase.",
            "duplicate": like.duplicate_of and f"It is nearly the same as “{like.duplicate_of}”.",
            "restates the class": like.restates
            and f"It names the class {like.restates}, so it does not explain that class.",
        }
        every.append([Doubt(mark, why) for mark, why in causes.items() if why])
    return every


@functools.lru_cache(maxsize=1)  # The review page asks again after each answer.
def likenesses(model: Model) -> list[Likeness]:
    names, refined, texts = model.concepts, model.directions, model.meanings
    phrase_cosines, phrases = _nearest_other(refined, texts)
    lost = ((refined * texts).sum(dim=1) < phrase_cosines - _TIE).tolist()
    twin_cosines, twins = _nearest_other(refined, refined)
    restated = restated_classes(model)
    return [
        Likeness(
            names[phrases[at]] if lost[at] else None,
            names[twins[at]] if twin_cosines[at] >= _DUPLICATE_COSINE else None,
            restated.get(name),
        )
        for at, name in enumerate(names)
    ]


@functools.lru_cache(maxsize=1)
def restated_classes(model: Model) -> dict[str, str]:
    """For each phrase that names a class in whose favour it counts, that class."""
    rows = {name: row for row, name in enumerate(model.concepts) if name not in model.patterns}
    return {
        phrase: label
        for label, found in restating(rows, model.classes).items()
        for phrase in found
        if model.weights[rows[phrase], model.classes.index(label)] > 0
    }


def _nearest_other(vectors: Tensor, others: Tensor) -> tuple[Tensor, list[int]]:
    """For each row i, its largest cosine with a row j ≠ i of `others`, and that j."""
    cosines, nearest = [], []
    for part in chunks(len(vectors), _CONCEPT_CHUNK):
        block = vectors[part] @ others.T
        block.diagonal(part.start).fill_(-torch.inf)
        best = block.max(dim=1)
        cosines.append(best.values)
        nearest.extend(best.indices.tolist())
    return torch.cat(cosines), nearest
