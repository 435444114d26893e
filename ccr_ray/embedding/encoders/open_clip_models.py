"""Encoders from open_clip."""

from __future__ import annotations

import copy
import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import open_clip
import torch
from torch import Tensor, nn

from ccr_ray.core.errors import InputError, suggest
from ccr_ray.core.problem import EncoderId
from ccr_ray.embedding.encoders import hub
from ccr_ray.embedding.encoders.encoder import Encoder, fingerprint
from ccr_ray.embedding.encoders.image_tower import ImageTower
from ccr_ray.embedding.encoders.open_clip_layers import own_network
from ccr_ray.embedding.encoders.preprocessing import Preprocessing
from ccr_ray.embedding.encoders.specs import HUB, LOCAL

_CONFIG = "open_clip_config.json"
# The configs of the published models, from open_clip 4.3 (MIT). They enter fingerprints, which
# must not change when a later version spells the same architecture differently.
_PUBLISHED = Path(__file__).with_name("open_clip_4.3.json")


def load_clip(spec: str) -> Encoder:
    name, tag = _name_and_tag(spec)
    logging.getLogger("open_clip.factory").setLevel(logging.CRITICAL)  # It logs what it raises.
    try:
        # The model is initialised at random before its weights load.
        with torch.random.fork_rng(devices=[]):
            model = open_clip.create_model_from_pretrained(name, tag, return_transform=False)
        tokenizer = open_clip.get_tokenizer(name)
        architecture = _architecture(name)
    except Exception as error:  # open_clip, the hub and safetensors each have their own types.
        raise _unloadable(spec, error) from None
    if not hasattr(model, "visual") or open_clip.get_model_traits(model).requires_naflex_data:
        raise InputError(
            f"{spec} does not take images of one fixed size. Choose another encoder, such as a ViT."
        )
    text = _Text(model.eval(), tokenizer)
    preprocessing = _preprocessing(model.visual.preprocess_cfg)
    settings = {"architecture": architecture, "preprocessing": preprocessing.published}
    with torch.inference_mode():
        dim = text.encode(["a"]).shape[1]
    # The image tower moves between devices and machines, so it shares nothing with the text tower.
    plain = type(model) in (open_clip.CLIP, open_clip.CustomTextCLIP)
    network = (
        (own_network(model.visual) or model.visual) if plain else _WholeModel(copy.deepcopy(model))
    )
    identity = EncoderId(spec, fingerprint(settings, model.state_dict()))
    return Encoder(identity, dim, preprocessing, ImageTower(network, preprocessing), text)


@dataclass(frozen=True)
class _Text:
    model: Any
    tokenizer: Any

    def too_long(self, phrase: str) -> bool:
        tokens = self.tokenizer.encode(phrase, add_special_tokens=True)
        return bool(len(tokens) > self.tokenizer.context_length)

    def encode(self, phrases: list[str]) -> Tensor:
        model, tokens = self.model, self.tokenizer(phrases)
        vectors: Tensor
        if not self._is_causal:
            vectors = model.encode_text(tokens)
            return vectors
        # The embedding is read at the end token, so the padding after it need not be computed.
        ends = tokens.argmax(dim=1)
        used = slice(int(ends.max()) + 1)
        x = model.token_embedding(tokens[:, used]) + model.positional_embedding[used]
        x = model.transformer(x, attn_mask=model.attn_mask[used, used])
        vectors = model.ln_final(x[torch.arange(len(x)), ends]) @ model.text_projection
        return vectors

    @property
    def _is_causal(self) -> bool:
        """Whether it is a text tower like OpenAI's."""
        model = self.model
        return (
            type(model) is open_clip.CLIP
            and model.attn_mask is not None
            and model.text_pool_type == "argmax"
            and isinstance(model.text_projection, Tensor)
        )


class _WholeModel(nn.Module):
    """For models such as CoCa, whose `visual` alone does not give the embedding."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        vectors: Tensor = self.model.encode_image(x)
        return vectors


def _name_and_tag(spec: str) -> tuple[str, str | None]:
    if spec.startswith(HUB):
        hub.check_available(spec, spec.removeprefix(HUB), [_CONFIG])
    if spec.startswith((LOCAL, HUB)):
        return spec, None
    name, _, tag = spec.partition(":")
    config = open_clip.get_model_config(name)
    if config is None:
        known = [*open_clip.list_models(), "siglip", "siglip2", "lite"]
        raise InputError(
            f"There is no encoder {spec!r}. {suggest(name, known)} An encoder is siglip, siglip2, "
            "hf:REPO, hf:FOLDER, an open_clip MODEL:TAG, hf-hub:REPO, local-dir:PATH or lite."
        )
    if Path(tag).is_file():
        return name, tag
    trained = open_clip.get_pretrained_cfg(name, tag)
    if not trained:
        tags = open_clip.list_pretrained_tags_by_model(name)
        fault = f"has no weights tagged {tag!r}" if tag else f"needs its weights, as {name}:TAG"
        raise InputError(f"The encoder {name} {fault}. {suggest(tag, tags) if tags else ''}")
    if trained.get("quick_gelu") and not config.get("quick_gelu"):
        raise InputError(
            f"The {tag} weights were trained with QuickGELU, which {name} does not use, so its "
            f"embeddings would be wrong. Use {name}-quickgelu:{tag}."
        )
    repo, _, file = trained.get("hf_hub", "").rpartition("/")
    if repo and not file:
        hub.check_available(spec, repo, hub.OPEN_CLIP_WEIGHTS)
    return name, tag


def _architecture(name: str) -> Any:
    """The model's config, since weights do not determine the activation, heads or pooling."""
    if name.startswith(LOCAL):
        file = Path(name.removeprefix(LOCAL), _CONFIG)
    elif name.startswith(HUB):
        from huggingface_hub import hf_hub_download

        file = Path(hf_hub_download(name.removeprefix(HUB), _CONFIG))
    else:
        return json.loads(_PUBLISHED.read_bytes()).get(name) or open_clip.get_model_config(name)
    return json.loads(file.read_bytes())["model_cfg"]


def _preprocessing(config: dict[str, Any]) -> Preprocessing:
    def several(value: Any, count: int) -> tuple[Any, ...]:
        return tuple(value) if isinstance(value, list | tuple) else (value,) * count

    height, width = several(config["size"], 2)
    return Preprocessing(
        height=height,
        width=width,
        mean=tuple(map(float, several(config["mean"], 3))),
        std=tuple(map(float, several(config["std"], 3))),
        interpolation=config["interpolation"],
        resize_mode=config["resize_mode"],
        fill_color=config["fill_color"],
    )


def _unloadable(spec: str, error: Exception) -> InputError:
    if not spec.startswith(LOCAL):
        return hub.unavailable(spec, error)
    return InputError(
        f"Cannot load the encoder {spec}: {hub.one_line(error)}. The folder must hold {_CONFIG} "
        "and open_clip_model.safetensors. If it has moved, pass --encoder local-dir:PATH."
    )
