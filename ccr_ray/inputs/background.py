"""The general phrases that scores and cuts are relative to, whichever concepts are listed."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.problem import EncoderId
from ccr_ray.embedding.encoders.vocabulary import vocabulary
from ccr_ray.inputs.pairing import cpu_encoder

if TYPE_CHECKING:
    from ccr_ray.embedding.encoders.encoder import Encoder

_STRIDE = 8  # through the built-in vocabulary, which leaves some 500 phrases of every topic


def background_for(encoder: EncoderId, loaded: Encoder | None = None) -> NDArray[np.float32] | None:
    """None where the encoder is unknown."""
    if encoder.spec is None:
        return None
    return (loaded or cpu_encoder(encoder.spec)).encode_texts(vocabulary()[::_STRIDE])
