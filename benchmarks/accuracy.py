"""Test accuracy of the model that a 40-trial sweep chooses at 10 concepts and a drift of 0.1.

Beside it: the same sweep of the `paper` space, and a linear probe.
"""

from __future__ import annotations

import tempfile
from pathlib import Path

import ccr_ray
from benchmarks.real_data import SETS, clip_folder
from ccr_ray.baselines.classifier import classify
from ccr_ray.baselines.without_concepts import LinearProbe
from ccr_ray.cluster import connect
from ccr_ray.inputs.loading import load_problem
from ccr_ray.io.storage import Location
from ccr_ray.method.training_set import TrainingSet
from ccr_ray.sweep.folder import SweepInfo
from ccr_ray.sweep.front import excess
from ccr_ray.sweep.study import Study

PROBES = 6  # strengths of the linear probe, which are judged on validation


def main() -> None:
    print("# Accuracy")
    folder = clip_folder()
    concepts = folder / "concepts.npz"
    print("| Data | Space | Test | Val | Val, random | ael | Drift | Pruned | Outside the limits |")
    print("|---|---|---|---|---|---|---|---|---|")
    with connect(), tempfile.TemporaryDirectory() as scratch:
        for name, file in SETS.items():
            for space in ("default", "paper"):
                cells = sweep(folder / file, concepts, space, Path(scratch, f"{name}-{space}"))
                print(f"| {name} | {space} | {cells} |", flush=True)
            print(f"| {name} | linear probe | {probe(folder / file, concepts)} |", flush=True)


def sweep(data: Path, concepts: Path, space: str, out: Path) -> str:
    result = ccr_ray.tune(
        data,
        concepts=concepts,
        out=out,
        space=space,
        trials=40,
        max_concepts=10,
        max_drift=0.1,
        sweep=ccr_ray.SweepOptions(tracking_uri=f"sqlite:///{out.parent}/mlflow.db"),
    )
    folder, best = Location.of(out), result.best
    header = SweepInfo.read(folder)
    points = [r.val for r in Study(folder, header).records if r.curve]
    assert best.test
    return (
        f"{best.test.accuracy:.1%} | {best.val.accuracy:.1%} "
        f"| {result.verdict.random_accuracy:.1%} | {best.test.ael:.1f} "
        f"| {best.test.text_drift:.3f} | {result.states['pruned']} "
        f"| {sum(excess(point, header.objectives, header.limits) > 0 for point in points)}"
    )


def probe(data: Path, concepts: Path) -> str:
    problem = load_problem(data, concepts, ccr_ray.DataOptions())
    baseline = LinearProbe(TrainingSet.of(problem))
    fits = [baseline.fit(settings, seed=0) for settings in baseline.candidates(PROBES)]
    val = [outcome.correct.float().mean().item() for outcome, _ in classify(fits, problem.val)]
    assert problem.test
    ((test, _),) = classify([fits[val.index(max(val))]], problem.test)
    return f"{test.correct.float().mean().item():.1%} | {max(val):.1%}"


if __name__ == "__main__":
    main()
