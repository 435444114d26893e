"""Which pairs of an image and a concept to ask a person about, from a pool of scored images."""

from __future__ import annotations

import functools
import hashlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from torch import Tensor

from ccr_ray.core.concepts import Pattern
from ccr_ray.core.problem import Images, Rows
from ccr_ray.evaluation.doubts import Sightings
from ccr_ray.inputs.edits import Answers
from ccr_ray.method.additions import with_concept
from ccr_ray.method.metrics import reasons_of
from ccr_ray.method.model import Model
from ccr_ray.method.scoring import best_regions
from ccr_ray.method.tensors import as_tensor
from ccr_ray.method.training_set import TrainingSet

ROUND = 8  # questions about one concept
CUT_ANSWERS = 6  # that a concept from examples needs before it can enter a rule
_SPOT_CHECK = 0.15  # of all questions. 60 of 400 give an interval of about ten points each way.
_AIM, _REACH = 0.5, 2.0  # in log odds: just above the cut, where most false reasons are
_PRIOR_ANSWERS = 4  # A cut from training counts as this many answers.
_SAME_CLASS = 0.7  # Each question multiplies the worth of the others about its class by this.


@dataclass(frozen=True)
class Question:
    """Does this image show this concept?"""

    image: str
    position: int
    concept: str
    order: bytes = field(default=b"", compare=False)  # a reason's place in the spot check


@dataclass(frozen=True, eq=False)
class Pool:
    """Some images of one split, with one model's scores for them."""

    model: Model
    rows: Rows
    names: list[str]
    scores: NDArray[np.float32]  # images x concepts

    @classmethod
    def of(cls, model: Model, rows: Rows, images: Images) -> Pool:
        names = [images.name(position) for position in rows.positions.tolist()]
        return cls(model, rows, names, model.scores(rows).numpy())

    @functools.cached_property
    def row_of(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.names)}

    @functools.cached_property
    def codes(self) -> Tensor:
        return self.model.codes_of(as_tensor(self.scores))

    @functools.cached_property
    def cuts(self) -> NDArray[np.float32]:
        """A model without cuts gets those that pass each concept as often as it is active."""
        if self.model.has_presence:
            return self.model.cuts.numpy()
        active, falling = (self.codes != 0).sum(dim=0).numpy(), -np.sort(-self.scores, axis=0)
        return falling[active.clip(max=len(falling) - 1), np.arange(len(active))]

    @functools.cached_property
    def reasons(self) -> list[Question]:
        """All the model's reasons for these images, in the spot check's fixed random order."""
        model, found = self.model, []
        reasons = reasons_of(self.codes * model.weights.T[model.head(self.codes).argmax(dim=1)])
        # The order depends on a concept's vector, so that renaming it does not change the sample.
        signs = np.packbits(model.text_vectors.numpy() > 0, axis=1)
        for row, rank in (reasons >= 0).nonzero().tolist():
            at = int(reasons[row, rank])
            pair = signs[at].tobytes() + self.names[row].encode(errors="surrogatepass")
            order = hashlib.blake2b(pair, digest_size=8).digest()
            found.append(replace(self.question(row, model.concepts[at]), order=order))
        return sorted(found, key=lambda reason: reason.order)

    def question(self, row: int, concept: str) -> Question:
        return Question(self.names[row], int(self.rows.positions[row]), concept)

    def column(self, concept: str) -> NDArray[np.float32]:
        return self.scores[:, self.model.concepts.index(concept)]

    def found(self, concept: str) -> NDArray[np.bool_]:
        return np.asarray(self.column(concept) > self.cuts[self.model.concepts.index(concept)])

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
        """Add a concept with no weight, to preview what it would find."""
        model = self.model
        if model.has_presence:
            model = with_concept(model, data, name, vector, pattern)
        else:  # The new concept borrows the scale and the cut of the heaviest one.
            new = model.take([int(model.weights.amax(1).argmax())])
            new = replace(new, concepts=[name], patterns={name: pattern} if pattern else {})
            new = replace(new, concept_vectors=as_tensor(vector)[None], weights=0 * new.weights)
            model = model.extended(new)
        scores = best_regions(model.region_scores(self.rows, [len(model.concepts) - 1]))
        return replace(self, model=model, scores=np.hstack([self.scores, scores.numpy()]))


def choose_questions(
    pool: Pool, checked: Pool, answers: Answers, count: int, waiting: Sequence[str]
) -> tuple[list[Question], list[Question]]:
    """Up to `count` questions: those that teach, `waiting` concepts first, and a spot check."""
    reasons = unasked(answers, checked.reasons)
    if not pool.model.has_rules:  # It has no cuts for answers to move.
        return [], reasons[:count]
    first = [question for name in waiting for question in to_set_cut(pool, answers, name)][:count]
    checks = reasons[: round(_SPOT_CHECK * (count - len(first)))]
    teaching = itertools.chain(first, (q for q in most_useful(pool, answers) if q not in first))
    return list(itertools.islice(teaching, count - len(checks))), checks


def unasked(answers: Answers, reasons: Sequence[Question]) -> list[Question]:
    """The reasons that nobody was asked about, once each, in the spot check's order."""
    left = (reason for reason in reasons if reason.image not in answers.get(reason.concept, ()))
    return list(dict.fromkeys(sorted(left, key=lambda reason: reason.order)))


def to_set_cut(pool: Pool, answers: Answers, concept: str) -> list[Question]:
    """A round of questions for a concept from examples, whose first cut may be far too low.

    They start at the image that scores highest, and go past that cut in growing steps.
    """
    examples = {crop.position for crop in pool.model.patterns[concept].crops}
    falling = [pool.question(row, concept) for row in np.argsort(-pool.column(concept)).tolist()]
    left = [question for question in unasked(answers, falling) if question.position not in examples]
    steps = np.geomspace(1, max(1.5 * pool.found(concept).sum(), 3 * ROUND), ROUND).astype(int)
    return [left[rank] for rank in np.maximum(steps - 1, range(ROUND)) if rank < len(left)]


def most_useful(pool: Pool, answers: Answers, only: str | None = None) -> Iterator[Question]:
    """The questions about training images that were never asked, the most useful first.

    A cut's variance falls as 1/n with n answers, and matters in proportion to the reasons that its
    concept gives. Each question goes to the concept for which that product falls most.
    """
    model, y = pool.model, pool.rows.y
    columns = [model.concepts.index(only)] if only else np.flatnonzero(model.in_use).tolist()
    scores = pool.scores[:, columns]
    widths = model.widths.numpy()[columns] if model.has_presence else scores.std(axis=0).clip(1e-6)
    odds = ((scores - pool.cuts[columns]) / widths).T  # concepts x images
    in_rule = model.weights.numpy()[columns][:, y] > 0  # of the image's own class
    stakes = (expit(odds) * in_rule).sum(axis=1) + 1e-3
    worth = (1 + in_rule) / (1 + ((odds - _AIM) / _REACH) ** 2)
    counts = np.zeros(len(columns))

    def mark_asked(at: int, row: int) -> None:
        worth[at, y == y[row]] *= _SAME_CLASS
        worth[at, row] = 0
        counts[at] += 1

    for at, column in enumerate(columns):
        for image in answers.get(model.concepts[column], ()):
            if image in pool.row_of:
                mark_asked(at, pool.row_of[image])
    best = worth.max(axis=1)
    while best.any():
        at = int((stakes * best / (_PRIOR_ANSWERS + counts) ** 2).argmax())
        row = int(worth[at].argmax())
        yield pool.question(row, model.concepts[columns[at]])
        mark_asked(at, row)
        best[at] = worth[at].max()
