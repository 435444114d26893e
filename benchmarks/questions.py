"""What answers to `ccr ask` gain in true reasons, against as many random questions.

A table that labels every concept in each of its images plays the person who answers. Models are
judged on folds of the training images, or with --test on the test split.

    python -m benchmarks.questions DATA CONCEPTS LABELS [--test] [--seeds N]
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ccr_ray.core.concepts import ConceptLabels
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import Problem, Rows
from ccr_ray.evaluation.concept_labels import labels_of_taught, read_label_table
from ccr_ray.evaluation.pool import Pool
from ccr_ray.evaluation.questions import choose_questions
from ccr_ray.evaluation.spot_check import Question
from ccr_ray.evaluation.validation import folds_of
from ccr_ray.inputs.edits import Answers
from ccr_ray.inputs.problems import problem_for
from ccr_ray.inputs.references import with_labels
from ccr_ray.method.assessment import assess_held_out
from ccr_ray.method.config import recipe
from ccr_ray.method.model import Model
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet

Chooser = Callable[[Model, Problem, Answers, int, np.random.Generator], list[Question]]


def asked(
    model: Model, problem: Problem, answers: Answers, count: int, _: object
) -> list[Question]:
    """Those that are kept aside count too, though they teach nothing."""
    pool = Pool.to_teach(model, problem.train, problem.images)
    checked = Pool.to_check(model, problem.val, problem.images)
    teaching, aside = choose_questions(pool, checked, answers, count)
    return teaching + aside


def at_random(
    model: Model, problem: Problem, answers: Answers, count: int, rng: np.random.Generator
) -> list[Question]:
    """Any training image, and any concept that a rule has."""
    concepts = [name for name, used in zip(model.concepts, model.in_use, strict=True) if used]
    pairs = rng.choice(len(problem.train) * len(concepts), count, replace=False)
    rows, columns = np.divmod(pairs, len(concepts))
    return [
        Question(problem.images.name(position), position, concepts[column])
        for position, column in zip(problem.train.positions[rows].tolist(), columns, strict=True)
    ]


# Who chooses, the questions of each round between retrainings, and the share of wrong answers.
TRIALS: dict[str, tuple[Chooser, list[int], float]] = {
    "no answers": (asked, [], 0),
    "400 asked, in four rounds": (asked, [100] * 4, 0),
    "400 asked at once": (asked, [400], 0),
    "400 asked, in four rounds, a tenth wrong": (asked, [100] * 4, 0.1),
    "400 at random": (at_random, [400], 0),
    "1,200 at random": (at_random, [1200], 0),
}


def taught(
    model: Model,
    data: TrainingSet,
    problem: Problem,
    truth: ConceptLabels,
    trial: tuple[Chooser, list[int], float],
    seed: int,
) -> Model:
    (choose, rounds, wrong), rng = trial, np.random.default_rng(seed)
    # Only the images that the table knows are asked about, so that every question is answered.
    train, val = (
        rows.take(np.flatnonzero(np.isin(rows.positions, truth.positions)))
        for rows in (data.rows, problem.val)
    )
    problem = replace(problem, train=train, val=val)
    answers: dict[str, dict[str, bool]] = {}
    for count in rounds:
        for question in choose(model, problem, answers, count, rng):
            shown, _ = truth.of_rows(np.array([question.position]), [question.concept])
            answer = shown.item() != (rng.random() < wrong)
            answers.setdefault(question.concept, {})[question.image] = answer
        labels = labels_of_taught(answers, (problem.train, problem.val), problem.images)
        concepts = with_labels(replace(problem, concepts=model.as_concepts()), labels).concepts
        model = fit(data, concepts, model.params, seed=model.seed)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "concepts", "labels"):
        parser.add_argument(name, nargs="?")
    parser.add_argument("--test", action="store_true")
    parser.add_argument("--seeds", type=int, default=1)
    given = parser.parse_args()
    if not given.labels:
        print("Not measured: give DATA, CONCEPTS and LABELS.")
        return
    config = recipe("grounded")
    problem = problem_for(given.data, given.concepts, DataOptions(regions=True))
    table = read_label_table(given.labels, problem.concepts.names)
    truth = table.on((problem.train, problem.val, problem.test), problem.images)
    references, whole = with_labels(problem, truth).references, TrainingSet.of(problem)
    parts: list[tuple[TrainingSet, Rows]] = folds_of(whole, problem, 3, 0)
    if given.test:
        assert problem.test is not None
        parts = [(whole, problem.test)]
    starts = [
        (fit(data, problem.concepts, config, seed=seed), data, rows)
        for seed in range(given.seeds)
        for data, rows in parts
    ]
    print(f"{'':44}{'accuracy':>10}{'true reasons':>14}{'reasons an image':>19}")
    for name, trial in TRIALS.items():
        held_out = [
            (taught(model, data, problem, truth, trial, run), rows)
            for run, (model, data, rows) in enumerate(starts)
        ]
        found = assess_held_out(held_out, references)[0]
        print(
            f"{name:44}{found.accuracy:10.1%}{found.true_reasons:14.1%}"
            f"{found.reasons_per_image:19.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
