"""A concept's region scores, drawn on a picture: by a page's script, or here with Pillow."""

from __future__ import annotations

import base64
import io
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw

from ccr_ray.core.regions import Grid
from ccr_ray.method.scoring import BEST_REGIONS

_OUTLINE, _SHADE, _DARKEST = (255, 176, 0), (8, 14, 40), 0.45  # as in highlights.js


@dataclass(frozen=True)
class Highlight:
    """What `frame` in highlights.js draws. Lengths are in the picture's pixels."""

    size: tuple[int, int]
    window: tuple[int, ...]  # left, top, right and bottom of what the regions cover
    columns: int
    heat: str  # a byte for each region, row by row, in base64
    best: list[int]  # the regions to outline, the highest first


def above_median(scores: ArrayLike) -> NDArray[np.float64]:
    """By how much each region outscores the picture's median one, or zero."""
    values = np.asarray(scores, float)
    return np.asarray((values - np.median(values)).clip(min=0))


def highlight(
    scores: ArrayLike, grid: Grid, size: tuple[int, int], best: int = BEST_REGIONS
) -> Highlight:
    """Heat is 0 up to the median score, and 255 from two thirds of the way to the highest."""
    values = np.asarray(scores, float).ravel()
    above = above_median(values)
    heat = (255 * (1.5 * above / (above.max() or 1)).clip(max=1)).round().astype(np.uint8)
    return Highlight(
        size=size,
        window=tuple(map(round, grid.window(size))),
        columns=grid.columns,
        heat=base64.b64encode(heat.tobytes()).decode(),
        best=np.argsort(-values, kind="stable")[:best].tolist(),
    )


def highlighted(
    picture: Image.Image, scores: ArrayLike, grid: Grid, best: int = BEST_REGIONS
) -> Image.Image:
    """The picture, dimmed where the scores are low, with its best regions outlined."""
    shown = highlight(scores, grid, picture.size, best)
    left, top, right, bottom = shown.window
    heat = Image.frombytes("L", (grid.columns, grid.rows), base64.b64decode(shown.heat))
    light = Image.new("L", picture.size)
    light.paste(heat.resize((right - left, bottom - top), Image.Resampling.BILINEAR), (left, top))
    shade = light.point(lambda level: round(_DARKEST * (255 - level)))
    result = Image.composite(Image.new("RGB", picture.size, _SHADE), picture.convert("RGB"), shade)
    draw, width = ImageDraw.Draw(result), max(1, round(max(picture.size) / 120))
    for region in shown.best:
        draw.rectangle(grid.box(region, picture.size), outline=_OUTLINE, width=width)
    return result


def cropped(picture: Image.Image, scores: ArrayLike, grid: Grid) -> Image.Image:
    """The best region with its neighbours."""
    region = int(np.argmax(np.asarray(scores)))
    return picture.crop(grid.box(region, picture.size, margin=1))


def data_uri(picture: Image.Image, side: int = 320) -> str:
    """For the `src` of an `img`, no larger than `side` either way."""
    small, content = picture.convert("RGB"), io.BytesIO()
    small.thumbnail((side, side))
    small.save(content, "WEBP", quality=75, method=2)
    return "data:image/webp;base64," + base64.b64encode(content.getvalue()).decode()
