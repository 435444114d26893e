"""The crops by which a model shows a concept that has no phrase."""

from __future__ import annotations

import base64
import io
from dataclasses import replace

from PIL.Image import Image

from ccr_ray.core.concepts import Crop
from ccr_ray.core.problem import Images
from ccr_ray.core.regions import Grid
from ccr_ray.method.model import Model

_MARGIN = 0.75  # regions on each side, as one region alone is hard to recognise
_PIXELS = 96


def crop_jpeg(image: Image, grid: Grid, region: int) -> str:
    """The region with its surroundings, as `Crop.jpeg` holds it."""
    left, top, right, bottom = grid.box(region, image.size, _MARGIN)
    box = (left, top, right, bottom) if left < right and top < bottom else None  # None in padding
    content = io.BytesIO()
    image.convert("RGB").resize((_PIXELS, _PIXELS), box=box).save(content, "JPEG", quality=85)
    return base64.b64encode(content.getvalue()).decode()


def with_crops(model: Model, images: Images) -> Model:
    """`model` with its crops cut from the images, as far as those can be read."""

    def filled(crop: Crop) -> Crop:
        image = None if crop.jpeg or crop.position is None else images.open(crop.position)
        if image is None:
            return crop
        return replace(crop, jpeg=crop_jpeg(image, model.grid or Grid(1, 1), crop.region))

    patterns = {
        name: replace(pattern, crops=tuple(map(filled, pattern.crops)))
        for name, pattern in model.patterns.items()
    }
    return replace(model, patterns=patterns)
