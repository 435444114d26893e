"""What the recipe `rules` means, beside `default` and random directions, on CIFAR-100.

It scores the test split, so develop on validation and run this once a recipe is fixed.
"""

from __future__ import annotations

import dataclasses
import statistics

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.real_data import data_folder
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import Problem, Rows
from ccr_ray.evaluation.control import random_concepts
from ccr_ray.evaluation.validation import validate
from ccr_ray.inputs.loading import load_problem
from ccr_ray.method.assessment import assess
from ccr_ray.method.config import recipe
from ccr_ray.method.novelty import novelty
from ccr_ray.method.training import fit, run_to_end, start_training
from ccr_ray.method.training_set import TrainingSet

SEEDS = range(3)
METRICS = ("accuracy", "relevance", "readability", "ael", "effective_concepts", "calibration_error")


def main() -> None:
    print("# Meaning\n")
    folder = data_folder()
    key = DataOptions(relevance_key=str(folder / "concepts/cifar100-by-class.json"))
    problem = load_problem(
        folder / "siglip/cifar100.npz", folder / "siglip/cifar100-concepts.npz", key
    )
    assert problem.test is not None
    data = TrainingSet.of(problem)
    print(f"| Recipe | {' | '.join(METRICS)} | images/s |\n|{'---|' * (len(METRICS) + 2)}")
    for name, random in (("default", False), ("rules", False), ("rules", True)):
        rows = []
        for seed in SEEDS:
            concepts = random_concepts(problem.concepts, seed) if random else problem.concepts
            training = start_training(data, concepts, recipe(name), seed=seed)
            model = validate(run_to_end(training), data, problem).model
            metrics = assess(model, problem.test, problem.references)[0]
            rows.append([*(getattr(metrics, m) for m in METRICS), training.images_per_second])
        means = " | ".join(f"{statistics.fmean(column):.3f}" for column in zip(*rows, strict=True))
        print(f"| {name}{', random directions' * random} | {means} |")
    aurocs = ", ".join(f"{unseen_classes_auroc(problem, seed):.3f}" for seed in SEEDS)
    print(f"\nAUROC of novelty for the classes left out, a random half each time: {aurocs}")


def unseen_classes_auroc(problem: Problem, seed: int) -> float:
    assert problem.test is not None
    assert problem.class_vectors is not None
    count = len(problem.classes)
    kept = np.sort(np.random.default_rng(seed).permutation(count)[: count // 2])

    def known(rows: Rows) -> Rows:
        rows = rows.take(np.flatnonzero(np.isin(rows.y, kept)))
        return dataclasses.replace(rows, y=np.searchsorted(kept, rows.y))

    half = dataclasses.replace(
        problem,
        classes=tuple(problem.classes[at] for at in kept),
        class_vectors=problem.class_vectors[kept],
        train=known(problem.train),
        val=known(problem.val),
        references=type(problem.references)(),
    )
    data = TrainingSet.of(half)
    model = validate(fit(data, half.concepts, recipe("rules"), seed=seed), data, half).model
    novelties = novelty(model.to("cpu"), problem.test.x)
    return float(roc_auc_score(~np.isin(problem.test.y, kept), novelties))


if __name__ == "__main__":
    main()
