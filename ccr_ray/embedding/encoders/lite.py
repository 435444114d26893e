"""The `lite` encoder: a ResNet-18 and a sentence encoder, joined by one linear map. Not CLIP."""

from __future__ import annotations

import functools
import itertools
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import huggingface_hub.constants
import numpy as np
import safetensors
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from ccr_ray.core.problem import EncoderId
from ccr_ray.embedding.encoders import hub
from ccr_ray.embedding.encoders.encoder import Encoder, fingerprint
from ccr_ray.embedding.encoders.image_tower import ImageTower
from ccr_ray.embedding.encoders.networks import attend
from ccr_ray.embedding.encoders.phrase_cache import embed_phrases
from ccr_ray.embedding.encoders.preprocessing import Preprocessing
from ccr_ray.embedding.encoders.specs import LITE
from ccr_ray.io.storage import Location

log = logging.getLogger(__name__)

IMAGE_MODEL = "timm/resnet18.a1_in1k"
TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_TEXT_ID = EncoderId(TEXT_MODEL, TEXT_MODEL.rpartition("/")[2])
_RECIPE = 1  # Names the folder and enters the fingerprint: raise it when `_build` changes.
_IMAGE_FILE = "image.safetensors"
_TEXT_FILES = ("config.json", "model.safetensors", "tokenizer.json")
_MOST_TOKENS = 256  # as the sentence encoder's authors set it
_PREPROCESSING = Preprocessing(
    height=128, width=128, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)
)


def lite_folder() -> Path:
    """Beside the Hugging Face cache, so that a copy of HF_HOME includes every encoder."""
    return Path(huggingface_hub.constants.HF_ASSETS_CACHE, "ccr-ray", f"lite-{_RECIPE}")


def load_lite(spec: str = LITE) -> Encoder:
    folder = lite_folder()
    if not all(_is_whole(folder / name) for name in (_IMAGE_FILE, *_TEXT_FILES)):
        _build(folder)
    with safetensors.safe_open(folder / _IMAGE_FILE, "pt") as file:
        identity = EncoderId(spec, file.metadata()["fingerprint"])
        weights = file.get_tensors()
    tower = ImageTower(_ResNet(_resnet(weights)), _PREPROCESSING)
    dim, text = len(weights["fc.weight"]), _SentenceText(folder)
    return Encoder(identity, dim, _PREPROCESSING, tower, text, text_id=_TEXT_ID)


def read_texts(phrases: Sequence[str]) -> NDArray[np.float32]:
    """The sentence encoder's unit vectors, through the phrase cache and without the ResNet."""
    _fetch_text_model(lite_folder())
    return embed_phrases(_SentenceText(lite_folder()), _TEXT_ID, phrases, "Measuring readability")


def joining_map(texts: Tensor, classifier: Tensor) -> Tensor:
    """(TᵀT + I)⁻¹TᵀW: maps image features to a text vector whose class similarities are logits.

    T is classes x text width and W is classes x features, both centred over the classes.
    """
    t, w = (rows.double() - rows.double().mean(0) for rows in (texts, classifier))
    ridge = t.T @ t + torch.eye(t.shape[1], dtype=t.dtype)
    solution: Tensor = torch.linalg.solve(ridge, t.T @ w)
    return solution.float().contiguous()


