"""What every workflow learns from: embedded images, their labels and embedded concepts."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.concepts import ConceptLabels, Concepts
from ccr_ray.core.regions import Regions

if TYPE_CHECKING:
    from PIL.Image import Image

UNLABELLED = -1
LITE_NOTICE = (
    "The lite encoder is a small, weak stand-in for tests, not CLIP or SigLIP. Do not compare "
    "its results with theirs."
)


@dataclass(frozen=True)
class Rows:
    """The embedded images of one split."""

    x: NDArray[np.float16]  # images x dim, unit rows; may be read-only shared memory
    y: NDArray[np.int64]  # indices into the classes, or UNLABELLED
    positions: NDArray[np.int64]  # each row's place in its data set, for `Images`
    regions: Regions | None = None  # of the whole data set, read by `positions`

    def __len__(self) -> int:
        return len(self.y)

    @property
    def has_labels(self) -> bool:
        return bool((self.y != UNLABELLED).any())

    def digest(self) -> str:
        """Identifies the rows by their positions and labels, whatever their vectors are."""
        content = np.array([self.positions, self.y], np.int64).tobytes()
        return hashlib.sha256(content).hexdigest()[:32]

    def take(self, index: NDArray[np.int64] | slice) -> Rows:
        return Rows(self.x[index], self.y[index], self.positions[index], self.regions)

    @staticmethod
    def joined(parts: Iterable[Rows]) -> Rows:
        """Rows of one data set, one part after another."""
        first, *others = parts
        if not others:
            return first
        columns = zip(*((rows.x, rows.y, rows.positions) for rows in (first, *others)), strict=True)
        x, y, positions = map(np.concatenate, columns)
        return Rows(x, y, positions, first.regions)


@dataclass(frozen=True)
class EncoderId:
    """Which encoder made some vectors. Ready embeddings may leave either part unknown."""

    spec: str | None = None
    fingerprint: str | None = None  # of its weights and preprocessing
    # The precision in which the images were embedded. A model embeds new images in the same one.
    precision: str | None = field(default=None, compare=False)
    # Whether long images are fitted whole. In older stores and models they are cropped.
    whole_strips: bool = field(default=False, compare=False)

    @property
    def notice(self) -> str | None:
        """A warning about this encoder. Commands print it once, and their JSON has it."""
        return LITE_NOTICE if self.spec == "lite" else None


@dataclass(frozen=True)
class SplitConfig:
    """How the data was split. A model keeps this, to find its validation images again."""

    seed: int = 0
    val_fraction: float = 0.1
    train_fraction: float = 1.0
    val_digest: str | None = None  # `Rows.digest` of the validation images that this gave
    group_duplicates: bool = False  # whether copies of one image were kept in one split
    # Whether a class's subfolders were groups, and validation took a group of every class.
    group_folders: bool = False
    # Classes that edits added. Each is split alone, so the other classes' splits do not change.
    added_classes: Sequence[str] = field(default_factory=list, hash=False)

    @property
    def settings(self) -> dict[str, Any]:
        """The fields of `DataOptions` that give these splits."""
        return {name: value for name, value in vars(self).items() if name != "val_digest"}


@dataclass(frozen=True)
class References:
    """What `relevance`, `readability` and `true_reasons` are measured against."""

    key: NDArray[np.bool_] | None = None  # concepts x classes: the relevance key lists this pair
    reader_phrases: NDArray[np.float32] | None = None  # concepts x dim, less their mean
    reader_classes: NDArray[np.float32] | None = None  # classes x dim
    concepts: tuple[str, ...] | None = None  # the rows of those two; None: the model's own
    labels: ConceptLabels | None = None
    # classes x labelled concepts: the share of a class's training images that show each, or NaN.
    class_rates: NDArray[np.float64] | None = None

    def of(self, concepts: tuple[str, ...]) -> References:
        """With rows for only these of its concepts."""
        rows = {name: row for row, name in enumerate(self.concepts or concepts)}
        at, key, read = [rows[name] for name in concepts], self.key, self.reader_phrases
        key, read = None if key is None else key[at], None if read is None else read[at]
        return replace(self, key=key, reader_phrases=read, concepts=concepts)


class Images(Protocol):
    """Gives the image behind an embedded row."""

    def name(self, position: int) -> str:
        """The image's id, such as its path within the data set. Past the end, raises IndexError."""

    def open(self, position: int) -> Image | None:
        """The decoded image, or None if there is none or it can no longer be read."""


@dataclass(frozen=True)
class Problem:
    classes: tuple[str, ...]
    train: Rows
    val: Rows
    test: Rows | None
    concepts: Concepts
    encoder: EncoderId
    images: Images
    data_fingerprint: str = ""  # the same for the same data, wherever it is stored
    concepts_fingerprint: str = ""
    class_vectors: NDArray[np.float32] | None = None  # classes x dim: the class names, embedded
    split_config: SplitConfig = SplitConfig()
    references: References = References()
    train_groups: NDArray[Any] | None = None  # of each training row, where DATA has groups
    val_groups: NDArray[Any] | None = None
    has_own_val: bool = False  # DATA names its validation images, so no seed changes them.
