"""Which pairs of a picture and a concept to ask a person about."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.pool import Pool
from ccr_ray.evaluation.spot_check import Question, reasons_in_order, unasked
from ccr_ray.inputs.edits import Answers
from ccr_ray.method.model import Model

KEPT_ASIDE = 0.15  # of the questions; 60 of 400 give an interval of about ten points each way
_AIM, _REACH = 0.5, 2.0  # in log odds: just above the cut, where the false reasons lie
_PRIOR_ANSWERS = 4  # what a cut that nobody has checked is worth
_SAME_CLASS = 0.7  # of a question's worth is left by each like it about that class


def choose_questions(
    model: Model, problem: Problem, answers: Answers, count: int
) -> tuple[list[Question], list[Question]]:
    """Up to `count` in all: those that teach, and those to keep aside."""
    reasons = unasked(reasons_in_order(model, problem.val, problem.images), answers)
    if not model.params.rule_size:  # It has no cuts for answers to move.
        return [], reasons[:count]
    aside = reasons[: round(KEPT_ASIDE * count)]
    teaching = most_useful(Pool.of(model, problem.train, problem.images), answers)
    return list(itertools.islice(teaching, count - len(aside))), aside


def most_useful(pool: Pool, answers: Answers, only: str | None = None) -> Iterator[Question]:
    """The questions about training pictures that were never asked, the most useful first.

    A cut's variance falls as 1/n with n answers, and matters as much as its concept gives reasons.
    Each question goes to the concept for which that product falls most.
    """
    model, y = pool.model, pool.rows.y
    columns = (
        model.in_use.nonzero()[:, 0].tolist() if only is None else [model.concepts.index(only)]
    )
    odds = pool.odds[:, columns].T  # concepts x pictures
    weighed = model.weights.numpy()[columns][:, y] > 0  # by the rule of the picture's class
    stakes = (expit(odds) * weighed).sum(axis=1) + 1e-3
    worth = (1 + weighed) / (1 + ((odds - _AIM) / _REACH) ** 2)
    counts = np.zeros(len(columns))
    row_of = {name: row for row, name in enumerate(pool.names)}

    def mark(at: int, row: int) -> None:
        worth[at, y == y[row]] *= _SAME_CLASS
        worth[at, row] = 0
        counts[at] += 1

    for at, column in enumerate(columns):
        for image in answers.get(model.concepts[column], ()):
            if image in row_of:
                mark(at, row_of[image])
    best = worth.max(axis=1)
    while best.any():
        at = int((stakes * best / (_PRIOR_ANSWERS + counts) ** 2).argmax())
        row = int(worth[at].argmax())
        yield Question(pool.names[row], int(pool.rows.positions[row]), model.concepts[columns[at]])
        mark(at, row)
        best[at] = worth[at].max()
