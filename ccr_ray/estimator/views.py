"""The objects that `ConceptClassifier.explain` and `rules` return, as text, frames and HTML."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, overload

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import ImageOps

from ccr_ray.core.problem import Rows
from ccr_ray.core.regions import Grid
from ccr_ray.estimator.images import PATH, GivenImages
from ccr_ray.io.storage import Location
from ccr_ray.method.crops import crop_jpeg
from ccr_ray.method.explanation import NAMES_DOUBTFUL, Explanation, strongest
from ccr_ray.method.model import Model
from ccr_ray.report import concept_notes as notes
from ccr_ray.report.highlights import concept_maps, data_uri, highlighted
from ccr_ray.report.templating import templates

_IMAGES, _CLASSES, _CONCEPTS, _CROPS = 12, 30, 5, 3  # the most that a notebook shows
_PIXELS = 256
_SEARCHED = 200  # the images of a class that are searched for crops
_OF_AN_IMAGE = ("probability", "bias", "bias_decides", "novelty", "unfamiliar")
_OF_A_CONCEPT = ("role", "source", "unconfirmed", "presence", "score", "weight", "contribution")

# (class, concept) -> the regions that show the concept best, each with its image's file. An image
# without a file is cropped at once, and its JPEG takes the file's place.
Examples = dict[tuple[str, str], list[tuple[Location | str, int]]]


@dataclass(frozen=True, repr=False, eq=False)
class Explanations(Sequence[Explanation]):
    """An `Explanation` for each row. A notebook shows the first few. Slice it to see others."""

    _explanations: list[Explanation]
    _model: Model
    _labels: NDArray[Any]  # of the model's classes
    _rows: Rows
    _images: GivenImages | None

    def __len__(self) -> int:
        return len(self._explanations)

    @overload
    def __getitem__(self, index: int) -> Explanation: ...

    @overload
    def __getitem__(self, index: slice) -> Explanations: ...

    def __getitem__(self, index: int | slice) -> Explanation | Explanations:
        if isinstance(index, slice):
            rows = self._rows.take(index)
            return replace(self, _explanations=self._explanations[index], _rows=rows)
        return self._explanations[index]

    def to_frame(self) -> pd.DataFrame:
        """A row for each image and active concept. An image with no concept still has one row."""
        label_of = dict(zip(self._model.classes, self._labels, strict=True))
        rows = [
            (
                *(position, why.image, label_of[why.likeliest], part and part.name),
                *(getattr(part, name, None) for name in _OF_A_CONCEPT),
                *(getattr(why, name) for name in _OF_AN_IMAGE),
            )
            for position, why in zip(self._rows.positions, self._explanations, strict=True)
            for part in [*why.concepts] or (None,)
        ]
        columns = ["row", "image", "prediction", "concept", *_OF_A_CONCEPT, *_OF_AN_IMAGE]
        numbers = dict.fromkeys([*_OF_A_CONCEPT[3:], "novelty"], float)
        return pd.DataFrame(rows, columns=columns).astype(numbers)

    def __repr__(self) -> str:
        lines = []
        for why in self._explanations[:_IMAGES]:
            terms = (notes.marked(part, f"{part.contribution:+.2f}") for part in why.reasons)
            reasons = ", ".join(terms) or "no concept"
            lines.append(f"{why.image}: {why.likeliest} ({why.probability:.0%}), from {reasons}")
        more = [f"and {len(self) - len(lines):,} more"] * (len(self) > len(lines))
        return "\n".join(lines + more)

    def _repr_html_(self) -> str:
        shown = list(map(self._panel, self._explanations[:_IMAGES], self._rows.positions))
        return _render("explanations.html", self._model, images=shown, more=len(self) - len(shown))

    def _panel(self, why: Explanation, position: int) -> dict[str, Any]:
        shown, regions = strongest(why.concepts, _CONCEPTS), self._rows.regions
        others = [part.contribution for part in why.concepts if part.weight and part not in shown]
        panel = {"why": why, "shown": shown, "others": others, "whole": None, "maps": []}
        if not (regions and self._images and (image := self._images.open(position))):
            return panel
        numbers = [self._model.concepts.index(part.name) for part in shown]
        maps = concept_maps(self._model, regions.read(np.array([position]))[0], numbers)
        small = ImageOps.contain(image, (_PIXELS, _PIXELS))
        drawn = [data_uri(highlighted(small, scores, regions.grid)) for scores in maps]
        return panel | {"whole": data_uri(small), "maps": drawn}


@dataclass(frozen=True, repr=False, eq=False)
class Rules:
    """Each class's concepts with their weights, the heaviest first."""

    _model: Model
    _labels: NDArray[Any]
    _examples: Examples

    def to_frame(self) -> pd.DataFrame:
        """A row for each class and each concept in its rule."""
        rules = notes.marked_rules(self._model).values()
        rows = [
            (label, concept.name, concept.weight, concept.source, concept.unconfirmed)
            for label, rule in zip(self._labels, rules, strict=True)
            for concept in rule
        ]
        return pd.DataFrame(rows, columns=["class", "concept", "weight", "source", "unconfirmed"])

    def __repr__(self) -> str:
        return "\n".join(
            f"{name}: {'; '.join(notes.rule_in_words(rule, _CONCEPTS))}"
            for name, rule in notes.marked_rules(self._model).items()
        )

    def _repr_html_(self) -> str:
        rules, most = list(self._model.rules().items()), (_CLASSES, _CONCEPTS)
        return _render("rules.html", self._model, rules=rules, crops_of=self._crops, most=most)

    def _crops(self, name: str, concept: str) -> list[str] | None:
        """JPEGs in base64. None if the class's images were searched and none shows the concept."""
        examples = self._examples.get((name, concept))
        crops = [
            held if isinstance(held, str) else _crop(self._model, held, region)
            for held, region in examples or ()
        ]
        found = [*filter(None, crops)] or notes.pattern_crops(self._model, concept)
        return found or (None if examples == [] else [])


def examples_of(model: Model, rows: Rows, images: GivenImages) -> Examples:
    """For each concept of a rule, the class's images in which it is present and scores best."""
    examples: Examples = {}
    for number, (name, rule) in enumerate(list(model.rules().items())[:_CLASSES]):
        own = rows.take(np.flatnonzero(rows.y == number)[:_SEARCHED])
        columns = [model.concepts.index(concept) for concept, _ in rule[:_CONCEPTS]]
        if not (len(own) and columns):
            continue
        codes, regions = model.codes(own)[:, columns], model.region_scores(own, columns).argmax(1)
        for at, column in enumerate(columns):
            found = examples[name, model.concepts[column]] = []
            best = codes[:, at].argsort(descending=True, stable=True)[:_CROPS]
            for row in best[codes[best, at] > 0].tolist():
                item, region = images.items[own.positions[row]], int(regions[row, at])
                held = Location.of(item) if isinstance(item, PATH) else _crop(model, item, region)
                found.append((held, region))
    return examples


def _crop(model: Model, item: Any, region: int) -> str:
    image = GivenImages([item]).open(0)
    return crop_jpeg(image, model.grid or Grid(1, 1), region) if image else ""


def _render(template: str, model: Model, **values: Any) -> str:
    """HTML with no script, which loads no other file."""
    page = templates(Path(__file__).with_name("templates")).get_template(template)
    return page.render(
        model=model,
        doubt=model.names_doubtful and NAMES_DOUBTFUL,
        likely=notes.likely,
        remarks=functools.partial(notes.remarks, model),
        pattern_crops=functools.partial(notes.pattern_crops, model),
        **values,
    )
