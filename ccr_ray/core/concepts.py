"""The concepts that a training starts from, with their constraints and labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Source = Literal["phrase", "examples", "discovered"]
Origin = Literal["list", "vocabulary", "model"]
Taught = Mapping[str, Mapping[str, bool]]  # concept -> image name -> whether it is present


@dataclass(frozen=True)
class Constraints:
    """A person's constraints on the rules. The first three map a class to some concepts."""

    written_for: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by the concept list
    fixed: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the class's whole rule
    forbidden: Mapping[str, Sequence[str]] = field(default_factory=dict)
    cuts: Mapping[str, float] = field(default_factory=dict)  # concept -> its cut, as a score


@dataclass(frozen=True)
class Crop:
    """The part of an image in which a concept is most clearly seen."""

    position: int | None  # of the image in its data set; None for an example from elsewhere
    region: int
    jpeg: str = ""  # in base64; empty until the image has been read


@dataclass(frozen=True)
class Pattern:
    """A concept that started from images instead of a phrase."""

    source: Source
    named: bool = False  # by a person; a discovered one is "pattern 3" until then
    everywhere: bool = False  # It fills its images, as a texture or the lighting does.
    crops: tuple[Crop, ...] = ()  # the most typical first
    similar_phrases: tuple[str, ...] = ()  # phrases that also detect it, to suggest a name


@dataclass(frozen=True)
class ConceptLabels:
    """People's answers about which images show which concepts."""

    positions: NDArray[np.int64]  # of the labelled images in their data set
    concepts: tuple[str, ...]
    shown: NDArray[np.bool_]  # images x concepts
    known: NDArray[np.bool_]  # images x concepts: False where there is no answer
    images: tuple[str, ...] = ()  # their names

    def of_rows(
        self, positions: NDArray[np.int64], concepts: Sequence[str]
    ) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """`shown` and `known` for these images and concepts, in their order."""
        shown, known = np.zeros((2, len(positions), len(concepts)), bool)
        _, theirs, ours = np.intersect1d(positions, self.positions, return_indices=True)
        columns = {name: at for at, name in enumerate(self.concepts)}
        for at, name in enumerate(concepts):
            if name in columns:
                known[theirs, at] = self.known[ours, columns[name]]
                shown[theirs, at] = self.shown[ours, columns[name]]
        return shown & known, known

    def only(self, positions: NDArray[np.int64]) -> ConceptLabels:
        at = np.flatnonzero(np.isin(self.positions, positions))
        images = tuple(self.images[row] for row in at) if self.images else ()
        return ConceptLabels(
            self.positions[at], self.concepts, self.shown[at], self.known[at], images
        )

    def counts(self) -> dict[str, list[int]]:
        """Each concept's numbers of yeses and of noes."""
        counts = [(self.known & said).sum(axis=0) for said in (self.shown, ~self.shown)]
        return dict(zip(self.concepts, np.transpose(counts).tolist(), strict=True))

    def by_name(self) -> dict[str, dict[str, bool]]:
        """Keyed by image name, as a model saves them, because positions can change."""
        names = self.images or tuple(map(str, self.positions))
        return {
            concept: {names[row]: bool(self.shown[row, at]) for row in rows}
            for at, concept in enumerate(self.concepts)
            if len(rows := np.flatnonzero(self.known[:, at]))
        }


@dataclass(frozen=True)
class Erasure:
    """Before scoring, x loses ⟨x, readers[j]⟩·patterns[j] for each erased phrase j."""

    phrases: tuple[str, ...]
    readers: NDArray[np.float32]
    patterns: NDArray[np.float32]


@dataclass(frozen=True)
class Concepts:
    """Candidates for a training, which chooses among them."""

    names: tuple[str, ...]
    vectors: NDArray[np.float32]  # concepts x dim, unit rows
    constraints: Constraints = field(default_factory=Constraints)
    # A model keeps all of a `list`, and of a `vocabulary` only what it chose. Concepts that come
    # from a `model` include its patterns, so no more are discovered.
    origin: Origin = "list"
    patterns: Mapping[str, Pattern] = field(default_factory=dict)  # those that are not phrases
    labels: ConceptLabels | None = None  # Training uses only the labels of training images.
    erasure: Erasure | None = None
    # General phrases x dim, the same whatever the list. Scores and cuts are relative to theirs.
    background: NDArray[np.float32] | None = None

    def take(self, index: Sequence[int]) -> Concepts:
        names = tuple(self.names[at] for at in index)
        patterns = {name: self.patterns[name] for name in names if name in self.patterns}
        return replace(self, names=names, vectors=self.vectors[list(index)], patterns=patterns)
