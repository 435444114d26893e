"""The suggested concept list against the paper's, on SigLIP embeddings of CIFAR-100.

python -m benchmarks.suggest [--split val] [--seeds N] [--recipes rules default]
"""

from __future__ import annotations

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np

from ccr_ray import DataOptions, recipe
from ccr_ray.inputs.loading import load_problem
from ccr_ray.method.assessment import assess
from ccr_ray.method.training import run_to_end, start_training
from ccr_ray.method.training_set import TrainingSet
from ccr_ray.workflows.suggest import suggest

_COLUMNS = ("accuracy", "ael", "readability")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=("val", "test"), default="test")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--recipes", nargs="+", default=["rules", "default"])
    arguments = parser.parse_args()
    folder = Path(os.environ.get("CCR_TEST_DATA", "")).absolute() / "siglip"
    if not folder.is_dir():
        print("Not measured: set CCR_TEST_DATA to a folder that holds siglip/.")
        return

    data, options = folder / "cifar100.npz", DataOptions(encoder="siglip")
    with tempfile.TemporaryDirectory() as scratch:
        suggested = suggest(data, out=Path(scratch) / "concepts.txt", options=options).out
        lists = {"suggested": suggested, "paper's": str(folder / "cifar100-concepts.npz")}
        problems = {name: load_problem(data, file, options) for name, file in lists.items()}
    images = TrainingSet.of(problems["suggested"])
    print(f"Means of {arguments.seeds} seeds on {arguments.split}")
    print("recipe", "list", "phrases", *_COLUMNS, sep="\t")
    for name in arguments.recipes:
        for source, problem in problems.items():
            figures = []
            for seed in range(arguments.seeds):
                model = run_to_end(
                    start_training(images, problem.concepts, recipe(name), seed=seed)
                )
                metrics = assess(model, getattr(problem, arguments.split), problem.references)[0]
                figures.append([getattr(metrics, column) for column in _COLUMNS])
            means = (f"{mean:.3f}" for mean in np.array(figures, float).mean(axis=0))
            print(name, source, len(problem.concepts.names), *means, sep="\t", flush=True)


if __name__ == "__main__":
    main()
