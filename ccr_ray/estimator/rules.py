"""What `ConceptClassifier.rules` returns, and the crops that show each concept."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ccr_ray.core.problem import Rows
from ccr_ray.core.regions import Grid
from ccr_ray.estimator.notebook import JPEG, pattern_crops, render
from ccr_ray.estimator.pictures import PATH, Pictures
from ccr_ray.io.storage import Location
from ccr_ray.method.crops import crop_jpeg
from ccr_ray.method.model import Model
from ccr_ray.report.concept_notes import marked_rules, rule_in_words

_SHOWN_CLASSES, _SHOWN_CONCEPTS = _SHOWN = 30, 5
_CROPS = 3
_SEARCHED = 200  # images of a class, among which its crops are found

# By class and concept, the regions in which it is clearly seen. Each has its file, which is not
# decoded until it is shown, or else its crop, as `Crop.jpeg` has it.
Examples = dict[tuple[str, str], list[tuple[Location | str, int]]]


def examples_of(model: Model, rows: Rows, pictures: Pictures) -> Examples:
    """For each concept of a rule, the class's images in which it is present and scores best."""
    examples: Examples = {}
    for number, (name, rule) in enumerate(list(model.rules().items())[:_SHOWN_CLASSES]):
        own = rows.take(np.flatnonzero(rows.y == number)[:_SEARCHED])
        columns = [model.concepts.index(concept) for concept, _ in rule[:_SHOWN_CONCEPTS]]
        if not (len(own) and columns):
            continue
        codes, regions = model.codes(own)[:, columns], model.region_scores(own, columns).argmax(1)
        for at, column in enumerate(columns):
            found = examples[name, model.concepts[column]] = []
            best = codes[:, at].argsort(descending=True, stable=True)[:_CROPS]
            for row in best[codes[best, at] > 0].tolist():
                position, region = int(own.positions[row]), int(regions[row, at])
                item = pictures.items[position]
                is_file = isinstance(item, PATH)
                held = Location.of(item) if is_file else _crop(model, item, region)
                found.append((held, region))
    return examples


def _crop(model: Model, item: Any, region: int) -> str:
    picture = Pictures([item]).open(0)
    return crop_jpeg(picture, model.grid or Grid(1, 1), region) if picture else ""


class Rules:
    """Each class's concepts with their weights, the heaviest first."""

    def __init__(self, model: Model, labels: NDArray[Any], examples: Examples) -> None:
        self._model, self._labels, self._examples = model, labels, examples

    def to_frame(self) -> pd.DataFrame:
        """A row for each class and concept that it weighs."""
        rows = [
            (label, concept.name, concept.weight, concept.source, concept.unconfirmed)
            for label, rule in zip(self._labels, marked_rules(self._model).values(), strict=True)
            for concept in rule
        ]
        return pd.DataFrame(rows, columns=["class", "concept", "weight", "source", "unconfirmed"])

    def __repr__(self) -> str:
        return "\n".join(
            f"{name}: {'; '.join(rule_in_words(rule, _SHOWN_CONCEPTS))}"
            for name, rule in marked_rules(self._model).items()
        )

    def _repr_html_(self) -> str:
        rules = list(self._model.rules().items())
        return render("rules.html", self._model, rules=rules, crops_of=self._crops, most=_SHOWN)

    def _crops(self, name: str, concept: str) -> list[str] | None:
        """None if the class's images were searched, and none of them shows the concept."""
        examples = self._examples.get((name, concept))
        crops = [
            held if isinstance(held, str) else _crop(self._model, held, region)
            for held, region in examples or ()
        ]
        found = [JPEG + crop for crop in crops if crop] or pattern_crops(self._model, concept)
        return found or (None if examples == [] else [])
