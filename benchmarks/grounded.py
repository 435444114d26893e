"""How accurate `grounded` is, and how true its reasons are against people's labels.

    python -m benchmarks.grounded DATA [--concepts FILE] [--concept-labels FILE] [--boxes FILE]

It scores the test split, so run it once. To develop, add --ablate, which cross-validates on the
training split with one part of the method left out at a time. `--boxes` is a CSV of image, xmin,
ymin, xmax and ymax, and `--boxed` names the classes to count.
"""

from __future__ import annotations

import argparse
import csv
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from ccr_ray import DataOptions, recipe
from ccr_ray.baselines.classifier import Classifier, classify
from ccr_ray.comparison.runner import Rival
from ccr_ray.core.concepts import Concepts
from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.concept_labels import with_label_file
from ccr_ray.evaluation.image_names import find_images
from ccr_ray.evaluation.validation import validate
from ccr_ray.inputs.loading import load_problem
from ccr_ray.io.storage import Location
from ccr_ray.method.assessment import assess
from ccr_ray.method.model import Model
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet

COLUMNS = ("accuracy", "true_reasons", "true_reasons_by_class", "concept_f1", "named_share")
LABELS = 20  # a concept
ABLATIONS = ("radius", "fidelity", "dispersion", "synthetic")  # Each is off at 0.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    for flag in ("--concepts", "--concept-labels", "--boxes"):
        parser.add_argument(flag)
    parser.add_argument("--boxed", nargs="*")
    parser.add_argument("--ablate", action="store_true")
    given, options = parser.parse_args(), DataOptions(regions=True)
    problem = load_problem(given.data, given.concepts, options)
    problem = with_label_file(problem, given.concept_labels, options)
    data, untaught = TrainingSet.of(problem), replace(problem.concepts, labels=None)
    print(f"| Model | {' | '.join(COLUMNS)} | No reason | Doubtful | CPU s |")
    print(f"|{'---|' * (len(COLUMNS) + 4)}")

    def row(name: str, concepts: Concepts, **changes: float) -> Model:
        started = time.process_time()
        model = fit(data, concepts, recipe("grounded", **changes))
        seconds = time.process_time() - started
        if given.ablate:
            judged = validate(model, data, replace(problem, concepts=concepts), folds=4)
            metrics, outcome = judged.metrics, judged.outcome
        else:
            assert problem.test is not None
            metrics, outcome = assess(model, problem.test, problem.references)
        assert outcome.reasons is not None
        silent = (outcome.reasons[:, 0] < 0).float().mean().item()
        values = (*(getattr(metrics, column) for column in COLUMNS), silent)
        cells = " | ".join("" if value is None else f"{100 * value:.1f}" for value in values)
        print(f"| {name} | {cells} | {model.names_doubtful} | {seconds:.1f} |", flush=True)
        return model

    model = row("Phrases", untaught)
    if given.ablate:
        for name in ABLATIONS:
            row(f"{name}=0", untaught, **{name: 0})
        return
    if labels := problem.concepts.labels:
        labels = labels.only(problem.train.positions)
        chance = np.random.default_rng(0).random(labels.known.shape) + ~labels.known
        few = labels.known & (chance.argsort(axis=0).argsort(axis=0) < LABELS)
        row(f"{LABELS} labels a concept", replace(untaught, labels=replace(labels, known=few)))
        row("All labels", problem.concepts)
    probe = Rival("linear_probe", trials=6).train(data, problem, seed=0).model
    assert isinstance(probe, Classifier)
    assert problem.test is not None
    print(f"\nA linear probe: {classify([probe], problem.test)[0][0].accuracy:.3f}")
    if given.boxes:
        print(f"Peaks inside a box: {inside(model, problem, Path(given.boxes), given.boxed):.3f}")
    for name, rule in model.rules().items():
        print(f"{name}: {'; '.join(f'{concept} ({weight:.1f})' for concept, weight in rule)}")
    print(*model.warnings, sep="\n")


def inside(model: Model, problem: Problem, file: Path, classes: list[str] | None) -> float:
    """The share of images whose strongest concept's best region has its centre in a box."""
    test = problem.test
    assert test is not None
    assert model.grid is not None
    with file.open(newline="") as stream:
        names, *edges = zip(*list(csv.reader(stream))[1:], strict=True)
    positions = find_images(names, [test], problem.images, Location.of(file.parent))
    boxes = defaultdict(list)
    for position, box in zip(positions, np.array(edges, float).T, strict=True):
        boxes[position].append(box)
    codes = model.codes(test)
    strongest = (codes * model.weights.T[model.head(codes).argmax(dim=1)]).argmax(dim=1)
    hits = []
    for maps, concept, code, position, label in zip(
        model.region_scores(test), strongest, codes, test.positions, test.y, strict=True
    ):
        image = problem.images.open(position)
        if image and (not classes or problem.classes[label] in classes):
            left, top, right, bottom = model.grid.box(int(maps[:, concept].argmax()), image.size)
            x, y = (left + right) / 2, (top + bottom) / 2
            hit = any(x0 <= x <= x1 and y0 <= y <= y1 for x0, y0, x1, y1 in boxes[position])
            hits.append(hit and bool(code[concept]))
    return float(np.mean(hits))


if __name__ == "__main__":
    main()
