"""The embeddings of pictures that show nothing, by which a model knows others like them.

An encoder puts a blank frame or noise near plain, blurred photographs, so distance from the
training set alone does not always flag one.
"""

from __future__ import annotations

import contextlib
import dataclasses
import io
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import torch
from PIL import Image

from ccr_ray.core.errors import CCRError
from ccr_ray.embedding.encoders.phrase_cache import cache_folder
from ccr_ray.method.model import Model

if TYPE_CHECKING:
    from ccr_ray.embedding.encoders.encoder import Encoder

_COLOURS = ("black", "white", "grey", "firebrick", "seagreen", "royalblue")
_NOISE_SHAPES = ((256, 256, 3), (256, 256), (64, 64, 3), (64, 64), (24, 24, 3), (24, 24))


def blank_pictures() -> list[Image.Image]:
    rng = np.random.default_rng(20)
    return [
        *(Image.new("RGB", (256, 256), colour) for colour in _COLOURS),
        *(Image.fromarray(rng.integers(0, 256, shape, np.uint8)) for shape in _NOISE_SHAPES),
    ]


def with_blanks(model: Model, fingerprint: str, encoder: Callable[[], Encoder]) -> Model:
    """`model` knowing them. They are embedded once for each encoder and precision, and cached."""
    if model.novelty_limit is None:
        return model
    precision, kind = model.encoder.precision, "regions" if model.takes_regions else "pooled"
    file = cache_folder(fingerprint) / f"{kind}-{precision or 'float32'}.blanks"
    try:
        vectors = np.load(io.BytesIO(file.read_bytes()))["vectors"]
    except Exception:  # Not cached yet, or damaged, which zipfile and NumPy report in many ways.
        loaded, pictures = encoder().in_precision(precision), blank_pictures()
        if model.takes_regions:
            vectors = loaded.encode_regions(pictures)[1]
        else:
            vectors = loaded.encode_images(pictures)
        content = io.BytesIO()
        np.savez(content, vectors=vectors)
        with contextlib.suppress(OSError, CCRError):  # The next run then embeds them again.
            file.write_bytes(content.getvalue())
    return dataclasses.replace(model, blanks=torch.from_numpy(vectors).to(model.mean))
