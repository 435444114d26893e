"""Embeddings of blank and noise images, so that a model can flag such inputs as unfamiliar.

An encoder puts blank frames and noise near plain, blurred photographs, so their distance from the
training set is not always enough to flag them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from PIL import Image

from ccr_ray.embedding.by_content import embed_by_content
from ccr_ray.method.model import Model

if TYPE_CHECKING:
    from ccr_ray.embedding.encoders.encoder import Encoder

_COLOURS = ("black", "white", "grey", "firebrick", "seagreen", "royalblue")
_NOISE_SHAPES = ((256, 256, 3), (256, 256), (64, 64, 3), (64, 64), (24, 24, 3), (24, 24))


class Blanks(list[Image.Image]):
    def __init__(self) -> None:
        rng = np.random.default_rng(20)
        self += (Image.new("RGB", (256, 256), colour) for colour in _COLOURS)
        self += (Image.fromarray(rng.integers(0, 256, shape, np.uint8)) for shape in _NOISE_SHAPES)

    def content(self, position: int) -> Image.Image:
        return self[position]

    def decoded(self, position: int, content: object) -> Image.Image:
        return self[position]


def with_blanks(model: Model, fingerprint: str, encoder: Callable[[], Encoder]) -> Model:
    """`model` with the blanks' embeddings. `encoder` is called only if they are not cached."""
    if model.novelty_limit is None:
        return model
    blanks, identity = Blanks(), replace(model.encoder, fingerprint=fingerprint)
    pooled, regions = np.empty((len(blanks), model.dim), np.float16), None
    if model.takes_regions and model.grid:
        regions = np.empty((len(blanks), len(model.grid), model.dim), np.float16)
    load = functools.cache(lambda: encoder().in_precision(identity.precision))
    embed_by_content(blanks, identity, load, pooled, regions)
    vectors = torch.from_numpy(pooled if regions is None else regions)
    return replace(model, blanks=vectors.to(model.mean))
