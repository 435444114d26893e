"""How true the reasons of `grounded` are, against people's labels, and what patterns add.

    python -m benchmarks.grounded DATA [--concepts FILE] [--concept-labels FILE] [--boxes FILE]

DATA has a test split, which this scores: develop by cross-validation, and run it once. `--boxes` is
a CSV of image, xmin, ymin, xmax and ymax, and `--boxed` names the classes to count.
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
from ccr_ray.core.concepts import ConceptLabels, Concepts
from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.image_names import find_images
from ccr_ray.evaluation.labelled_problem import with_label_file
from ccr_ray.inputs.problems import problem_for
from ccr_ray.io.storage import Location
from ccr_ray.method.assessment import assess
from ccr_ray.method.model import Model
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet

COLUMNS = (
    *("accuracy", "true_reasons", "true_reasons_by_class", "within_class_auroc"),
    *("reasons_per_image", "empty_rate", "named_share"),
)
LABELS = 20  # a concept


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    for flag in ("--concepts", "--concept-labels", "--boxes"):
        parser.add_argument(flag)
    parser.add_argument("--boxed", nargs="*")
    given = parser.parse_args()
    options = DataOptions(regions=True)
    problem = problem_for(given.data, given.concepts, options)
    problem = with_label_file(problem, given.concept_labels, options)
    assert problem.test is not None
    data, untaught = TrainingSet.of(problem), replace(problem.concepts, labels=None)
    print(f"| Model | {' | '.join(COLUMNS)} | CPU s |\n|{'---|' * (len(COLUMNS) + 2)}")

    def row(
        name: str, concepts: Concepts, recipe_name: str = "grounded", **changes: float
    ) -> Model:
        assert problem.test is not None
        started = time.process_time()
        model = fit(data, concepts, recipe(recipe_name, **changes))
        seconds = time.process_time() - started
        metrics = assess(model, problem.test, problem.references)[0]
        cells = ("" if (v := getattr(metrics, c)) is None else f"{v:.3f}" for c in COLUMNS)
        print(f"| {name} | {' | '.join(cells)} | {seconds:.1f} |", flush=True)
        return model

    unrefined = row("grounded, unrefined", untaught, radius=0)
    model = row("grounded", untaught)
    if labels := problem.concepts.labels:
        row("rules", replace(untaught, background=None), "rules")
        for way, known in ways_to_label(labels, unrefined, problem).items():
            row(
                f"grounded, {LABELS} labels {way}",
                replace(untaught, labels=replace(labels, known=known)),
            )
    probe = Rival("linear_probe", trials=6).train(data, problem, seed=0).model
    assert isinstance(probe, Classifier)
    print(f"\nA linear probe: {classify([probe], problem.test)[0][0].accuracy:.3f}")
    if given.boxes:
        print(f"Peaks inside a box: {inside(model, problem, Path(given.boxes), given.boxed):.3f}")
    for name, rule in model.rules().items():
        print(f"{name}: {'; '.join(f'{concept} ({weight:.1f})' for concept, weight in rule)}")
    print(*model.warnings, sep="\n")


def ways_to_label(labels: ConceptLabels, model: Model, problem: Problem) -> dict[str, np.ndarray]:
    """Which pairs of training picture and concept get a label, for three kinds of labeller."""
    rows = problem.train.take(np.flatnonzero(np.isin(problem.train.positions, labels.positions)))
    order = rows.positions.argsort()[labels.positions.argsort().argsort()]
    columns = [model.concepts.index(name) for name in labels.concepts]
    listed = model.presence(rows).cpu().numpy()[order][:, columns] > 0.5
    chance = np.random.default_rng(0).random(labels.known.shape)

    def first(count: int, wanted: np.ndarray, priority: np.ndarray | int = 0) -> np.ndarray:
        places = (chance - priority - 2 * wanted).argsort(axis=0).argsort(axis=0)
        return (places < count) & wanted

    yes, no = labels.shown, labels.known & ~labels.shown
    return {
        "at random": first(LABELS, labels.known),
        "where it is listed": first(LABELS, labels.known, listed),
        "of which half are yes": first(LABELS // 2, yes) | first(LABELS // 2, no),
    }


def inside(model: Model, problem: Problem, file: Path, classes: list[str] | None) -> float:
    """The share of pictures whose strongest concept's best region has its centre in a box."""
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
        picture = problem.images.open(position)
        if picture and (not classes or problem.classes[label] in classes):
            left, top, right, bottom = model.grid.box(int(maps[:, concept].argmax()), picture.size)
            x, y = (left + right) / 2, (top + bottom) / 2
            hit = any(x0 <= x <= x1 and y0 <= y <= y1 for x0, y0, x1, y1 in boxes[position])
            hits.append(hit and bool(code[concept]))
    return float(np.mean(hits))


if __name__ == "__main__":
    main()
