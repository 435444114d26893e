"""Explanations with a map of where each concept is.

A model that takes regions has its own maps. For a pooled one the encoder estimates them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageFilter
from torch import Tensor

from ccr_ray.core.regions import Grid
from ccr_ray.method.explanation import Contribution, Explanation
from ccr_ray.method.model import Embeddings, Model
from ccr_ray.report.highlights import above_median

if TYPE_CHECKING:
    from ccr_ray.embedding.encoders.encoder import Encoder

_CELLS = 32  # of a map, along the picture's longer side
_OUTLINE, _SHADE = (255, 176, 0, 255), (8, 14, 40, 70)


@dataclass(frozen=True)
class MappedContribution(Contribution):
    map: list[list[float]]  # rows over the whole upright picture; higher raised the score more

    @property
    def peak(self) -> str:
        """In words, the ninth of the picture in which the map is highest."""
        if not np.any(self.map):
            return "no region"
        shape, values = np.shape(self.map), np.asarray(self.map)
        cell = np.argwhere(values == values.max()).mean(axis=0)
        row, column = (int(3 * (at + 0.5) / size) for at, size in zip(cell, shape, strict=True))
        place = ("top ", "", "bottom ")[row] + ("left", "", "right")[column]
        return place.strip() or "centre"


@dataclass(frozen=True)
class RegionContribution(MappedContribution):
    regions: list[list[float]]  # each region's score, as rows of the encoder's grid


def with_regions(
    why: Explanation, model: Model, embedding: Embeddings, size: tuple[int, int]
) -> Explanation:
    """`why`, with the region scores of `embedding`, one image of this size, as its maps."""
    if not why.concepts:
        return why
    grid, numbers = model.grid, [model.concepts.index(part.name) for part in why.concepts]
    assert grid is not None
    scores = model.region_scores(embedding, numbers)[0].T.reshape(-1, grid.rows, grid.columns)
    parts: list[Contribution] = [
        RegionContribution(**vars(part), map=_over_picture(own, grid, size), regions=own)
        for part, own in zip(why.concepts, scores.tolist(), strict=True)
    ]
    return replace(why, concepts=parts)


def _over_picture(scores: ArrayLike, grid: Grid, size: tuple[int, int]) -> list[list[float]]:
    """Each cell has what its region scores above the median one, and zero where it is in none."""

    def regions_along(length: int, start: float, stop: float, count: int) -> NDArray[np.int64]:
        cells = max(1, round(_CELLS * length / max(size)))
        centres = (np.arange(cells) + 0.5) * length / cells
        return np.floor((centres - start) / (stop - start) * count).clip(-1, count).astype(int)

    left, top, right, bottom = grid.window(size)
    rows = regions_along(size[1], top, bottom, grid.rows)
    columns = regions_along(size[0], left, right, grid.columns)
    return list(np.pad(above_median(scores), 1)[np.ix_(rows + 1, columns + 1)].tolist())


def with_maps(
    why: Explanation, model: Model, encoder: Encoder, picture: Image.Image
) -> Explanation:
    """`why`, of a pooled model, with a map for each of its concepts."""
    if not why.concepts:
        return why
    along = directions(model, [model.concepts.index(part.name) for part in why.concepts])
    grids = encoder.score_maps(picture, along).tolist()
    pairs = zip(why.concepts, grids, strict=True)
    return replace(why, concepts=[MappedContribution(**vars(p), map=grid) for p, grid in pairs])


def directions(model: Model, concepts: Sequence[int]) -> Tensor:
    """Concepts x dim: the gradient of each score with respect to the unit embedding."""
    vectors = model.concept_vectors[list(concepts)]
    if model.erased_readers is not None and model.erased_patterns is not None:
        vectors = vectors - vectors @ model.erased_patterns.T @ model.erased_readers
    return vectors * model.scales[list(concepts), None]


def heat(score_map: ArrayLike) -> NDArray[np.uint8]:
    """0 up to the map's median, and 255 from its hottest fiftieth. Its region is above halfway."""
    values = np.asarray(score_map, float)
    low, high = np.quantile(values, [0.5, 0.98])
    shares = np.clip((values - low) / ((high - low) or np.ptp(values) or 1), 0, 1)
    return np.asarray((255 * shares).round(), np.uint8)


def shaded(picture: Image.Image, score_map: ArrayLike) -> Image.Image:
    """The picture with the map's region outlined, and the rest dimmed."""
    smooth = Image.fromarray(heat(score_map)).resize(picture.size, Image.Resampling.BICUBIC)
    region = smooth.point(lambda level: 255 * (level > 127))
    overlay = Image.new("RGBA", picture.size, _SHADE)
    overlay.paste(_OUTLINE, mask=region.filter(ImageFilter.MaxFilter(7)))
    overlay.paste((0, 0, 0, 0), mask=region)
    return Image.alpha_composite(picture.convert("RGBA"), overlay)
