"""CLIP and SigLIP models in the `transformers` format, from a repository or a folder."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import logging
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import huggingface_hub
import safetensors.torch
import torch
from PIL.Image import Resampling
from safetensors import SafetensorError
from torch import Tensor

from ccr_ray.core.errors import InputError
from ccr_ray.core.home import ccr_home
from ccr_ray.core.problem import EncoderId
from ccr_ray.core.progress import announce
from ccr_ray.embedding.encoders import hub, networks
from ccr_ray.embedding.encoders.encoder import Encoder, fingerprint
from ccr_ray.embedding.encoders.image_tower import ImageTower
from ccr_ray.embedding.encoders.preprocessing import TransformersPreprocessing
from ccr_ray.embedding.encoders.specs import TRANSFORMERS
from ccr_ray.io.storage import Location

_CONFIG = "config.json"
_PROCESSORS = ("preprocessor_config.json", "processor_config.json")
_VOCABULARIES = ("tokenizer.json", "spiece.model", "tokenizer.model", "vocab.json")
_TOKENIZER_FILES = (*_VOCABULARIES, "merges.txt", "tokenizer_config.json", "added_tokens.json")
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")  # in order of preference
_INDEX = ".index.json"  # after one of those names: the weights are in several files

# A saved config leaves out whatever equals its class's default in `transformers`.
_CLIP = {"num_attention_heads": 12, "hidden_act": "quick_gelu", "layer_norm_eps": 1e-5}
_SIGLIP = {"num_attention_heads": 12, "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}
_DEFAULTS: dict[str, dict[str, dict[str, Any]]] = {
    "clip": {
        "vision": _CLIP,
        "text": _CLIP | {"num_attention_heads": 8},
        "processor": {
            "size": 224,
            "do_center_crop": True,
            "image_mean": (0.48145466, 0.4578275, 0.40821073),
            "image_std": (0.26862954, 0.26130258, 0.27577711),
        },
    },
    "siglip": {
        "vision": _SIGLIP,
        "text": _SIGLIP,
        "processor": {"size": {"height": 224, "width": 224}, "image_mean": 0.5, "image_std": 0.5},
    },
}


def load_transformers_model(spec: str) -> Encoder:
    name = spec.removeprefix(TRANSFORMERS)
    folder = Path(name) if Path(name).is_absolute() else _snapshot(spec, name)
    try:
        return _load(spec, folder)
    except KeyError as error:
        cause = f"it lacks {error}"
    except (OSError, ValueError, RuntimeError, UnpicklingError, SafetensorError) as error:
        cause = hub.one_line(error)
    raise InputError(
        f"Cannot load the encoder {spec}: {cause}. {folder} must hold what `save_pretrained` "
        "writes for the model and for its processor. If it has moved, pass --encoder hf:FOLDER."
    )


def _load(spec: str, folder: Path) -> Encoder:
    config = _read_config(spec, folder / _CONFIG)
    family = config["model_type"]
    vision, text = (_architecture(config, tower) for tower in ("vision", "text"))
    preprocessing = _preprocessing(folder, family)
    files = _weight_files(folder)
    if not files:
        raise KeyError("model.safetensors")
    if not any((folder / name).is_file() for name in _VOCABULARIES):
        raise KeyError(_VOCABULARIES[0])
    weights = {name: tensor.float() for file in files for name, tensor in _read(file).items()}
    clip = family == "clip"
    image_network = (networks.ClipImage if clip else networks.SiglipImage)(weights, vision)
    text_network = (networks.ClipText if clip else networks.SiglipText)(weights, text)
    size = image_network.patch_size
    patches = (preprocessing.height // size) * (preprocessing.width // size)
    if patches + clip != len(image_network.positions):
        raise ValueError("its processor makes images of another size than its model takes")
    settings = {
        "architecture": {"vision": asdict(vision), "text": asdict(text)},
        "preprocessing": preprocessing.published,
    }
    return Encoder(
        EncoderId(spec, _remembered_fingerprint(settings, weights, files)),
        len(text_network.projection.weight),
        preprocessing,
        ImageTower(image_network, preprocessing),
        _Text(folder, text_network),
        lower_case=not clip,
        tokenizer_checksum=_checksum([folder / name for name in _TOKENIZER_FILES]),
    )


def _checksum(files: list[Path]) -> str:
    return f"{zlib.crc32(b''.join(file.read_bytes() for file in files if file.is_file())):08x}"


@dataclass(frozen=True)
class _Text:
    folder: Path
    network: networks.ClipText | networks.SiglipText

    @functools.cached_property
    def _tokenizer(self) -> Any:
        """Loads on first use: images and cached phrases do not need the slow import."""
        from transformers import AutoTokenizer

        # It warns of the token numbers in SigLIP's own config, which nothing reads.
        logging.getLogger("transformers.configuration_utils").setLevel(logging.ERROR)
        try:
            return AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False)
        except Exception as error:  # Each tokenizer library has its own types.
            raise InputError(
                f"Cannot load the tokenizer in {self.folder}: {hub.one_line(error)}."
            ) from None

    def too_long(self, phrase: str) -> bool:
        return len(self._tokenizer(phrase, verbose=False).input_ids) > len(self.network.positions)

    def encode(self, phrases: list[str]) -> Tensor:
        clip = isinstance(self.network, networks.ClipText)
        tokens = self._tokenizer(
            phrases,
            padding="longest" if clip else "max_length",
            truncation=True,
            max_length=len(self.network.positions),
            return_tensors="pt",
        )
        if not clip:
            return self.network.forward(tokens.input_ids, tokens.get("attention_mask"))
        ends = (tokens.input_ids == self._tokenizer.eos_token_id).int().argmax(1)
        return self.network.forward(tokens.input_ids, ends)


def _snapshot(spec: str, repo: str) -> Path:
    """The repository's folder in the cache. If it is complete, no request is made."""
    hub.check_available(spec, repo, [_CONFIG])
    config = hub.cached(repo, [_CONFIG])
    if config and _is_complete(config.parent):
        return config.parent
    with hub.fetching(spec):
        _read_config(spec, Path(huggingface_hub.hf_hub_download(repo, _CONFIG)))
        names = huggingface_hub.list_repo_files(repo)
        announce(f"Downloading {repo}.")
        kind = next((k for k in _WEIGHTS if k in names or k + _INDEX in names), _WEIGHTS[0])
        small = [n for n in names if n.endswith((".json", ".model", "merges.txt")) and "/" not in n]
        small = [n for n in small if not n.endswith(_INDEX) or n == kind + _INDEX]
        folder = Path(huggingface_hub.snapshot_download(repo, allow_patterns=small))
        # The weights come last, so that a folder which has them has everything.
        weights = [kind] if kind in names else [file.name for file in _weight_files(folder)]
        huggingface_hub.snapshot_download(repo, revision=folder.name, allow_patterns=weights)
    return folder


