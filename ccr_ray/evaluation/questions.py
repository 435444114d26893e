"""Which pairs of an image and a concept to ask a person about."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import expit

from ccr_ray.evaluation.pool import Pool
from ccr_ray.evaluation.spot_check import Question, reasons_in_order, unasked
from ccr_ray.inputs.edits import Answers

ROUND = 8  # questions about one concept
CUT_ANSWERS = 6  # that a concept from examples needs before it can enter a rule
KEPT_ASIDE = 0.15  # of the questions; 60 of 400 give an interval of about ten points each way
_AIM, _REACH = 0.5, 2.0  # in log odds: just above the cut, where the false reasons lie
_PRIOR_ANSWERS = 4  # what a cut that nobody has checked is worth
_SAME_CLASS = 0.7  # Each question about a class leaves this much of the next one's worth.


def choose_questions(
    pool: Pool, checked: Pool, answers: Answers, count: int, waiting: Sequence[str] = ()
) -> tuple[list[Question], list[Question]]:
    """Up to `count` in all: those that teach, the `waiting` concepts' first, and a spot check."""
    reasons = unasked(answers, reasons_in_order(checked))
    if not pool.model.has_rules:  # It has no cuts for answers to move.
        return [], reasons[:count]
    first = [question for name in waiting for question in to_set_cut(pool, answers, name)][:count]
    aside = reasons[: round(KEPT_ASIDE * (count - len(first)))]
    teaching = itertools.chain(first, (q for q in most_useful(pool, answers) if q not in first))
    return list(itertools.islice(teaching, count - len(aside))), aside


def to_set_cut(pool: Pool, answers: Answers, concept: str) -> list[Question]:
    """A round for a concept from examples, whose first cut may be far too low.

    The questions start at the image that scores highest, and go past that cut in growing steps.
    """
    model, asked = pool.model, answers.get(concept, ())
    examples = {crop.position for crop in model.patterns[concept].crops}
    falling = np.argsort(-pool.scores[:, model.concepts.index(concept)])
    questions = (_question(pool, row, concept) for row in falling.tolist())
    left = [q for q in questions if q.image not in asked and q.position not in examples]
    steps = np.geomspace(1, max(1.5 * pool.found(concept).sum(), 3 * ROUND), ROUND).astype(int)
    return [left[rank] for rank in np.maximum(steps - 1, range(ROUND)) if rank < len(left)]


def most_useful(pool: Pool, answers: Answers, only: str | None = None) -> Iterator[Question]:
    """The questions about training images that were never asked, the most useful first.

    A cut's variance falls as 1/n with n answers, and matters as much as its concept gives reasons.
    Each question goes to the concept for which that product falls most.
    """
    model, y = pool.model, pool.rows.y
    columns = (
        model.in_use.nonzero()[:, 0].tolist() if only is None else [model.concepts.index(only)]
    )
    scores = pool.scores[:, columns]
    widths = model.widths.numpy()[columns] if model.has_presence else scores.std(axis=0).clip(1e-6)
    odds = ((scores - pool.cuts[columns]) / widths).T  # concepts x images
    weighed = model.weights.numpy()[columns][:, y] > 0  # by the rule of the image's class
    stakes = (expit(odds) * weighed).sum(axis=1) + 1e-3
    worth = (1 + weighed) / (1 + ((odds - _AIM) / _REACH) ** 2)
    counts = np.zeros(len(columns))

    def mark(at: int, row: int) -> None:
        worth[at, y == y[row]] *= _SAME_CLASS
        worth[at, row] = 0
        counts[at] += 1

    for at, column in enumerate(columns):
        for image in answers.get(model.concepts[column], ()):
            if image in pool.row_of:
                mark(at, pool.row_of[image])
    best = worth.max(axis=1)
    while best.any():
        at = int((stakes * best / (_PRIOR_ANSWERS + counts) ** 2).argmax())
        row = int(worth[at].argmax())
        yield _question(pool, row, model.concepts[columns[at]])
        mark(at, row)
        best[at] = worth[at].max()


def _question(pool: Pool, row: int, concept: str) -> Question:
    return Question(pool.names[row], int(pool.rows.positions[row]), concept)
