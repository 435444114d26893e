"""The training and validation images, as the page shows them. It never shows a test image."""

from __future__ import annotations

import functools
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image
from pydantic import BaseModel

from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import Problem, Rows
from ccr_ray.core.regions import Grid
from ccr_ray.inputs.edits import Example
from ccr_ray.method.model import Model
from ccr_ray.method.scoring import BEST_REGIONS
from ccr_ray.report.highlights import cropped, highlighted


@dataclass(frozen=True)
class Tile:
    """One image, and the regions in which a concept scores highest."""

    position: int
    image: str
    label: str
    concept: str
    regions: list[int]
    validation: bool


class Drawn(BaseModel, allow_inf_nan=False):
    """A box on an image, as shares of its width and height."""

    position: int
    box: tuple[float, float, float, float]


class ShownImages:
    def __init__(self, problem: Problem) -> None:
        self._images, self._train, self._val = problem.images, problem.train, problem.val
        some = problem.train.positions[:: 1 + len(problem.train) // 3].tolist()
        shapes = [image.width / image.height for image in map(self._images.open, some) if image]
        self.exist, self.shape = bool(shapes), float(np.median(shapes or 1).clip(0.75, 2))

    @functools.cached_property
    def positions(self) -> dict[str, int]:
        shown = np.r_[self._train.positions, self._val.positions].tolist()
        return {self._images.name(position): position for position in shown}

    def row(self, position: int) -> Rows:
        for rows in (self._train, self._val):
            if position in rows.positions:
                return rows.take(np.flatnonzero(rows.positions == position))
        raise InputError(f"There is no training or validation image {position}.")

    def name(self, position: int) -> str:
        return self._images.name(int(self.row(position).positions[0]))

    def open(self, position: int) -> Image.Image | None:
        is_shown = position in self._train.positions or position in self._val.positions
        return self._images.open(position) if is_shown else None

    def tile(self, model: Model, concept: str, position: int) -> Tile:
        row, best = self.row(position), []
        if model.takes_regions and concept in model.concepts:
            scores = model.region_scores(row, [model.concepts.index(concept)]).flatten()
            best = scores.argsort(descending=True)[:BEST_REGIONS].tolist()
        name, label = self._images.name(position), model.classes[row.y[0]]
        return Tile(position, name, label, concept, best, position in self._val.positions)

    def example(self, drawn: Drawn) -> Example:
        if drawn.position not in self._train.positions or not (image := self.open(drawn.position)):
            raise InputError("An example must be a training image that can be read.")
        left, top, right, bottom = map(round, np.clip(drawn.box, 0, 1) * (2 * image.size))
        if left >= right or top >= bottom:
            raise InputError("That box is empty. Draw a larger one.")
        return Example(self.name(drawn.position), (left, top, right, bottom))


def as_jpeg(image: Image.Image, side: int, grid: Grid | None, best: list[int], crop: bool) -> bytes:
    """With a longer side of `side`, and with the `best` regions outlined, or cropped to them."""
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
