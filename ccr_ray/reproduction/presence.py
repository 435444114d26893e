"""Are the listed concepts really in the image? Measured on drawn scenes, where that is known."""

from __future__ import annotations

import io
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import Problem, Rows
from ccr_ray.inputs.loading import load_problem
from ccr_ray.io.storage import Location
from ccr_ray.io.writing import Row
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.explanation import explain_embeddings
from ccr_ray.method.model import Model
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet
from ccr_ray.method.truth import within_class_auroc
from ccr_ray.report import style
from ccr_ray.reproduction.findings import Claim, Findings

# Shape -> its corners, and how far every other one lies from the centre.
_SHAPES = {"circle": (60, 1.0), "square": (4, 1.0), "triangle": (3, 1.0), "star": (10, 0.42)}
_COLOURS = {
    "red": (220, 30, 30),
    "blue": (30, 70, 220),
    "green": (30, 160, 50),
    "yellow": (245, 215, 20),
}
_BACKGROUNDS = ("black", "white", "striped", "checkered")
_ABSENT = (  # phrases that no scene shows
    *("a heart", "a football", "a pyramid", "a ring", "an arrow", "a flag", "a flower", "a dog"),
    *("the colour purple", "the colour pink", "a wooden background", "a grassy background"),
)
# A class fixes two of shape, colour and background, and leaves the third to chance. Its name says
# nothing, so the rules have to come from the images.
_CLASSES = {
    "A": {"shape": "circle", "colour": "red"},
    "B": {"shape": "square", "colour": "blue"},
    "C": {"shape": "triangle", "background": "striped"},
    "D": {"shape": "star", "background": "black"},
    "E": {"colour": "green", "background": "checkered"},
    "F": {"colour": "yellow", "background": "white"},
}
_IMAGES_PER_CLASS = {"train": 16, "val": 4, "test": 10}
_SIDE, _OVERSAMPLING = 224, 2
_PRECISION, _AUROC = 0.9, 0.9  # what the two claims need
_SHOWN = (3, 6)  # rows and columns of scenes in the figure


@dataclass(frozen=True)
class Scene:
    shape: str
    colour: str
    background: str

    @property
    def phrases(self) -> tuple[str, str, str]:
        return f"a {self.shape}", f"the colour {self.colour}", f"a {self.background} background"


def presence(
    folder: Location, seeds: Sequence[int], config: TrainConfig, options: DataOptions
) -> tuple[Findings, Problem]:
    """Draw the scenes in `folder`, train rules with each seed, and judge them on test scenes."""
    scenes = _write_scenes(folder / "scenes", options.seed)
    phrases = [p for scene in map(Scene, _SHAPES, _COLOURS, _BACKGROUNDS) for p in scene.phrases]
    phrases += _ABSENT
    (folder / "scenes.txt").write_text("\n".join(phrases) + "\n")
    problem = load_problem(folder / "scenes", folder / "scenes.txt", options)
    test, data = problem.test, TrainingSet.of(problem)
    assert test is not None
    shown = (scenes[problem.images.name(position)].phrases for position in test.positions)
    truth = np.array([[phrase in own for phrase in phrases] for own in shown])
    models = [fit(data, problem.concepts, config, seed=seed).to("cpu") for seed in seeds]
    rows = [row for model in models for row in _concept_rows(model, test, truth)]
    return Findings(_claims(rows), rows, _plot(problem, models[0], truth)), problem


def _claims(rows: Sequence[Row]) -> list[Claim]:
    listed, right = (sum(row[key] for row in rows) for key in ("listed", "listed_and_present"))
    none: Row = {"concept": "", "auroc": None}
    worst = min(rows, key=lambda row: row["auroc"] or 0, default=none)
    lowest = "is in no scene" if worst["auroc"] is None else f"has {worst['auroc']:.3f}"
    return [
        Claim(
            "The concepts that are listed for an image are in it.",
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


def _write_scenes(folder: Location, seed: int) -> dict[str, Scene]:
    """Write class folders under train, val and test. Returns each file's scene, by its path."""
    rng, scenes = np.random.default_rng(seed), {}
    for split, count in _IMAGES_PER_CLASS.items():
        for name, number in itertools.product(_CLASSES, range(count)):
            path, content = f"{split}/{name}/{number}.png", io.BytesIO()
            scenes[path], file = _scene_of(name, rng), folder / path
            _draw(scenes[path], rng).save(content, "PNG")
            # A file that is not rewritten keeps its place in the embedding cache.
            if not file.is_file() or file.read_bytes() != content.getvalue():
                file.write_bytes(content.getvalue())
    return scenes


def _draw(scene: Scene, rng: np.random.Generator) -> Image.Image:
    side = _SIDE * _OVERSAMPLING
    rows, columns = np.indices((side, side)) // rng.integers(side // 14, side // 7)
    light = {
        "black": np.zeros_like(rows),
        "white": np.ones_like(rows),
        "striped": columns % 2,
        "checkered": (rows + columns) % 2,
    }[scene.background]
    greys = (110, 190) if light.min() < light.max() else (0, 255)
    image = Image.fromarray(np.array(greys, np.uint8)[light]).convert("RGB")
    corners, inner = _SHAPES[scene.shape]
    radius, (x, y) = side * rng.uniform(0.26, 0.38), side * rng.uniform(0.4, 0.6, 2)
    turn = rng.uniform(-0.1, 0.1) + (math.pi / 4 if corners == 4 else -math.pi / 2)
    angles = turn + np.arange(corners) * 2 * math.pi / corners
    lengths = radius * np.where(np.arange(corners) % 2, inner, 1)
    points = zip(x + lengths * np.cos(angles), y + lengths * np.sin(angles), strict=True)
    ImageDraw.Draw(image).polygon(list(points), fill=_COLOURS[scene.colour])
    return image.reduce(_OVERSAMPLING)


def _scene_of(name: str, rng: np.random.Generator) -> Scene:
    """A scene that fits this class and no other."""
    options = {"shape": list(_SHAPES), "colour": list(_COLOURS), "background": _BACKGROUNDS}
    while True:
        drawn = {key: str(rng.choice(values)) for key, values in options.items()} | _CLASSES[name]
        if sum(fixed.items() <= drawn.items() for fixed in _CLASSES.values()) == 1:
            return Scene(**drawn)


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
