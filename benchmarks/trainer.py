"""Training speed beside a plain PyTorch loop and beside scoring alone.

It needs only PyTorch, and numba on a CPU. With a GPU it also times ImageNet's shape.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

import torch
from torch.nn.functional import normalize

from benchmarks.shapes import IMAGENET, PLACES365, hardware, made_up
from ccr_ray.core.concepts import Concepts
from ccr_ray.method.config import TrainConfig, recipe
from ccr_ray.method.dense_training import DenseTraining
from ccr_ray.method.training_set import TrainingSet

ROUNDS = 5


def main() -> None:
    print(f"# Trainer\n{hardware()}\n")
    on_cpu()
    if torch.cuda.is_available():
        on_gpu()
    else:
        print("\nNo GPU: the graph trainer is not timed.")


def on_cpu() -> None:
    rows, classes, concepts = made_up(PLACES365, 100_000)
    data = TrainingSet(rows, classes, device="cpu")
    default = DenseTraining(data, concepts, recipe("default"))
    paper = recipe("paper", length=30)
    cases = {
        "plain loop, paper, batch 100": _some_steps(data, concepts, paper, "plain", 100),
        "sparse, paper, batch 100": _some_steps(data, concepts, paper, "sparse", 400),
        f"sparse, default, batch {default.config.batch_size}": lambda: _epoch(default),
        f"scoring alone, {default.config.precision}": _scoring(default),
    }
    # Rounds interleave the cases, so that a busy moment on the machine slows all of them.
    rounds = [[measure() for measure in cases.values()] for _ in range(ROUNDS)]
    speeds = [statistics.median(column) for column in zip(*rounds, strict=True)]
    print(
        "| 512 x 2,207 x 365, 100,000 images | Images/s | x plain | x scoring |\n|---|---|---|---|"
    )
    for name, speed in zip(cases, speeds, strict=True):
        print(f"| {name} | {speed:,.0f} | {speed / speeds[0]:.1f} | {speed / speeds[-1]:.2f} |")


def on_gpu() -> None:
    rows, classes, concepts = made_up(IMAGENET, 1_281_167)
    data = TrainingSet(rows, classes, device="cuda")
    paper = recipe("paper", length=49)
    plain = _some_steps(data, concepts, paper, "plain", 300)
    plain()
    baseline = plain()
    print("\n| 512 x 4,523 x 1,000 | Images/s | x plain | 200 passes, s |\n|---|---|---|---|")
    for name, config in {
        "graph, paper, batch 100": paper,
        "graph, paper, batch 4,096, bfloat16": paper.updated(
            {"batch_size": 4096, "precision": "auto"}
        ),
        "graph, default": recipe("default", length=49),
    }.items():
        training = DenseTraining(data, concepts, config)
        speed = statistics.median(_epoch(training) for _ in range(3))
        print(f"| {name} | {speed:,.0f} | {speed / baseline:.0f} | {200 * len(data) / speed:.0f} |")


def _epoch(training: DenseTraining) -> float:
    started, batches = time.perf_counter(), training.setup.batches
    training.run_epoch()
    return batches.per_epoch * batches.size / (time.perf_counter() - started)


def _some_steps(
    data: TrainingSet, concepts: Concepts, config: TrainConfig, trainer: str, steps: int
) -> Callable[[], float]:
    training = DenseTraining(data, concepts, config.updated({"trainer": trainer}))

    def measure() -> float:
        draws = training.setup.batches.draws(training.epochs_done)[:steps]
        started = time.perf_counter()
        training.trainer.run(draws, training.schedule()[:steps]).item()
        training.epochs_done += 1
        return steps * draws.shape[2] / (time.perf_counter() - started)

    return measure


def _scoring(training: DenseTraining) -> Callable[[], float]:
    from ccr_ray.method.trainers.sparse.trainer import score

    anchors = training.setup.anchors
    x = normalize(torch.randn(training.setup.batches.size, anchors.shape[1]))

    def measure() -> float:
        started = time.perf_counter()
        for _ in range(50):
            score(x, anchors, training.config.precision)
        return 50 * len(x) / (time.perf_counter() - started)

    return measure


if __name__ == "__main__":
    main()
