"""What every workflow learns from: embedded images, their labels and embedded concepts."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from PIL.Image import Image

UNLABELLED = -1
LITE_NOTICE = (
    "The lite encoder is not CLIP. It is a small, weak stand-in, and its results do not "
    "compare with those of CLIP."
)


@dataclass(frozen=True)
class Rows:
    """The embedded images of one split."""

    x: NDArray[np.float16]  # images x dim, unit rows; may be read-only shared memory
    y: NDArray[np.int64]  # indices into the classes, or UNLABELLED
    positions: NDArray[np.int64]  # each row's place in its data set, for `Images`

    def __len__(self) -> int:
        return len(self.y)

    def digest(self) -> str:
        """Of which rows these are, and so equal however their vectors were computed."""
        return hashlib.sha256(np.array([self.positions, self.y], np.int64).tobytes()).hexdigest()[
            :32
        ]

    def take(self, index: NDArray[np.int64] | slice) -> Rows:
        return Rows(self.x[index], self.y[index], self.positions[index])


@dataclass(frozen=True)
class RuleHints:
    """What a person has said of the rules. Each maps a class to some phrases."""

    written_for: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by the concept list
    fixed: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the class's whole rule
    forbidden: Mapping[str, Sequence[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Concepts:
    names: tuple[str, ...]
    vectors: NDArray[np.float32]  # concepts x dim, unit rows
    hints: RuleHints = field(default_factory=RuleHints)


@dataclass(frozen=True)
class EncoderId:
    """Which encoder made some vectors. Ready embeddings may leave either part unknown."""

    spec: str | None = None
    fingerprint: str | None = None  # of its weights and preprocessing

    @property
    def notice(self) -> str | None:
        """A warning about this encoder. Commands print it once, and their JSON has it."""
        return LITE_NOTICE if self.spec == "lite" else None


@dataclass(frozen=True)
class SplitConfig:
    """How the splits were cut. A model keeps it, so that its validation images are found again."""

    seed: int = 0
    val_fraction: float = 0.1
    train_fraction: float = 1.0
    val_digest: str | None = None  # `Rows.digest` of the validation images that this gave
    group_duplicates: bool = False  # whether copies of one picture were kept in one split

    @property
    def settings(self) -> dict[str, Any]:
        """The fields of `DataOptions` that give these splits."""
        return {name: value for name, value in vars(self).items() if name != "val_digest"}


@dataclass(frozen=True)
class MeaningJudges:
    """What `relevance` and `readability` are measured with, for these concepts and classes."""

    key: NDArray[np.bool_] | None = None  # concepts x classes: the relevance key lists this pair
    reader_phrases: NDArray[np.float32] | None = None  # concepts x dim, less their mean
    reader_classes: NDArray[np.float32] | None = None  # classes x dim


class Images(Protocol):
    """The way back from an embedded row to its picture."""

    def name(self, position: int) -> str:
        """The image's id, such as its path within the data set. Past the last, an IndexError."""

    def open(self, position: int) -> Image | None:
        """The decoded picture, or None where there is none or it can no longer be read."""


@dataclass(frozen=True)
class Problem:
    classes: tuple[str, ...]
    train: Rows
    val: Rows
    test: Rows | None
    concepts: Concepts
    encoder: EncoderId
    images: Images
    data_fingerprint: str  # the same wherever the same data lies, and however it was embedded
    concepts_fingerprint: str
    class_vectors: NDArray[np.float32] | None = None  # classes x dim: the class names, embedded
    split_config: SplitConfig = SplitConfig()
    judges: MeaningJudges = MeaningJudges()
    train_groups: NDArray[Any] | None = None  # of each training row, where DATA has groups
