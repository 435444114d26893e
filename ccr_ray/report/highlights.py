"""Where a concept is: its score in each region of an image, and that map painted on the image.

For a model that takes regions, the concept's score comes from this map. For a pooled model, the map
shows how each region would score if it were the whole image.
"""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw

from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import Images
from ccr_ray.core.progress import progress
from ccr_ray.core.regions import Grid, Regions
from ccr_ray.method.explanation import Contribution, Explanation
from ccr_ray.method.model import Model
from ccr_ray.method.scoring import BEST_REGIONS

if TYPE_CHECKING:
    from ccr_ray.embedding.encoders.encoder import Encoder

_OUTLINE, _SHADE, _DARKEST = (255, 176, 0), (8, 14, 40), 0.45  # as in highlights.js
_CELLS = 32  # of `MappedContribution.map`, along the image's longer side


@dataclass(frozen=True)
class MappedContribution(Contribution):
    map: list[list[float]]  # rows over the whole upright image: the score above the median region's
    regions: list[list[float]]  # each region's score, as rows of the grid

    @property
    def peak(self) -> str:
        """In words, the ninth of the image in which the map is highest."""
        if not np.any(self.map):
            return "no region"
        shape, values = np.shape(self.map), np.asarray(self.map)
        cell = np.argwhere(values == values.max()).mean(axis=0)
        row, column = (int(3 * (at + 0.5) / size) for at, size in zip(cell, shape, strict=True))
        place = ("top ", "", "bottom ")[row] + ("left", "", "right")[column]
        return place.strip() or "centre"


@dataclass(frozen=True)
class FreshRegions:
    """`Regions` for images that were embedded without them.

    An encoder that gives no regions embeds overlapping crops in their place.
    """

    encoder: Encoder
    images: Images

    @property
    def grid(self) -> Grid:
        return self.encoder.grid if self.encoder.image_tower.has_regions else Grid(4, 4)

    def read(self, positions: NDArray[np.int64]) -> NDArray[np.float16]:
        return np.stack([self._embed(position) for position in positions.tolist()])

    def _embed(self, position: int) -> NDArray[np.float16]:
        if (image := self.images.open(position)) is None:
            raise InputError(f"{self.images.name(position)} can no longer be read. Restore it.")
        if self.encoder.image_tower.has_regions:
            return np.asarray(self.encoder.encode_regions([image])[1][0])
        boxes = (self.grid.box(at, image.size, margin=0.25) for at in range(len(self.grid)))
        crops = [image.resize((224, 224), box=box) for box in boxes]
        return self.encoder.encode_images(crops).astype(np.float16)


def concept_maps(model: Model, regions: ArrayLike, concepts: Sequence[int]) -> NDArray[np.float32]:
    """Concepts x regions, from one image's regions x dim."""
    x = np.asarray(regions)
    scores = model.region_scores(x[None] if model.takes_regions else x, concepts)
    return np.asarray(scores.reshape(len(x), len(concepts)).T.cpu())


def with_maps(
    explanations: Sequence[Explanation],
    model: Model,
    regions: Regions,
    positions: NDArray[np.int64],
    images: Images,
) -> list[Explanation]:
    """The explanations of the images at `positions`, with a map for each of their concepts."""
    grid, mapped = regions.grid, []
    with progress("Mapping concepts", len(positions)) as advance:
        for why, position in zip(explanations, positions.tolist(), strict=True):
            size = image.size if (image := images.open(position)) else (1, 1)
            numbers = [model.concepts.index(part.name) for part in why.concepts]
            maps = concept_maps(model, regions.read(np.array([position]))[0], numbers)
            maps = maps.reshape(len(numbers), grid.rows, grid.columns)
            parts: list[Contribution] = [
                MappedContribution(**vars(p), map=_over_image(m, grid, size), regions=m.tolist())
                for p, m in zip(why.concepts, maps, strict=True)
            ]
            mapped.append(replace(why, concepts=parts))
            advance(1)
    return mapped


