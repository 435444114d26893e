"""The recipe `rules` on one CIFAR-100 class against the other 99, with no flags."""

from __future__ import annotations

import statistics
from dataclasses import replace

from benchmarks.real_data import data_folder
from ccr_ray import DataOptions, recipe
from ccr_ray.inputs.loading import load_problem
from ccr_ray.method.assessment import assess
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet

EVERY = 5  # classes


def main() -> None:
    folder = data_folder() / "siglip"
    problem = load_problem(folder / "cifar100.npz", folder / "cifar100-concepts.npz", DataOptions())
    assert problem.test is not None
    figures = {}
    for label in range(0, len(problem.classes), EVERY):
        train, test = (
            replace(rows, y=(rows.y == label) * 1) for rows in (problem.train, problem.test)
        )
        data = TrainingSet(train, ("other", name := problem.classes[label]))
        figures[name] = assess(fit(data, problem.concepts, recipe("rules")), test)[
            0
        ].balanced_accuracy
    print("# Rare classes\n\nBalanced accuracy on the test split:")
    print(", ".join(f"{name} {value:.2f}" for name, value in figures.items()))
    print(f"Mean of {len(figures)}: {statistics.fmean(figures.values()):.3f}")


if __name__ == "__main__":
    main()
