"""DATA's training and validation images, as the page shows them. No test image is shown."""

from __future__ import annotations

import functools
import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import Problem, Rows
from ccr_ray.core.regions import Grid
from ccr_ray.method.model import Model
from ccr_ray.method.scoring import BEST_REGIONS
from ccr_ray.report.highlights import cropped, highlighted


@dataclass(frozen=True)
class Tile:
    """One image, and where a concept scores highest in it."""

    position: int
    image: str
    label: str
    concept: str
    regions: list[int]
    kept_aside: bool  # a validation image, whose answers never teach


class ShownImages:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        splits = (problem.train, problem.val)
        # Each position's split and its row there, or -1.
        self._places = np.full((1 + max(int(rows.positions.max()) for rows in splits), 2), -1)
        for number, rows in enumerate(splits):
            self._places[rows.positions] = np.c_[np.full(len(rows), number), np.arange(len(rows))]
        some = problem.train.positions[:: 1 + len(problem.train) // 3].tolist()
        shapes = [p.width / p.height for p in map(problem.images.open, some) if p is not None]
        self.exist, self.shape = bool(shapes), float(np.median(shapes or 1))

    def rows(self, positions: Sequence[int]) -> Rows:
        parts = []
        for position in positions:
            if not 0 <= position < len(self._places) or self._places[position, 0] < 0:
                raise InputError(f"There is no training or validation image {position}.")
            split, row = self._places[position]
            rows = self._problem.val if split else self._problem.train
            parts.append(rows.take(slice(row, row + 1)))
        return Rows.joined(parts)

    def name(self, position: int) -> str:
        self.rows([position])
        return self._problem.images.name(position)

    def position_of(self, name: str) -> int | None:
        return self._positions.get(name)

    @functools.cached_property
    def _positions(self) -> dict[str, int]:
        shown = np.flatnonzero(self._places[:, 0] >= 0).tolist()
        return {self._problem.images.name(position): position for position in shown}

    def is_kept_aside(self, position: int) -> bool:
        return bool(self._places[position, 0])

    def open(self, position: int) -> Image.Image | None:
        self.rows([position])
        return self._problem.images.open(position)

    def tiles(self, model: Model, concept: str, positions: Sequence[int]) -> list[Tile]:
        if not positions:
            return []
        rows = self.rows(positions)
        best: list[list[int]] = [[] for _ in positions]
        if model.takes_regions and concept in model.concepts:
            maps = model.region_scores(rows, [model.concepts.index(concept)])[..., 0]
            best = maps.argsort(dim=1, descending=True)[:, :BEST_REGIONS].tolist()
        return [
            Tile(
                *(position, self._problem.images.name(position), model.classes[label], concept),
                regions=regions,
                kept_aside=self.is_kept_aside(position),
            )
            for position, label, regions in zip(positions, rows.y.tolist(), best, strict=True)
        ]


def drawn(image: Image.Image, side: int, grid: Grid | None, best: list[int], crop: bool) -> bytes:
    """A JPEG whose longer side is `side`: with the `best` regions outlined, or cropped to them."""
    marks = np.isin(range(len(grid)), best).astype(float) if grid else np.zeros(0)
    if grid and crop and marks.any():
        image = cropped(image, marks, grid)
    size = [max(1, round(length * side / max(image.size))) for length in image.size]
    image = image.convert("RGB").resize(size, Image.Resampling.BICUBIC, reducing_gap=2)
    if grid and not crop and marks.any():  # Not dimmed, since a question is about the whole image.
        image = highlighted(image, marks, grid, darkest=0)
    content = io.BytesIO()
    image.save(content, "JPEG", quality=88)
    return content.getvalue()
