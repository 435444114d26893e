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
CENTRE, REACH, FADE, STAKE, SAME, OWN = 1.0, 2.0, 4.0, 1.0, 0.7, 1.0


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
    """The questions about training pictures that were never asked, the most useful first."""
    model, y = pool.model, pool.rows.y
    columns = (
        model.in_use.nonzero()[:, 0].tolist() if only is None else [model.concepts.index(only)]
    )
    odds = pool.odds[:, columns].T
    weighed = model.weights.numpy()[columns][:, y] > 0
    stakes = (expit(odds) * weighed).sum(axis=1) ** STAKE + 1e-3
    worth = (1 + OWN * weighed) / (1 + ((odds - CENTRE) / REACH) ** 2)
    counts = np.zeros(len(columns))
    row_of = {name: row for row, name in enumerate(pool.names)}

    def mark(at: int, row: int) -> None:
        worth[at, y == y[row]] *= SAME
        worth[at, row] = 0
        counts[at] += 1

    for at, column in enumerate(columns):
        for image in answers.get(model.concepts[column], ()):
            if image in row_of:
                mark(at, row_of[image])
    best = worth.max(axis=1)
    while best.any():
        at = int((stakes * best / (FADE + counts) ** 2).argmax())
        row = int(worth[at].argmax())
        yield Question(pool.names[row], int(pool.rows.positions[row]), model.concepts[columns[at]])
        mark(at, row)
        best[at] = worth[at].max()
