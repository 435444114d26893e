"""Are a model's concepts really in the images? Concept labels say."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ccr_ray.core.concepts import ConceptLabels
from ccr_ray.core.problem import Rows
from ccr_ray.method.model import Model
from ccr_ray.method.tensors import chunks

Flags = NDArray[np.bool_]

FEWEST_SHOWING = 8  # images, for a concept to count in the mean within-class AUROC
_MOST_SCORES = 2**21  # An AUROC needs scores in memory. Past this many, it uses a sample of images.


@dataclass(frozen=True)
class ConceptScore:
    """How well a model finds one concept. A figure that the labels cannot give is None."""

    present: int  # images labelled as showing it
    absent: int
    precision: float | None  # of being listed in an image's explanation
    recall: float | None
    f1: float | None
    auroc: float | None  # of its score


class ConceptTally:
    """Counts a model's concepts against their labels, a chunk of images at a time."""

    def __init__(self, labels: ConceptLabels, positions: NDArray[np.int64], classes: int) -> None:
        """`positions` are those of all the images that will be added."""
        self._labels = labels = labels.only(positions)
        shuffled = np.random.default_rng(0).permutation(labels.positions)
        self._sampled = shuffled[: _MOST_SCORES // max(len(labels.concepts), 1)]
        self._sample: list[tuple[NDArray[Any], ...]] = []
        self._given = 0  # reasons, with or without a label
        # Labelled pairs, as [absent, present] x classes x labelled concepts.
        self._pairs, self._listed, self._reasons = np.zeros(
            (3, 2, classes, len(labels.concepts)), np.int64
        )

    def add(
        self, concepts: Sequence[str], rows: Rows, scores: Tensor, listed: Tensor, reasons: Tensor
    ) -> None:
        """`listed` marks the `concepts` in each image's explanation, and `reasons` index them."""
        numbers = {name: number for number, name in enumerate(concepts)}
        columns = np.array([numbers.get(name, -1) for name in self._labels.concepts], np.int64)
        shown, known = self._labels.of_rows(rows.positions, self._labels.concepts)
        known &= columns >= 0
        values, is_listed = (table[:, columns].cpu().numpy() for table in (scores, listed))
        claims = is_listed, (reasons.cpu().numpy()[..., None] == columns).any(axis=1)
        self._given += int((reasons >= 0).sum())
        totals = self._pairs, self._listed, self._reasons
        for total, claimed in zip(totals, (known, *claims), strict=True):
            image, concept = np.nonzero(claimed & known)
            np.add.at(total, (shown[image, concept].astype(int), rows.y[image], concept), 1)
        kept = np.isin(rows.positions, self._sampled)
        self._sample.append((rows.y[kept], values[kept], shown[kept], known[kept]))

    def metrics(self, class_rates: NDArray[np.float64] | None) -> dict[str, Any]:
        """The fields of `Metrics` that need labels."""
        within = [
            within_class_auroc(scores, shown, y)
            for scores, shown, y in self._sampled_columns()
            if shown.sum() >= FEWEST_SHOWING
        ]
        absent, present = self._listed.sum(axis=1)
        f1s = map(_share, 2 * present, absent + present + self._pairs[1].sum(axis=0))
        return {
            "true_reasons": _share(self._reasons[1].sum(), self._reasons.sum()),
            "true_reasons_by_class": _by_class_alone(self._reasons, class_rates),
            "true_concepts": _share(present.sum(), self._listed.sum()),
            "true_concepts_by_class": _by_class_alone(self._listed, class_rates),
            "unlabelled_reasons": self._given - int(self._reasons.sum()),
            "within_class_auroc": _mean(within),
            "concept_f1": _mean(list(f1s)),
        }

    def by_concept(self) -> dict[str, ConceptScore]:
        counts = np.concatenate([self._pairs.sum(axis=1), self._listed.sum(axis=1)]).T.tolist()
        each = zip(self._labels.concepts, counts, self._sampled_columns(), strict=True)
        return {
            name: ConceptScore(
                present=present,
                absent=absent,
                precision=_share(right, right + wrong),
                recall=_share(right, present),
                f1=_share(2 * right, right + wrong + present),
                auroc=within_class_auroc(scores, shown, np.zeros_like(y)),
            )
            for name, (absent, present, wrong, right), (scores, shown, y) in each
            if absent + present
        }

    def _sampled_columns(self) -> list[tuple[NDArray[Any], Flags, NDArray[np.int64]]]:
        """For each concept, the score, the label and the class of the images labelled for it."""
        y, scores, shown, known = map(np.concatenate, zip(*self._sample, strict=True))
        return [(scores[at, i], shown[at, i], y[at]) for i, at in enumerate(known.T)]


def by_concept(model: Model, rows: Rows, labels: ConceptLabels) -> dict[str, ConceptScore]:
    """Each of the model's concepts that has a label among `rows`."""
    rows = rows.take(np.flatnonzero(np.isin(rows.positions, labels.positions)))
    tally = ConceptTally(labels, rows.positions, len(model.classes))
    for part in map(rows.take, chunks(len(rows))):
        scores = model.scores(part)
        tally.add(model.concepts, part, scores, model.codes_of(scores) != 0, scores[:, :0])
    return tally.by_concept() if len(rows) else {}


def reason_counts(
    reasons: Tensor, concepts: Sequence[str], positions: NDArray[np.int64], labels: ConceptLabels
) -> NDArray[np.int64]:
    """Each image's true reasons and labelled reasons (2 x images). `reasons` index `concepts`."""
    numbers = {name: number for number, name in enumerate(labels.concepts)}
    columns = np.array([*(numbers.get(name, -1) for name in concepts), -1])[reasons.numpy()]
    counts = np.zeros((2, len(positions)), np.int64)
    _, ours, theirs = np.intersect1d(positions, labels.positions, return_indices=True)
    pairs = theirs[:, None], columns[ours]
    known = labels.known[pairs] & (columns[ours] >= 0)
    counts[:, ours] = (labels.shown[pairs] & known).sum(axis=1), known.sum(axis=1)
    return counts


def within_class_auroc(
    scores: NDArray[np.float32], shown: Flags, y: NDArray[np.int64]
) -> float | None:
    """The chance that an image which shows the concept outscores one of its class which does not.

    >>> shown, y = np.array([False, True, True, False]), np.array([0, 0, 1, 1])
    >>> within_class_auroc(np.array([1, 2, 8, 9]), shown, y)
    0.5
    """
    wins = pairs = 0.0
    for label in np.unique(y[shown]):
        present, absent = scores[(y == label) & shown], np.sort(scores[(y == label) & ~shown])
        # A tie counts as half a win.
        wins += (
            absent.searchsorted(present, "left") + absent.searchsorted(present, "right")
        ).sum() / 2
        pairs += len(present) * len(absent)
    return _share(wins, pairs)


def class_rates(labels: ConceptLabels, train: Rows, classes: int) -> NDArray[np.float64]:
    """Classes x labelled concepts: how often training images show each. NaN where none says."""
    labelled = np.isin(train.positions, labels.positions) & (train.y >= 0)
    counts = np.zeros((2, classes, len(labels.concepts)))
    marks = labels.of_rows(train.positions[labelled], labels.concepts)
    for total, flags in zip(counts, marks, strict=True):
        np.add.at(total, train.y[labelled], flags)
    rates: NDArray[np.float64] = counts[0] / np.where(counts[1] > 0, counts[1], np.nan)
    return rates


def _by_class_alone(claims: NDArray[np.int64], rates: NDArray[np.float64] | None) -> float | None:
    """The share of these claims that would be true if each held at its class's usual rate."""
    if rates is None:
        return None
    counts = claims.sum(axis=0) * ~np.isnan(rates)
    return _share(np.nansum(counts * rates), counts.sum())


def _share(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None


def _mean(values: list[float | None]) -> float | None:
    measured = [value for value in values if value is not None]
    return fmean(measured) if measured else None