def _over_image(scores: ArrayLike, grid: Grid, size: tuple[int, int]) -> list[list[float]]:
    """A map of the whole image. A cell outside the encoder's crop is zero."""

    def regions_along(length: int, start: float, stop: float, count: int) -> NDArray[np.int64]:
        cells = max(1, round(_CELLS * length / max(size)))
        centres = (np.arange(cells) + 0.5) * length / cells
        return np.floor((centres - start) / (stop - start) * count).clip(-1, count).astype(int)

    left, top, right, bottom = grid.window(size)
    rows = regions_along(size[1], top, bottom, grid.rows)
    columns = regions_along(size[0], left, right, grid.columns)
    return list(np.pad(_above_median(scores), 1)[np.ix_(rows + 1, columns + 1)].tolist())


@dataclass(frozen=True)
class Highlight:
    """A map, ready for `highlighted` or highlights.js to paint on an image."""

    size: tuple[int, int]
    window: tuple[int, ...]  # what the regions cover. A box is left, top, right and bottom.
    columns: int
    heat: str  # a byte for each region, row by row, in base64
    outlines: list[tuple[int, ...]]  # the best regions, the highest first
    close_up: tuple[int, ...]  # the best region with its neighbours


def _above_median(scores: ArrayLike) -> NDArray[np.float64]:
    """By how much each region outscores the image's median one, or zero."""
    values = np.asarray(scores, float)
    return np.asarray((values - np.median(values)).clip(min=0))


def highlight(scores: ArrayLike, grid: Grid, size: tuple[int, int]) -> Highlight:
    """Heat is 0 up to the median score, and 255 from two thirds of the way to the highest."""
    values = np.asarray(scores, float).ravel()
    above = _above_median(values)
    heat = (255 * (1.5 * above / (above.max() or 1)).clip(max=1)).round().astype(np.uint8)
    best = np.argsort(-values, kind="stable")[:BEST_REGIONS].tolist()
    return Highlight(
        size=size,
        window=tuple(map(round, grid.window(size))),
        columns=grid.columns,
        heat=base64.b64encode(heat.tobytes()).decode(),
        outlines=[tuple(map(round, grid.box(region, size))) for region in best],
        close_up=tuple(map(round, grid.box(best[0], size, margin=1))),
    )


def highlighted(
    image: Image.Image, scores: ArrayLike, grid: Grid, darkest: float = _DARKEST
) -> Image.Image:
    """The image, dimmed where the scores are low, with its best regions outlined."""
    shown = highlight(scores, grid, image.size)
    left, top, right, bottom = shown.window
    heat = Image.frombytes("L", (grid.columns, grid.rows), base64.b64decode(shown.heat))
    light = Image.new("L", image.size)
    light.paste(heat.resize((right - left, bottom - top), Image.Resampling.BILINEAR), (left, top))
    shade = light.point(lambda level: round(darkest * (255 - level)))
    result = Image.composite(Image.new("RGB", image.size, _SHADE), image.convert("RGB"), shade)
    draw, width = ImageDraw.Draw(result), max(1, round(max(image.size) / 120))
    for box in shown.outlines:
        draw.rectangle(box, outline=_OUTLINE, width=width)
    return result


def cropped(image: Image.Image, scores: ArrayLike, grid: Grid) -> Image.Image:
    """The best region with its neighbours."""
    left, top, right, bottom = highlight(scores, grid, image.size).close_up
    return image.crop((left, top, right, bottom))


def data_uri(image: Image.Image, side: int = 320) -> str:
    """For the `src` of an `img`, no larger than `side` either way."""
    small, content = image.convert("RGB"), io.BytesIO()
    small.thumbnail((side, side))
    small.save(content, "WEBP", quality=75, method=2)
    return "data:image/webp;base64," + base64.b64encode(content.getvalue()).decode()