def _is_complete(folder: Path) -> bool:
    groups = (_PROCESSORS, _VOCABULARIES)
    small = all(any((folder / name).is_file() for name in names) for names in groups)
    files = _weight_files(folder)
    return small and bool(files) and all(file.is_file() for file in files)


def _weight_files(folder: Path) -> list[Path]:
    for name in _WEIGHTS:
        if (folder / name).is_file():
            return [folder / name]
        if (index := folder / (name + _INDEX)).is_file():
            shards = set(json.loads(index.read_bytes())["weight_map"].values())
            return [folder / shard for shard in sorted(shards)]
    return []


def _read(file: Path) -> Mapping[str, Tensor]:
    """Mapped into memory, so that a tower which is never run is never read."""
    if file.suffix == ".safetensors":
        return safetensors.torch.load_file(file)
    weights: Mapping[str, Tensor] = torch.load(file, "cpu", weights_only=True, mmap=True)
    return weights


def _read_config(spec: str, file: Path) -> dict[str, Any]:
    config: dict[str, Any] = json.loads(file.read_bytes())
    if config.get("model_type") == "siglip2":  # Its models of one fixed size have type "siglip".
        raise InputError(
            f"{spec} is a NaFlex model, which hf: cannot load. Use --encoder siglip2. Or use "
            "open_clip's copy, such as ViT-B-16-SigLIP2-naflex:webli, which squashes every image "
            "to one size and has no regions."
        )
    if config.get("model_type") not in _DEFAULTS:
        raise InputError(
            f"{spec} is a model of type {config.get('model_type')!r}, and hf: takes the types "
            "'clip' and 'siglip'. For a model in open_clip's format, use hf-hub:REPO."
        )
    return config


