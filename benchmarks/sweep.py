"""A trial's overhead, and how soon a sweep reaches the hypervolume of 60 random trials."""

from __future__ import annotations

import itertools
import math
import statistics
import tempfile
from pathlib import Path
from typing import Any

import ccr_ray
from benchmarks.real_data import SETS, clip_folder
from benchmarks.shapes import hardware
from ccr_ray.cluster import connect
from ccr_ray.io.storage import Location
from ccr_ray.sweep.front import hypervolume, hypervolumes
from ccr_ray.sweep.info import SweepInfo
from ccr_ray.sweep.objectives import named
from ccr_ray.sweep.space import load_space
from ccr_ray.sweep.study import Study
from ccr_ray.sweep.trial_record import TrialRecord

SEEDS = range(5)
RANDOM_TRIALS = 60
# Both searches train a quarter as long as the recipe does, to keep this to minutes.
SHORTER = {"min_batches": 16}


def main() -> None:
    print(f"# Sweep\n{hardware()}\n")
    clip_folder()
    with connect(), tempfile.TemporaryDirectory() as scratch:
        overhead(Path(scratch))
        against_random(Path(scratch))


def overhead(scratch: Path) -> None:
    """One trial at a time, so all between two trials' ends, less the work, is overhead."""
    settings = {"epochs": 12, "min_batches": 1}
    records = sweep(scratch / "overhead", 30, 0, settings, concurrency=1)
    gaps = [b.ended - a.ended - b.seconds for a, b in itertools.pairwise(records)]
    print(f"Overhead a trial: mean {statistics.mean(gaps):.2f} s, most {max(gaps):.2f} s.\n")


def against_random(scratch: Path) -> None:
    print("| Seed | Random: hypervolume | Random: s | Ours: trials | Ours: s | Share of the time |")
    print("|---|---|---|---|---|---|")
    objectives, shares = named(load_space("default").objectives), []
    for seed in SEEDS:
        random = sweep(scratch / f"random{seed}", RANDOM_TRIALS, seed, SHORTER, sampler="random")
        target, allowed = hypervolume(random, objectives), elapsed(random)
        # A short sweep is the start of the long one, and usually far enough.
        for trials in (10, 1000):
            out = scratch / f"ours{seed}-{trials}"
            ours = sweep(out, trials, seed, SHORTER, time_budget=allowed / 2)
            volumes = hypervolumes(ours, objectives)
            if needed := next((n for n, v in enumerate(volumes, 1) if v >= target), None):
                break
        shares.append(elapsed(ours[:needed]) / allowed if needed else math.inf)
        reached = f"{needed} | {elapsed(ours[:needed]):.0f} | {shares[-1]:.2f}"
        missed = f"{len(ours)}, reaching {volumes[-1]:.4f} | {elapsed(ours):.0f} | not reached"
        print(
            f"| {seed} | {target:.4f} | {allowed:.0f} | {reached if needed else missed} |",
            flush=True,
        )
    print(f"\nMedian share of the time: {statistics.median(shares):.2f}")


def sweep(
    out: Path, trials: int, seed: int, settings: dict[str, int], **options: Any
) -> list[TrialRecord]:
    options.setdefault("concurrency", 2)
    ccr_ray.tune(
        clip_folder() / SETS["Flowers"],
        concepts=clip_folder() / "concepts.npz",
        out=out,
        trials=trials,
        settings=settings,
        options=ccr_ray.DataOptions(seed=seed),
        sweep=ccr_ray.SweepOptions(tracking_uri=f"sqlite:///{out.parent}/mlflow.db", **options),
    )
    return Study(Location.of(out), SweepInfo.read(Location.of(out))).records


def elapsed(records: list[TrialRecord]) -> float:
    """From the first trial's start to the last one's end."""
    return records[-1].ended - min(record.ended - record.seconds for record in records)


if __name__ == "__main__":
    main()
