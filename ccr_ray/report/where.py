"""Where in a picture a model's concepts respond."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageFilter
from torch import Tensor

from ccr_ray.method.explanation import Contribution, Explanation
from ccr_ray.method.model import Model

if TYPE_CHECKING:
    from ccr_ray.embedding.encoders.encoder import Encoder

_OUTLINE, _SHADE = (255, 176, 0, 255), (8, 14, 40, 70)


@dataclass(frozen=True)
class MappedContribution(Contribution):
    map: list[list[float]]  # rows over the whole upright picture; higher raised the score more

    @property
    def peak(self) -> str:
        """In words, the ninth of the picture in which the map is highest."""
        if not np.any(self.map):
            return "no region"
        shape = np.shape(self.map)
        cell = np.unravel_index(np.argmax(self.map), shape)
        row, column = (int(3 * (at + 0.5) / size) for at, size in zip(cell, shape, strict=True))
        place = ("top ", "", "bottom ")[row] + ("left", "", "right")[column]
        return place.strip() or "centre"


def with_maps(
    why: Explanation, model: Model, encoder: Encoder, picture: Image.Image
) -> Explanation:
    """`why`, with a map for each of its concepts."""
    if not why.concepts:
        return why
    along = directions(model, [model.concepts.index(part.name) for part in why.concepts])
    grids = encoder.score_maps(picture, along).tolist()
    pairs = zip(why.concepts, grids, strict=True)
    return replace(why, concepts=[MappedContribution(**vars(p), map=grid) for p, grid in pairs])


def directions(model: Model, concepts: Sequence[int], *, refined: bool = True) -> Tensor:
    """Concepts x dim: the gradient of each score with respect to the unit embedding."""
    vectors = (model.concept_vectors if refined else model.text_vectors)[list(concepts)]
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
