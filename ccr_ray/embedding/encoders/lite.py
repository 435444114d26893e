"""The `lite` encoder: a ResNet-18 and a sentence encoder, joined by one linear map. Not CLIP."""

from __future__ import annotations

import functools
import itertools
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from huggingface_hub import constants as hub
from torch import Tensor, nn

from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import EncoderId
from ccr_ray.embedding.encoders.encoder import Encoder, ImageTower, fingerprint
from ccr_ray.embedding.encoders.preprocessing import Preprocessing
from ccr_ray.embedding.encoders.specs import LITE
from ccr_ray.io.storage import Location

log = logging.getLogger(__name__)

IMAGE_MODEL = "timm/resnet18.a1_in1k"
TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_RECIPE = 1  # Names the folder and enters the fingerprint: raise it when `_build` changes.
_IMAGE_FILE = "image.safetensors"
_TEXT_FILES = ("config.json", "model.safetensors", "tokenizer.json")
_MOST_TOKENS = 256  # as the sentence encoder's authors set it
_PREPROCESSING = Preprocessing(
    height=128, width=128, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)
)


def lite_folder() -> Path:
    """Beside the Hugging Face cache, so that copying HF_HOME takes every encoder along."""
    return Path(hub.HF_ASSETS_CACHE, "ccr-ray", f"lite-{_RECIPE}")


def load_lite(spec: str = LITE) -> Encoder:
    folder = lite_folder()
    if not all((folder / name).is_file() for name in (_IMAGE_FILE, *_TEXT_FILES)):
        _build(folder)
    try:
        with safetensors.safe_open(folder / _IMAGE_FILE, "pt") as file:
            identity = EncoderId(spec, file.metadata()["fingerprint"])
            weights = file.get_tensors()
    except safetensors.SafetensorError as error:
        raise InputError(
            f"The lite encoder is damaged ({error}). Delete {folder}, and run "
            "`ccr fetch-encoder lite`."
        ) from None
    tower = ImageTower(_resnet(weights), _PREPROCESSING)
    return Encoder(
        identity, len(weights["fc.weight"]), _PREPROCESSING, tower, _SentenceText(folder)
    )


def joining_map(texts: Tensor, classifier: Tensor) -> Tensor:
    """(TᵀT + I)⁻¹TᵀW: image features to the text whose likeness to each class is its logit.

    T is classes x text width and W is classes x features, both centred over the classes.
    """
    t, w = (rows.double() - rows.double().mean(0) for rows in (texts, classifier))
    ridge = t.T @ t + torch.eye(t.shape[1], dtype=t.dtype)
    solution: Tensor = torch.linalg.solve(ridge, t.T @ w)
    return solution.float().contiguous()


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
    """Loads on first use: importing transformers takes seconds that images do not need."""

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
    def _model(self) -> Any:
        from transformers import BertConfig, BertModel

        with torch.random.fork_rng(devices=[]):
            model = BertModel(BertConfig.from_json_file(self._folder / "config.json"))
        weights = safetensors.torch.load_file(self._folder / "model.safetensors")
        model.load_state_dict({name: weights[name] for name in model.state_dict()})
        return model.eval()

    def too_long(self, phrase: str) -> bool:
        return bool(self._tokenizer.encode(phrase).overflowing)

    def encode(self, phrases: list[str]) -> Tensor:
        tokens = self._tokenizer.encode_batch(phrases)
        ids = torch.tensor([phrase.ids for phrase in tokens])
        mask = torch.tensor([phrase.attention_mask for phrase in tokens])
        states: Tensor = self._model(input_ids=ids, attention_mask=mask).last_hidden_state
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


def _build(folder: Path) -> None:
    """Each file appears whole, and the image file last, so builds may race or be killed."""
    from huggingface_hub import hf_hub_download

    log.info("Building the lite encoder from %s and %s.", IMAGE_MODEL, TEXT_MODEL)
    try:
        image_file = hf_hub_download(IMAGE_MODEL, "model.safetensors")
        text_files = [Path(hf_hub_download(TEXT_MODEL, name)) for name in _TEXT_FILES]
    except Exception as error:  # The hub passes on the errors of its HTTP client.
        raise InputError(
            f"Cannot download the models of the lite encoder ({type(error).__name__}). Run "
            "`ccr fetch-encoder lite` on a machine that reaches Hugging Face, and copy "
            f"{folder} to this one."
        ) from None
    from open_clip import IMAGENET_CLASSNAMES

    for file in text_files:
        Location.of(folder / file.name).write_bytes(file.read_bytes())
    weights = safetensors.torch.load_file(image_file)
    # The map's last bits vary between machines, so the fingerprint is of what it is made from.
    settings = {"recipe": _RECIPE, "preprocessing": asdict(_PREPROCESSING)}
    sources = weights | safetensors.torch.load_file(folder / "model.safetensors")
    metadata = {"fingerprint": fingerprint(settings, sources)}
    with torch.no_grad():
        names = nn.functional.normalize(_SentenceText(folder).encode(list(IMAGENET_CLASSNAMES)))
    weights["fc.weight"] = joining_map(names, weights["fc.weight"])
    weights["fc.bias"] = torch.zeros(names.shape[1])
    Location.of(folder / _IMAGE_FILE).write_bytes(safetensors.torch.save(weights, metadata))
