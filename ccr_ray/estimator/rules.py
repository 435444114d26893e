"""What `ConceptClassifier.rules` returns, and the crops that show each concept."""

from __future__ import annotations

from dataclasses import dataclass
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

_SHOWN_CLASSES, _SHOWN_CONCEPTS, _CROPS = 30, 5, 3
_SEARCHED = 200  # pictures of a class, among which its crops are found


@dataclass(frozen=True)
class Example:
    """A region in which a concept is clearly seen."""

    region: int
    # The file, which is not decoded until it is shown, or else the crop, as `Crop.jpeg` has it.
    picture: Location | str


Examples = dict[tuple[str, str], list[Example]]  # by class and concept


def examples_of(model: Model, rows: Rows, pictures: Pictures) -> Examples:
    """For each concept of a rule, the class's pictures in which it is present and scores best."""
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
                found.append(Example(region, held))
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
        unconfirmed = set(self._model.unconfirmed)
        rows = [
            (label, concept, weight, self._model.source(concept), concept in unconfirmed)
            for label, rule in zip(self._labels, self._model.rules().values(), strict=True)
            for concept, weight in rule
        ]
        return pd.DataFrame(rows, columns=["class", "concept", "weight", "source", "unconfirmed"])

    def __repr__(self) -> str:
        lines = []
        for name, rule in self._model.rules().items():
            terms = [
                f"{concept} ({weight:.2f}{', unconfirmed' * (concept in self._model.unconfirmed)})"
                for concept, weight in rule[:_SHOWN_CONCEPTS]
            ]
            more = [f"and {len(rule) - len(terms):,} more"] * (len(rule) > len(terms))
            lines.append(f"{name}: {', '.join(terms + more) or 'no concept'}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        rules = list(self._model.rules().items())
        shown = [
            {
                "name": name,
                "concepts": [self._card(name, *term) for term in rule[:_SHOWN_CONCEPTS]],
                "more": len(rule[_SHOWN_CONCEPTS:]),
            }
            for name, rule in rules[:_SHOWN_CLASSES]
        ]
        return render(
            "rules.html",
            self._model,
            rules=shown,
            more=len(rules) - len(shown),
            warnings=self._model.warnings,
        )

    def _card(self, name: str, concept: str, weight: float) -> dict[str, Any]:
        examples = self._examples.get((name, concept))
        crops = [
            held if isinstance(held := one.picture, str) else _crop(self._model, held, one.region)
            for one in examples or ()
        ]
        sources = [JPEG + crop for crop in crops if crop] or pattern_crops(self._model, concept)
        return {"name": concept, "weight": weight, "crops": sources, "unseen": examples == []}
