"""What `ConceptClassifier.explain` returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, overload

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL.Image import Image

from ccr_ray.core.problem import Rows
from ccr_ray.embedding.encoders.encoder import Encoder
from ccr_ray.estimator.notebook import pattern_crops, render
from ccr_ray.estimator.pictures import Pictures
from ccr_ray.method.explanation import Explanation, explain_embeddings
from ccr_ray.method.model import Model
from ccr_ray.method.tensors import chunks
from ccr_ray.report.highlights import data_uri, highlighted
from ccr_ray.report.where import MappedContribution, shaded, with_maps

_SHOWN_IMAGES, _SHOWN_CONCEPTS, _PIXELS = 12, 4, 256
_OF_AN_IMAGE = ("probability", "bias", "bias_decides", "novelty", "unfamiliar")
_OF_A_CONCEPT = ("source", "presence", "score", "weight", "contribution")


@dataclass(frozen=True, repr=False, eq=False)
class Explanations(Sequence[Explanation]):
    """An `Explanation` for each row. A notebook shows the first few, and a slice any others."""

    _explanations: list[Explanation]
    _model: Model
    _labels: NDArray[Any]  # of the model's classes
    _rows: Rows
    _pictures: Pictures | None
    _encoder: Callable[[], Encoder]

    @classmethod
    def of(
        cls,
        model: Model,
        labels: NDArray[Any],
        rows: Rows,
        names: Sequence[str] | None,
        pictures: Pictures | None,
        encoder: Callable[[], Encoder],
    ) -> Explanations:
        names = names or [f"row {at}" for at in range(len(rows))]
        parts = (explain_embeddings(model, rows.take(p), names[p]) for p in chunks(len(rows)))
        return cls([why for part in parts for why in part], model, labels, rows, pictures, encoder)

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
        """A row for each image and active concept. An image with none has one row, without it."""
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
        numbers = dict.fromkeys([*_OF_A_CONCEPT[1:], "novelty"], float)
        return pd.DataFrame(rows, columns=columns).astype(numbers)

    def __repr__(self) -> str:
        lines = []
        for why in self._explanations[:_SHOWN_IMAGES]:
            terms = (f"{p.name} ({p.contribution:+.2f})" for p in _strongest(why).concepts)
            reasons = ", ".join(terms) or "no concept"
            lines.append(f"{why.image}: {why.likeliest} ({why.probability:.0%}), from {reasons}")
        more = [f"and {len(self) - len(lines):,} more"] * (len(self) > len(lines))
        return "\n".join(lines + more)

    def _repr_html_(self) -> str:
        shown = [self._panel(at) for at in range(min(len(self), _SHOWN_IMAGES))]
        return render("explanations.html", self._model, images=shown, more=len(self) - len(shown))

    def _panel(self, at: int) -> dict[str, Any]:
        whole = self._explanations[at]
        why = _strongest(whole)
        picture = self._pictures.open(int(self._rows.positions[at])) if self._pictures else None
        maps = [data_uri(drawn) for drawn in self._maps(at, why, picture)] if picture else []
        return {
            "why": why,
            "picture": picture and data_uri(_resized(picture)),
            "maps": maps,
            "crops": [pattern_crops(self._model, part.name) for part in why.concepts],
            "others": [
                p.contribution for p in whole.concepts if p.weight and p not in why.concepts
            ],
        }

    def _maps(self, at: int, why: Explanation, picture: Image) -> list[Image]:
        model, small = self._model, _resized(picture)
        if model.grid is None or not model.takes_regions:
            mapped = with_maps(why, model, self._encoder(), picture).concepts
            return [shaded(small, p.map) for p in mapped if isinstance(p, MappedContribution)]
        columns = [model.concepts.index(part.name) for part in why.concepts]
        scores = model.region_scores(self._rows.take(np.array([at])), columns)[0]
        return [highlighted(small, column.numpy(), model.grid) for column in scores.T]


def _strongest(why: Explanation) -> Explanation:
    """With only the concepts that count most towards the prediction, or against it."""
    counted = (part for part in why.concepts if part.contribution)
    kept = sorted(counted, key=lambda part: -abs(part.contribution))[:_SHOWN_CONCEPTS]
    return replace(why, concepts=[part for part in why.concepts if part in kept])


def _resized(picture: Image) -> Image:
    scale = _PIXELS / max(picture.size)
    return picture.resize([max(1, round(scale * length)) for length in picture.size])
