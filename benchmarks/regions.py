"""Time and memory of a `grounded` trial of Places365's shape, at two sizes ten times apart.

The rows are made up, and their regions are made on demand, as a store reads them. Each size runs in
a process of its own, which does what a sweep's driver and one worker do.
"""

from __future__ import annotations

import multiprocessing
import resource
import time
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from benchmarks.shapes import PLACES365, hardware, made_up
from ccr_ray import recipe
from ccr_ray.core.regions import Grid
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet

SIZES = (180_000, 1_800_000)
DIM = 768


@dataclass(frozen=True)
class MadeUpRegions:
    """Each picture's pooled embedding, with noise from a bank for each of its regions."""

    x: NDArray[np.float16]
    grid = Grid(7, 7)

    def read(self, positions: NDArray[np.int64]) -> NDArray[np.float16]:
        noise = np.random.default_rng(0).normal(size=(97, len(self.grid), DIM)) / DIM**0.5
        regions = np.empty((len(positions), len(self.grid), DIM), np.float16)
        for at, position in enumerate(positions):
            regions[at] = (self.x[position] + noise[position % len(noise)]) / 2**0.5
        return regions


def main() -> None:
    print(f"# Regions at scale\n{hardware()}\n")
    print("| Images | Peak memory, GB | Choosing and one epoch, CPU s |\n|---|---|---|")
    for images in SIZES:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            peak, seconds = pool.apply(measure, (images,))
        print(f"| {images:,} | {peak / 1e9:.2f} | {seconds:.0f} |", flush=True)


def measure(images: int) -> tuple[int, float]:
    rows, classes, concepts = made_up(PLACES365._replace(dim=DIM), images)
    data = TrainingSet(replace(rows, regions=MadeUpRegions(rows.x)), classes)
    started = time.process_time()
    fit(data, concepts, recipe("grounded", epochs=1))
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time() - started


if __name__ == "__main__":
    main()
