"""One interface to every image-text model. Imports neither Ray, Optuna nor MLflow."""

from __future__ import annotations

import copy
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor, nn

from ccr_ray.core.problem import EncoderId
from ccr_ray.embedding.encoders import int8
from ccr_ray.embedding.encoders.phrase_cache import TextTower, embed_phrases
from ccr_ray.embedding.encoders.preprocessing import Preprocessing
from ccr_ray.embedding.encoders.score_maps import over_picture, patch_scores

# What one forward pass takes. A CPU is fastest while the activations fit its cache.
_CPU_PIXELS, _GPU_IMAGES = 4 * 224 * 224, 256
_LARGE = 20_000_000  # weights: every ViT-B, and not lite


class ImageTower(nn.Module):
    """Pixels to unit vectors. It pickles, so a Ray worker needs no weights of its own."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.network = network
        for name, values in (("mean", preprocessing.mean), ("std", preprocessing.std)):
            self.register_buffer(name, 255 * torch.tensor(values).view(1, -1, 1, 1))
        self.precision = "float32"
        self.eval().requires_grad_(False)

    @property
    def is_large(self) -> bool:
        """Whether the network, rather than decoding or start-up, is where the time goes."""
        return sum(tensor.numel() for tensor in self.network.state_dict().values()) >= _LARGE

    @property
    def has_int8(self) -> bool:
        return int8.can_convert(self.network)

    def converted(self, precision: str, device: torch.device) -> ImageTower:
        """This float32 tower in `precision` on `device`, leaving it as it is."""
        target = torch.device("cpu") if precision == "int8" else device
        there = self.mean.device.type == target.type
        network = self.network if there else copy.deepcopy(self.network).to(target)
        if precision == "int8":
            network = int8.to_int8(network)
        elif precision == "bfloat16":
            network = copy.deepcopy(network).to(torch.bfloat16)
        tower = copy.deepcopy(self, {id(self.network): network}).to(target)
        tower.precision = precision
        return tower

    @torch.inference_mode()
    def encode(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        """images x height x width x 3, to images x dim."""
        on_cpu = max(_CPU_PIXELS // (pixels.shape[1] * pixels.shape[2]), torch.get_num_threads())
        size = _GPU_IMAGES if self.mean.is_cuda else on_cpu
        parts = [self._encode(pixels[at : at + size]) for at in range(0, len(pixels), size)]
        return torch.cat(parts).cpu().numpy()

    def normalized(self, pixels: NDArray[np.uint8]) -> Tensor:
        """The network's input: images x 3 x height x width."""
        x = torch.tensor(pixels, device=self.mean.device).permute(0, 3, 1, 2)
        return (x.float() - self.mean) / self.std

    def _encode(self, pixels: NDArray[np.uint8]) -> Tensor:
        x = self.normalized(pixels)
        if self.precision == "float16":
            with torch.autocast("cuda", torch.float16):
                vectors = self.network(x).float()
            # Some models overflow half precision on some images.
            if vectors.isfinite().all():
                return nn.functional.normalize(vectors)
        vectors = self.network(x.bfloat16() if self.precision == "bfloat16" else x)
        return nn.functional.normalize(vectors.float())


@dataclass(frozen=True)
class Encoder:
    id: EncoderId
    dim: int
    preprocessing: Preprocessing
    image_tower: ImageTower
    text_tower: TextTower

    def encode_images(self, images: Sequence[Image]) -> NDArray[np.float32]:
        """images x dim, unit rows."""
        if not images:
            return np.empty((0, self.dim), np.float32)
        return self.image_tower.encode(np.stack([self.preprocessing.pixels(i) for i in images]))

    def score_maps(self, image: Image, directions: Tensor) -> NDArray[np.float32]:
        """directions x rows x columns: the region that raised each direction's score.

        The grid covers the whole upright picture, with 32 cells along its longer side. Values are
        zero where the score was not raised, and outside the encoder's crop.
        """
        tower = self.image_tower
        with torch.inference_mode(False), torch.enable_grad():
            pixels = tower.normalized(self.preprocessing.pixels(image)[None])
            along = torch.as_tensor(directions).detach().to(pixels, copy=True)
            patches = patch_scores(tower.network, pixels, along).cpu()
        return over_picture(patches, image.size, self.preprocessing.window(*image.size)).numpy()

    def encode_texts(self, phrases: Sequence[str]) -> NDArray[np.float32]:
        """phrases x dim, unit rows. Warns of phrases whose end the encoder never sees.

        Embeddings are cached on disk, so only new phrases take time.
        """
        return embed_phrases(self.text_tower, self.id, phrases).reshape(len(phrases), self.dim)


def fingerprint(settings: Mapping[str, Any], weights: Mapping[str, Tensor]) -> str:
    """A digest of what an encoder computes, whatever file or machine it came from."""
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for name, tensor in sorted(weights.items()):
        digest.update(f"{name}{tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().float().contiguous().reshape(-1).numpy().data)
    return digest.hexdigest()[:32]
