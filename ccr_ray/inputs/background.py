"""The general phrases that scores and cuts are relative to, whichever concepts are listed."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.problem import EncoderId
from ccr_ray.data.concepts import read_concepts
from ccr_ray.inputs.pairing import cpu_encoder

_STRIDE = 8  # through the built-in vocabulary, which leaves some 500 phrases of every topic


def background_for(encoder: EncoderId) -> NDArray[np.float32] | None:
    """None where the encoder is unknown."""
    if encoder.spec is None:
        return None
    from pathlib import Path

    names = read_concepts(Path(__file__).parents[1] / "concepts/vocabulary.txt").names
    return cpu_encoder(encoder.spec).encode_texts(names[::_STRIDE])
