"""From an encoder's name to the encoder."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ccr_ray.core.options import DEFAULT_ENCODER
from ccr_ray.embedding.encoders import hub
from ccr_ray.embedding.encoders.specs import LITE, SIGLIP, SIGLIP2, TRANSFORMERS, canonical

if TYPE_CHECKING:
    import torch

    from ccr_ray.embedding.encoders.encoder import Encoder

DEFAULT_REPO = "timm/vit_base_patch16_clip_224.openai"  # where open_clip finds DEFAULT_ENCODER


def load_encoder(spec: str, device: str | torch.device | None = None) -> Encoder:
    """The encoder with its real weights, fetched if need be. It never has random ones.

    Images are encoded on `device`, by default CUDA where there is one, and phrases on the CPU.
    """
    spec = canonical(spec)
    if spec == DEFAULT_ENCODER:  # Checked before the imports below, which take seconds.
        hub.check_available(spec, DEFAULT_REPO, hub.OPEN_CLIP_WEIGHTS)
    from ccr_ray.method.devices import best_device

    encoder: Encoder
    if spec == LITE:
        from ccr_ray.embedding.encoders.lite import load_lite

        encoder = load_lite(spec)
    elif spec.startswith(TRANSFORMERS):
        from ccr_ray.embedding.encoders.transformers_models import load_transformers_model

        encoder = load_transformers_model(spec)
    else:
        from ccr_ray.embedding.encoders.open_clip_models import load_clip

        encoder = load_clip(spec)
    tower = encoder.image_tower.to(device or best_device())
    tower.precision = "float16" if tower.mean.is_cuda else "float32"
    tower.int8_is_verified = spec in (SIGLIP, SIGLIP2, DEFAULT_ENCODER)
    return encoder.with_whole_strips(True)
