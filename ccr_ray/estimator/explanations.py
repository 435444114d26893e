"""What `ConceptClassifier.explain` returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, overload

import pandas as pd
from numpy.typing import NDArray
from PIL import ImageOps

from ccr_ray.core.problem import Rows
from ccr_ray.embedding.encoders.encoder import Encoder
from ccr_ray.estimator.notebook import render
from ccr_ray.estimator.pictures import Pictures
from ccr_ray.method.explanation import Explanation, explain_embeddings, strongest
from ccr_ray.method.model import Model
from ccr_ray.method.tensors import chunks
from ccr_ray.report.concept_notes import marked
from ccr_ray.report.highlights import FreshRegions, concept_maps, data_uri, highlighted

_SHOWN_IMAGES, _SHOWN_CONCEPTS, _PIXELS = 12, 4, 256
_OF_AN_IMAGE = ("probability", "bias", "bias_decides", "novelty", "unfamiliar")
_OF_A_CONCEPT = ("role", "source", "unconfirmed", "presence", "score", "weight", "contribution")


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
        numbers = dict.fromkeys([*_OF_A_CONCEPT[3:], "novelty"], float)
        return pd.DataFrame(rows, columns=columns).astype(numbers)

    def __repr__(self) -> str:
        lines = []
        for why in self._explanations[:_SHOWN_IMAGES]:
            terms = (marked(part, f"{part.contribution:+.2f}") for part in why.reasons)
            reasons = ", ".join(terms) or "no concept"
            lines.append(f"{why.image}: {why.likeliest} ({why.probability:.0%}), from {reasons}")
        more = [f"and {len(self) - len(lines):,} more"] * (len(self) > len(lines))
        return "\n".join(lines + more)

    def _repr_html_(self) -> str:
        shown = [self._panel(at) for at in range(min(len(self), _SHOWN_IMAGES))]
        return render("explanations.html", self._model, images=shown, more=len(self) - len(shown))

    def _panel(self, at: int) -> dict[str, Any]:
        why, position = self._explanations[at], self._rows.positions[[at]]
        shown = strongest(why.concepts, _SHOWN_CONCEPTS)
        others = [part.contribution for part in why.concepts if part.weight and part not in shown]
        panel = {"why": why, "shown": shown, "others": others, "whole": None, "maps": []}
        if not (self._pictures and (image := self._pictures.open(int(position[0])))):
            return panel
        regions = self._rows.regions or FreshRegions(self._encoder(), self._pictures)
        numbers = [self._model.concepts.index(part.name) for part in shown]
        maps = concept_maps(self._model, regions.read(position)[0], numbers)
        small = ImageOps.contain(image, (_PIXELS, _PIXELS))
        drawn = [data_uri(highlighted(small, scores, regions.grid)) for scores in maps]
        return panel | {"whole": data_uri(small), "maps": drawn}