def _architecture(config: dict[str, Any], tower: str) -> networks.Architecture:
    given = config.get(f"{tower}_config_dict") or config.get(f"{tower}_config") or {}
    values = _DEFAULTS[config["model_type"]][tower] | given
    if values["hidden_act"] not in networks.ACTIVATIONS:
        raise ValueError(f"its activation {values['hidden_act']!r} is not supported")
    return networks.Architecture(
        layers=values.get("num_hidden_layers", 12),
        heads=values["num_attention_heads"],
        activation=values["hidden_act"],
        norm_eps=values["layer_norm_eps"],
    )


def _preprocessing(folder: Path, family: str) -> TransformersPreprocessing:
    alone, nested = (folder / name for name in _PROCESSORS)
    given = json.loads(nested.read_bytes()).get("image_processor") if nested.is_file() else None
    given = given or json.loads(alone.read_bytes())
    config = _DEFAULTS[family]["processor"] | {k: v for k, v in given.items() if v is not None}
    size, crop = config["size"], config.get("crop_size", 224)
    size = {"shortest_edge": size} if isinstance(size, int) else size
    crop = {"height": crop, "width": crop} if isinstance(crop, int) else crop
    final = crop if config.get("do_center_crop") else size
    resized = (size["shortest_edge"],) * 2 if "height" not in size else None
    width, height = resized or (size["width"], size["height"])
    fits = "height" in final and width >= final["width"] and height >= final["height"]
    if not (fits and config.get("do_resize", True)):
        raise ValueError("its processor does not bring images to one size by resizing and cropping")
    scale = 255 * (config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1)

    def channels(key: str, neutral: float) -> tuple[float, ...]:
        value = config[key] if config.get("do_normalize", True) else neutral
        values = value if isinstance(value, list | tuple) else [value] * 3
        return tuple(round(one / scale, 8) for one in values)

    return TransformersPreprocessing(
        height=final["height"],
        width=final["width"],
        mean=channels("image_mean", 0),
        std=channels("image_std", 1),
        interpolation=Resampling(config.get("resample", Resampling.BICUBIC)).name.lower(),
        resize_mode="shortest" if resized else "squash",
        resized=(width, height),
    )


def _remembered_fingerprint(
    settings: Mapping[str, Any], weights: Mapping[str, Tensor], files: list[Path]
) -> str:
    """Hashing the weights takes seconds, so it is done again only when their files change."""
    stats = [(str(file.resolve()), file.stat()) for file in files]
    state = [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]
    key = hashlib.sha256(json.dumps([settings, state]).encode()).hexdigest()[:32]
    note = ccr_home() / "fingerprints" / key
    with contextlib.suppress(OSError, ValueError):
        known, again = note.read_text().split()  # It is written twice, so that damage shows.
        if known == again:
            return known
    # Older files hold their `position_ids`, which are not weights.
    found = fingerprint(settings, {k: v for k, v in weights.items() if "position_ids" not in k})
    with contextlib.suppress(OSError, InputError):
        Location.of(note).write_text(f"{found} {found}")
    return found