class _ResNet(nn.Module):
    """Only a linear map follows the pooling, so each patch has an embedding of its own."""

    patch_size = 32

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        *stages, self.pool, self.projection = network.children()
        self.stages = nn.Sequential(*stages)
        self.dim = self.projection.out_features

    def forward(self, pixels: Tensor) -> Tensor:
        vectors: Tensor = self.projection(self.pool(self.stages(pixels)).flatten(1))
        return vectors

    def with_regions(self, pixels: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
        x = self.stages(pixels)
        return self.projection(self.pool(x).flatten(1)), self.projection(shares @ x.flatten(2).mT)


def _resnet(weights: dict[str, Tensor]) -> nn.Module:
    from torchvision.models import resnet18

    with torch.device("meta"):
        network = resnet18(num_classes=len(weights["fc.weight"]))
    network.load_state_dict(weights, assign=True)
    # Folding each batch norm into the convolution before it saves a pass over the activations.
    for block in list(network.eval().modules()):
        children = list(block.named_children())
        for (name, conv), (norm_name, norm) in itertools.pairwise(children):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(block, name, nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(block, norm_name, nn.Identity())
    fused: nn.Module = network.to(memory_format=torch.channels_last)
    return fused


class _SentenceText:
    """The sentence encoder, a BERT. Importing the one in `transformers` would take seconds."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @functools.cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(self._folder / "tokenizer.json"))
        tokenizer.enable_truncation(_MOST_TOKENS)
        tokenizer.enable_padding()
        return tokenizer

    @functools.cached_property
    def _weights(self) -> dict[str, Tensor]:
        return safetensors.torch.load_file(self._folder / "model.safetensors")

    def _states(self, ids: Tensor, visible: Tensor) -> Tensor:
        config = json.loads((self._folder / "config.json").read_bytes())

        def part(name: str) -> tuple[Tensor, Tensor]:
            return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]

        def norm(x: Tensor, name: str) -> Tensor:
            eps = config["layer_norm_eps"]
            return functional.layer_norm(x, x.shape[-1:], *part(f"{name}.LayerNorm"), eps)

        def added(x: Tensor, hidden: Tensor, name: str) -> Tensor:
            return norm(x + functional.linear(hidden, *part(f"{name}.dense")), name)

        words, positions, kinds = (
            self._weights[f"embeddings.{name}_embeddings.weight"]
            for name in ("word", "position", "token_type")
        )
        x = norm(words[ids] + positions[: ids.shape[1]] + kinds[0], "embeddings")
        for layer in (f"encoder.layer.{n}" for n in range(config["num_hidden_layers"])):
            query, key, value = (
                functional.linear(x, *part(f"{layer}.attention.self.{name}"))
                for name in ("query", "key", "value")
            )
            mixed = attend(query, key, value, config["num_attention_heads"], visible[:, None, None])
            x = added(x, mixed, f"{layer}.attention.output")
            hidden = functional.gelu(functional.linear(x, *part(f"{layer}.intermediate.dense")))
            x = added(x, hidden, f"{layer}.output")
        return x

    def too_long(self, phrase: str) -> bool:
        return bool(self._tokenizer.encode(phrase).overflowing)

    def encode(self, phrases: list[str]) -> Tensor:
        tokens = self._tokenizer.encode_batch(phrases)
        ids = torch.tensor([phrase.ids for phrase in tokens])
        mask = torch.tensor([phrase.attention_mask for phrase in tokens])
        states = self._states(ids, mask.bool())
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


def _download(repo: str, name: str) -> Path:
    hub.check_available(LITE, repo, [name])
    with hub.fetching(LITE):
        return hub.cached(repo, [name]) or Path(huggingface_hub.hf_hub_download(repo, name))


def _is_whole(file: Path) -> bool:
    try:
        if file.suffix == ".json":
            json.loads(file.read_bytes())
        else:
            safetensors.safe_open(file, "pt")
    except (OSError, ValueError, safetensors.SafetensorError):
        return False
    return True


def _fetch_text_model(folder: Path) -> None:
    for name in _TEXT_FILES:
        if not _is_whole(folder / name):
            Location.of(folder / name).write_bytes(_download(TEXT_MODEL, name).read_bytes())


def _build(folder: Path) -> None:
    """Files are written atomically, the image file last, so builds may overlap or be killed."""
    log.info("Building the lite encoder from %s and %s.", IMAGE_MODEL, TEXT_MODEL)
    image_file = _download(IMAGE_MODEL, "model.safetensors")
    _fetch_text_model(folder)
    from open_clip import IMAGENET_CLASSNAMES

    weights = safetensors.torch.load_file(image_file)
    # The map's last bits vary between machines, so the fingerprint covers its inputs instead.
    settings = {"recipe": _RECIPE, "preprocessing": _PREPROCESSING.published}
    sources = weights | safetensors.torch.load_file(folder / "model.safetensors")
    metadata = {"fingerprint": fingerprint(settings, sources)}
    with torch.no_grad():
        names = functional.normalize(_SentenceText(folder).encode(list(IMAGENET_CLASSNAMES)))
    weights["fc.weight"] = joining_map(names, weights["fc.weight"])
    weights["fc.bias"] = torch.zeros(names.shape[1])
    Location.of(folder / _IMAGE_FILE).write_bytes(safetensors.torch.save(weights, metadata))
