"""DATA's training and validation pictures, as the page shows them. No test picture is shown."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import Problem, Rows
from ccr_ray.core.regions import Grid
from ccr_ray.inputs.for_model import Part, joined
from ccr_ray.method.model import Model
from ccr_ray.method.scoring import BEST_REGIONS

_OUTLINE = (255, 176, 0)  # as in the report


@dataclass(frozen=True)
class Tile:
    """One picture, and where a concept scores highest in it."""

    position: int
    image: str
    label: str
    concept: str
    regions: list[int]
    kept_aside: bool  # a validation picture, whose answers never teach


class Pictures:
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
                raise InputError(f"There is no training or validation picture {position}.")
            split, row = self._places[position]
            rows = self._problem.val if split else self._problem.train
            parts.append(Part("", rows.take(slice(row, row + 1))))
        return joined(parts)

    def name(self, position: int) -> str:
        self.rows([position])
        return self._problem.images.name(position)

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


def drawn(
    picture: Image.Image, side: int, grid: Grid | None, outline: Sequence[int], crop: int | None
) -> bytes:
    """A JPEG whose longer side is `side`: with some regions outlined, or the part around one."""
    if grid and crop is not None:
        picture = picture.crop(grid.box(crop % len(grid), picture.size, margin=1))
    zoom = side / max(picture.size)
    size = (max(1, round(picture.width * zoom)), max(1, round(picture.height * zoom)))
    picture = picture.convert("RGB").resize(size, Image.Resampling.BICUBIC, reducing_gap=2)
    if grid and crop is None:
        draw = ImageDraw.Draw(picture)
        for colour, width in (("black", 7), (_OUTLINE, 5)):
            for region in outline:
                left, top, right, bottom = grid.box(region % len(grid), size)
                reach = width // 2
                box = (left - reach, top - reach, right + reach, bottom + reach)
                draw.rounded_rectangle(box, radius=5, outline=colour, width=width)
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=88)
    return content.getvalue()
