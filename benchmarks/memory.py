"""Peak memory of a whole sweep with two trials at once, as the images grow to Places365's number.

    python -m benchmarks.memory [--space grounded|default] [--sizes N...]

The rows are made up. Their regions are made on demand, since a store of them would take 28 GB.
Trials are one epoch long, with small batches, which changes their time and not their memory.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

from benchmarks.footprint import peak_bytes
from benchmarks.shapes import PLACES365, hardware, made_up
from ccr_ray import SweepOptions, tune
from ccr_ray.core.problem import EncoderId, Problem
from ccr_ray.core.regions import Grid
from ccr_ray.inputs.sources import NoImages

SHAPE, VALIDATION = PLACES365._replace(dim=768), 1000


@dataclass(frozen=True)
class MadeUpRegions:
    """Each region is one of its class's embeddings, with noise."""

    bank: NDArray[np.float16]  # the first rows, whose classes take turns as all the rows' do
    noise: NDArray[np.float32]  # a few images x regions x dim
    grid = Grid(7, 7)

    def read(self, positions: NDArray[np.int64]) -> NDArray[np.float16]:
        regions = (
            self.bank[positions % len(self.bank), None] + self.noise[positions % len(self.noise)]
        )
        return np.asarray(regions / np.float32(2**0.5), np.float16)


def made_up_problem(images: int) -> Problem:
    rows, classes, concepts = made_up(SHAPE, images + VALIDATION)
    noise = np.random.default_rng(0).standard_normal((97, 49, SHAPE.dim), np.float32)
    regions = MadeUpRegions(rows.x[: 8 * SHAPE.classes].copy(), noise / SHAPE.dim**0.5)
    rows = replace(rows, regions=regions)
    train, val = rows.take(slice(images)), rows.take(slice(images, None))
    names = NoImages((("row", 0),), len(rows))
    return Problem(classes, train, val, None, concepts, EncoderId(), names, "made up", "made up")


def sweep(space: str, images: int, folder: Path) -> None:
    settings = {"epochs": 1} | ({"batch_size": 8} if space == "grounded" else {})
    options = SweepOptions(concurrency=2, tracking_uri=f"sqlite:///{folder}/mlflow.db")
    with patch("ccr_ray.workflows.tune.labelled_problem", lambda *_, **__: made_up_problem(images)):
        tune(
            folder,
            concepts=folder,
            out=folder / "sweep",
            space=space,
            trials=2,
            settings=settings,
            sweep=options,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--space", default="grounded")
    parser.add_argument("--sizes", type=int, nargs="+", default=[180_000, 1_800_000])
    parser.add_argument("--run-in", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.run_in:
        sweep(given.space, given.sizes[0], given.run_in)
        return
    print(f"# Memory\n{hardware()}\n")
    print("| Images | Pooled rows, GB | Peak of all processes, GB | Sweep, s |\n|---|---|---|---|")
    for images in given.sizes:
        with tempfile.TemporaryDirectory() as folder:
            started, flags = time.perf_counter(), ("--space", given.space, "--sizes", images)
            peak = peak_bytes(*flags, "--run-in", folder, module="benchmarks.memory")[1]
        size, seconds = images * SHAPE.dim * 2, time.perf_counter() - started
        print(f"| {images:,} | {size / 1e9:.2f} | {peak / 1e9:.2f} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
