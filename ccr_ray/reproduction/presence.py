"""Are the listed concepts really in the image? Measured on drawn scenes, where that is known."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import Problem, Rows
from ccr_ray.inputs.loading import load_problem
from ccr_ray.io.storage import Location
from ccr_ray.io.writing import Row
from ccr_ray.method.config import recipe
from ccr_ray.method.explanation import explain_embeddings
from ccr_ray.method.model import Model
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet
from ccr_ray.method.truth import within_class_auroc
from ccr_ray.report import style
from ccr_ray.reproduction.findings import Claim, Findings
from ccr_ray.reproduction.scenes import all_phrases, write_scenes

_PRECISION = 0.9
_AUROC = 0.9
_SHOWN = (3, 6)  # rows and columns of scenes in the figure


def presence(
    folder: Location, seeds: Sequence[int], settings: Mapping[str, Any], options: DataOptions
) -> tuple[Findings, Problem]:
    """Draw the scenes in `folder`, train rules with each seed, and judge them on test scenes."""
    config = recipe("rules").updated(settings)
    scenes, phrases = write_scenes(folder / "scenes", options.seed), all_phrases()
    (folder / "scenes.txt").write_text("\n".join(phrases) + "\n")
    problem = load_problem(folder / "scenes", folder / "scenes.txt", options)
    test, data = problem.test, TrainingSet.of(problem)
    assert test is not None
    shown = (scenes[problem.images.name(position)].phrases for position in test.positions)
    truth = np.array([[phrase in own for phrase in phrases] for own in shown])
    models = [fit(data, problem.concepts, config, seed=seed).to("cpu") for seed in seeds]
    rows = [row for model in models for row in _concept_rows(model, test, truth)]
    return Findings(claims(rows), rows, _plot(problem, models[0], truth)), problem


def claims(rows: Sequence[Row]) -> list[Claim]:
    listed, right = (sum(row[key] for row in rows) for key in ("listed", "listed_and_present"))
    none: Row = {"concept": "", "auroc": None}
    worst = min(rows, key=lambda row: row["auroc"] or 0, default=none)
    lowest = "is in no scene" if worst["auroc"] is None else f"has {worst['auroc']:.3f}"
    return [
        Claim(
            "The concepts that are listed for a image are in it.",
            listed > 0 and right >= _PRECISION * listed,
            f"{right:,} of {listed:,} listed concepts, {right / max(listed, 1):.1%} (needs "
            f"{_PRECISION:.0%}), over all seeds.",
        ),
        Claim(
            "After refinement, each concept in use detects what it names.",
            (worst["auroc"] or 0) >= _AUROC,
            f"{len({row['concept'] for row in rows})} concepts are in use. The weakest, "
            f"{worst['concept']!r}, {lowest} (needs an AUROC of {_AUROC}).",
        ),
    ]


def _concept_rows(model: Model, test: Rows, truth: NDArray[np.bool_]) -> list[Row]:
    scores, listed = model.scores(test.x).numpy(), model.codes(test.x).numpy() != 0
    rows: list[Row] = []
    for concept in np.flatnonzero(model.in_use):
        auroc = within_class_auroc(scores[:, concept], truth[:, concept], np.zeros(len(truth), int))
        rows.append(
            {
                "seed": model.seed,
                "concept": model.concepts[concept],
                "present": int(truth[:, concept].sum()),
                "listed": int(listed[:, concept].sum()),
                "listed_and_present": int((listed & truth)[:, concept].sum()),
                "auroc": auroc,
            }
        )
    return rows


def _plot(problem: Problem, model: Model, truth: NDArray[np.bool_]) -> Figure:
    """Scenes at even steps through the test split, each over its listed concepts."""
    assert problem.test is not None
    whole, panels = style.figure(*_SHOWN, size=(2.0, 2.6))
    chosen = np.linspace(0, len(problem.test) - 1, len(panels), dtype=int)
    explanations = explain_embeddings(model, problem.test.x[chosen], [""] * len(chosen))
    for panel, row, why in zip(panels, chosen, explanations, strict=True):
        panel.imshow(problem.images.open(problem.test.positions[row]))
        lines = [
            part.name + " (not there)" * (not truth[row, model.concepts.index(part.name)])
            for part in why.concepts[:4]
        ]
        panel.set(xticks=[], yticks=[], title=f"Class {why.prediction}")
        panel.set_xlabel("\n".join(lines), size=9)
    return whole
