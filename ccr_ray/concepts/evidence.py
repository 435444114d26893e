"""What the training images say of each phrase: which classes show it, and which it tells apart."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ccr_ray.concepts.candidates import Candidates
from ccr_ray.core.problem import Rows

Floats = NDArray[np.float32]

_IMAGES_A_CLASS = 100
_CORRELATION_SAMPLE = 1_000
_TOP_SHARE = 0.02  # An image shows the phrases that rank in this top share for it,
_TOP_COUNT = 6  # and of a short list, up to this many.
# Some phrases score high on any picture. A phrase's mean score holds that offset, but also
# whatever all these pictures really share. Removing all of it would make whatever is unlike a lion
# seem present in the tigers, and removing none would favour vague phrases.
_OFFSET_SHARE = 0.5


@dataclass(frozen=True)
class Evidence:
    """The first three arrays are classes x phrases, and zero for a class without images."""

    shown: Floats  # the share of the class's images that show the phrase
    means: Floats  # of the phrase's scores
    variances: Floats
    counts: NDArray[np.int64]  # of the images read, by class
    sample: Floats  # images x dim, centred

    def separation(self, label: int, rival: int | None = None) -> Floats:
        """Cohen's d of each phrase's scores, between a class and its rival or else all others."""
        if rival is None:
            others = np.count_nonzero(self.counts) - 1
            own_square = self.variances[label] + self.means[label] ** 2
            mean = (self._sums[0] - self.means[label]) / others
            variance = np.maximum((self._sums[1] - own_square) / others - mean**2, 0)
        else:
            mean, variance = self.means[rival], self.variances[rival]
        spread = np.sqrt((self.variances[label] + variance) / 2 + 1e-8)
        return ((self.means[label] - mean) / spread).astype(np.float32)

    def standard_error(self, label: int, rival: int | None = None) -> float:
        """Of the separation of a phrase that has nothing to do with the class."""
        own = self.counts[label]
        others = self.counts.sum() - own if rival is None else self.counts[rival]
        return float(np.sqrt(1 / max(own, 1) + 1 / max(others, 1)))

    def correlation(self, one: Floats, other: Floats) -> float:
        """Of the scores of two phrase vectors, over the images."""
        first, second = self.sample @ one, self.sample @ other
        return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-12))

    @cached_property
    def _sums(self) -> tuple[Floats, Floats]:
        """Over the classes: of the mean scores, and of the mean squared scores."""
        return self.means.sum(axis=0), (self.variances + self.means**2).sum(axis=0)


def gather_evidence(train: Rows, classes: int, candidates: Candidates) -> Evidence:
    """Every class counts alike, however many images it has."""
    shuffled = np.random.default_rng(0).permutation(len(train))
    by_label = shuffled[np.argsort(train.y[shuffled], kind="stable")]
    groups = np.split(by_label, np.cumsum(np.bincount(train.y, minlength=classes))[:-1])
    rows = {label: group[:_IMAGES_A_CLASS] for label, group in enumerate(groups) if len(group)}
    centre = np.mean([train.x[at].mean(axis=0, dtype=np.float32) for at in rows.values()], axis=0)

    vectors = candidates.phrases.vectors
    ranked = len(candidates.general) or len(vectors)
    top = max(round(_TOP_SHARE * ranked), min(_TOP_COUNT, (ranked + 1) // 2))
    shown, means, variances = np.zeros((3, classes, len(vectors)), np.float32)
    for label, at in rows.items():
        x = train.x[at].astype(np.float32) - _OFFSET_SHARE * centre
        scores = x @ vectors.T
        field = x @ candidates.general.T if len(candidates.general) else scores
        cut = np.partition(field, -top, axis=1)[:, -top, None]
        shown[label] = (scores >= cut).mean(axis=0)
        means[label], variances[label] = scores.mean(axis=0), scores.var(axis=0)
    sample = train.x[shuffled[:_CORRELATION_SAMPLE]].astype(np.float32)
    counts = np.array([min(len(group), _IMAGES_A_CLASS) for group in groups])
    return Evidence(shown, means, variances, counts, sample - sample.mean(axis=0))
