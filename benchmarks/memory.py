"""Memory and time of two concurrent trials, as the images grow to Places365's 1.8 million."""

from __future__ import annotations

import csv
import statistics
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.footprint import peak_bytes
from benchmarks.shapes import PLACES365, hardware, made_up

SIZES = (200_000, 600_000, 1_800_000)


def main() -> None:
    print(f"# Memory\n{hardware()}\n")
    print("| Images | Embeddings, GB | Peak of all processes, GB | A one-epoch trial, s |")
    print("|---|---|---|---|")
    for images in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            peak, seconds = measure(Path(scratch), images)
        size = images * PLACES365.dim * 2
        print(f"| {images:,} | {size / 1e9:.2f} | {peak / 1e9:.2f} | {seconds:.0f} |", flush=True)


def measure(folder: Path, images: int) -> tuple[int, float]:
    write_inputs(folder, images)
    peak = peak_bytes(
        *("tune", folder / "data.npz", "--concepts", folder / "concepts.npz"),
        *("--out", folder / "sweep", "--tracking-uri", f"sqlite:///{folder}/mlflow.db"),
        *("--trials", 2, "--concurrency", 2, "--set", "epochs=1", "--set", "length=10"),
    )[1]
    with open(folder / "sweep/trials.csv", newline="") as table:
        return peak, statistics.mean(float(row["seconds"]) for row in csv.DictReader(table))


def write_inputs(folder: Path, images: int) -> None:
    rows, classes, concepts = made_up(PLACES365, images)
    np.savez(folder / "data.npz", train_x=rows.x, train_y=rows.y, classes=classes)
    np.savez(folder / "concepts.npz", embeddings=concepts.vectors, names=concepts.names)


if __name__ == "__main__":
    main()
