"""Sweeps of one of the paper's benchmarks beside the baselines: one table, and the Pareto fronts.

    python -m benchmarks.paper STORE --concepts FILE --sweeps DIR... --plot FILE

Each sweep must be of that store and those concepts. Baselines are tuned on the same validation
images. The last column trains each chosen setting again on fewer images.
"""

from __future__ import annotations

import argparse
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from matplotlib.ticker import NullFormatter

from ccr_ray.baselines.classifier import Baseline, Classifier, at_effective_concepts, classify
from ccr_ray.baselines.ip_omp import IpOmp
from ccr_ray.baselines.label_free_cbm import LabelFreeCbm
from ccr_ray.baselines.without_concepts import LinearProbe, ZeroShot
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import Problem
from ccr_ray.inputs.loading import load_problem
from ccr_ray.io.storage import Location
from ccr_ray.method.assessment import assess
from ccr_ray.method.config import RECIPES
from ccr_ray.method.sample import sample_by_class
from ccr_ray.method.saved import load_model
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet
from ccr_ray.report import style

TRIALS = 4  # settings that each baseline tries
LENGTH, RULE_SIZE = 10, 5  # IP-OMP's concepts per image, and a short head's concepts per class
FEWER_IMAGES = 12_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("--concepts", required=True)
    parser.add_argument("--sweeps", nargs="+", type=Path, required=True, help="RECIPE[-NOTE]")
    parser.add_argument("--plot", required=True)
    given = parser.parse_args()
    problem = load_problem(given.store, given.concepts, DataOptions(regions=True))
    # Validation takes the same share of the smaller set, so it has the same proportions.
    share = FEWER_IMAGES / (len(problem.train) + len(problem.val))
    rows = sample_by_class(problem.train.y, round(share * len(problem.train)))
    data, fewer = (
        TrainingSet.of(p) for p in (problem, replace(problem, train=problem.train.take(rows)))
    )

    print(f"| Method | Accuracy | Concepts per image | Per class | Drift | On {FEWER_IMAGES:,} |")
    print("|---|---|---|---|---|---|")
    for sweep in given.sweeps:
        print_sweep(sweep, problem, fewer)
    assert problem.class_vectors is not None
    print_baseline("IP-OMP", IpOmp(data, problem.concepts, LENGTH), problem)
    print_baseline("Label-free CBM", LabelFreeCbm(data, problem.concepts), problem)
    print_baseline("Zero-shot", ZeroShot(problem.class_vectors, data.device), problem)
    probe = print_baseline("Linear probe", LinearProbe(data), problem)
    print_baseline(f"Linear probe, on {FEWER_IMAGES:,}", LinearProbe(fewer), problem)
    plot_fronts(given.sweeps, probe, Location.of(given.plot))


def summary(sweep: Path) -> dict[str, Any]:
    found: dict[str, Any] = json.loads((sweep / "summary.json").read_text())
    return found


def print_sweep(sweep: Path, problem: Problem, fewer: TrainingSet) -> None:
    assert problem.test is not None
    test, recipe = summary(sweep)["best"]["test"], RECIPES[sweep.name.partition("-")[0]]
    by_size = {name: getattr(recipe, name) for name in ("batch_size", "synthetic")}
    model = fit(fewer, problem.concepts, load_model(sweep).params.updated(by_size))
    print(
        f"| `{sweep.name}` | {100 * test['accuracy']:.1f} | {test['ael']:.1f} "
        f"| {test['effective_concepts']:.1f} | {test['text_drift']:.2f} "
        f"| {100 * assess(model, problem.test)[0].accuracy:.1f} |",
        flush=True,
    )


def print_baseline(name: str, baseline: Baseline, problem: Problem) -> float:
    """Returns its best accuracy on validation."""

    def print_row(title: str, classifier: Classifier) -> None:
        assert problem.test is not None
        ((outcome, ael),) = classify([classifier], problem.test)
        sizes = "| |" if ael is None else f"{ael:.1f} | {classifier.head.weights_per_class:.1f} | 0"
        print(f"| {title} | {100 * outcome.accuracy:.1f} | {sizes} | |", flush=True)

    candidates = baseline.candidates(TRIALS)
    fits = [baseline.fit(settings, seed=0) for settings in candidates]
    accuracies = [outcome.accuracy for outcome, _ in classify(fits, problem.val)]
    best = accuracies.index(max(accuracies))
    print_row(name, fits[best])
    if fits[best].concepts:
        short = at_effective_concepts(baseline, candidates[best], 0, RULE_SIZE)
        print_row(f"{name}, {RULE_SIZE} per class", short)
    return accuracies[best]


def plot_fronts(sweeps: list[Path], probe: float, file: Location) -> None:
    axes = {
        "ael": "Concepts per image",
        "effective_concepts": "Concepts per class",
        "text_drift": "Drift from the phrase",
    }
    figure, panels = style.figure(1, len(axes), size=(3.5, 3.4))
    for panel, (metric, label) in zip(panels, axes.items(), strict=True):
        for sweep, colour, marker in zip(sweeps, style.PALETTE, style.MARKERS, strict=False):
            front = [member["val"] for member in summary(sweep)["front"]]
            points = [[val[metric] for val in front], [100 * val["accuracy"] for val in front]]
            panel.scatter(*points, color=colour, marker=marker, label=sweep.name, alpha=0.85)
        panel.axhline(100 * probe, color="black", linestyle="--", linewidth=1, label="linear probe")
        panel.set_xlabel(label)
    for panel in panels[:2]:
        panel.set_xscale("log")
        panel.xaxis.set_major_formatter("{x:g}")
        panel.xaxis.set_minor_formatter(NullFormatter())
    panels[0].set_ylabel("Validation accuracy, %")
    panels[0].legend(fontsize=8)
    style.save(figure, file)


if __name__ == "__main__":
    main()
