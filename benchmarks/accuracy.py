"""Test accuracy of the model that a 40-trial sweep chooses at 10 concepts and a drift of 0.1."""

from __future__ import annotations

import tempfile
from pathlib import Path

import ccr_ray
from benchmarks.real_data import SETS, clip_folder
from ccr_ray.cluster import connect
from ccr_ray.storage import Location
from ccr_ray.sweep.front import Point
from ccr_ray.sweep.header import Header
from ccr_ray.sweep.study import Study


def main() -> None:
    print("# Accuracy")
    folder = clip_folder()
    print("| Data | Test | Val | Val, random | ael | Drift | Pruned | Outside the limits |")
    print("|---|---|---|---|---|---|---|---|")
    with connect(), tempfile.TemporaryDirectory() as scratch:
        for name, file in SETS.items():
            out = Location.of(Path(scratch, name))
            result = ccr_ray.tune(
                folder / file,
                concepts=folder / "concepts.npz",
                out=out,
                trials=40,
                max_concepts=10,
                max_drift=0.1,
                sweep=ccr_ray.SweepOptions(tracking_uri=f"sqlite:///{scratch}/mlflow.db"),
            )
            header, best = Header.read(out), result.best
            points = [Point.of(r.val, result.objectives) for r in Study(out, header).records]
            assert best.test
            print(
                f"| {name} | {best.test.accuracy:.1%} | {best.val.accuracy:.1%} "
                f"| {result.verdict.random_accuracy:.1%} | {best.test.ael:.1f} "
                f"| {best.test.text_drift:.3f} | {result.states['pruned']} "
                f"| {sum(point.excess(header.limits) > 0 for point in points)} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
