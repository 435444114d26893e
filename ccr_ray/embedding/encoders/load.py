"""From an encoder's name to the encoder."""

from __future__ import annotations

import torch

from ccr_ray.embedding.encoders.encoder import Encoder
from ccr_ray.embedding.encoders.specs import LITE, canonical
from ccr_ray.method.devices import best_device


def load_encoder(spec: str, device: str | torch.device | None = None) -> Encoder:
    """The encoder with its real weights, fetched if need be. Never a random model.

    Images are encoded on `device`, by default CUDA where there is one, and phrases on the CPU.
    """
    spec = canonical(spec)
    if spec == LITE:
        from ccr_ray.embedding.encoders.lite import load_lite

        encoder = load_lite()
    else:
        from ccr_ray.embedding.encoders.open_clip_models import load_clip

        encoder = load_clip(spec)
    encoder.image_tower.to(device or best_device())
    return encoder
