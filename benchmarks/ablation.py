"""The default recipe with each part taken out in turn."""

from __future__ import annotations

import statistics
from typing import Any

from benchmarks.real_data import SETS, clip_folder
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import Problem
from ccr_ray.inputs.loading import load_problem
from ccr_ray.method.assessment import assess
from ccr_ray.method.config import TrainConfig, recipe
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet

SEEDS = range(2)
# Unscaled scores are about 50 times smaller, so the head's rate and decay are converted.
UNSCALED = {"scale_scores": False, "lr_head": 0.75, "weight_decay": 0.03}
VARIANTS: dict[str, dict[str, Any]] = {
    "The default recipe": {},
    "No refinement": {"radius": 0},
    "No synthetic images": {"synthetic": 0},
    "A hard cut in training": {"softness": 0},
    "No scales": UNSCALED,
    "No weight decay": {"weight_decay": 0},
    "No centring": {"center": False},
    "A random head at the start": {"head_start": "random"},
    "One epoch": {"epochs": 1},
    "One epoch, from a random head": {"epochs": 1, "head_start": "random"},
}


def main() -> None:
    print("# Ablation\nValidation accuracy at 10 concepts, the mean of two seeds.\n")
    folder = clip_folder()
    problems = [
        load_problem(folder / f, folder / "concepts.npz", DataOptions()) for f in SETS.values()
    ]
    sets = [TrainingSet.of(problem) for problem in problems]
    print(f"| | {' | '.join(SETS)} |\n|---|---|---|---|")
    for name, changes in VARIANTS.items():
        scores = (accuracy(*pair, recipe(**changes)) for pair in zip(sets, problems, strict=True))
        print(f"| {name} | {' | '.join(f'{100 * score:.1f}' for score in scores)} |", flush=True)


def accuracy(data: TrainingSet, problem: Problem, config: TrainConfig) -> float:
    models = (fit(data, problem.concepts, config, seed=seed) for seed in SEEDS)
    return statistics.mean(assess(model, problem.val)[0].accuracy for model in models)


if __name__ == "__main__":
    main()
