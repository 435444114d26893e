"""A model's folder: `config.json` and `weights.safetensors`, and no pickle."""

from __future__ import annotations

import functools
import hashlib
import json
from dataclasses import dataclass
from typing import Any, get_type_hints

import safetensors.torch
import torch
from pydantic import TypeAdapter
from safetensors import SafetensorError
from torch import Tensor

from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import EncoderId
from ccr_ray.io.formats import read_versioned, to_json
from ccr_ray.io.storage import Location, Where
from ccr_ray.io.writing import finish_replacing, replacing
from ccr_ray.method.codes import Activation, Coder
from ccr_ray.method.model import Model

FORMAT_VERSION = 4
CONFIG = "config.json"
WEIGHTS = "weights.safetensors"
# The fields of `Model` that the config holds under their own names, with their types.
_IN_CONFIG = {
    name: kind
    for name, kind in get_type_hints(Model).items()
    if kind not in (Tensor, Tensor | None, EncoderId)
}


@dataclass(frozen=True)
class Packed:
    """The two files' contents, to pass between processes."""

    config: bytes
    weights: bytes

    def write(self, folder: Location) -> None:
        with replacing(folder) as new:
            (new / WEIGHTS).write_bytes(self.weights)
            (new / CONFIG).write_bytes(self.config)

    def unpack(self) -> Model:
        return _build(json.loads(self.config), self.weights)


def pack(model: Model) -> Packed:
    # Copies, because safetensors refuses tensors that share memory, as unrefined concepts do.
    tensors = {name: value.cpu().contiguous().clone() for name, value in model.tensors().items()}
    weights = safetensors.torch.save(tensors)
    config = {
        "format_version": FORMAT_VERSION,
        "encoder": model.encoder.spec,
        "encoder_fingerprint": model.encoder.fingerprint,
        "precision": model.encoder.precision,
        "whole_strips": model.encoder.whole_strips,
        "notice": model.encoder.notice,
        "dim": model.dim,
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
        **{name: getattr(model, name) for name in _IN_CONFIG},
    }
    return Packed(to_json(config).encode(), weights)


def save_model(model: Model, path: Where) -> None:
    pack(model).write(Location.of(path))


def load_model(path: Where) -> Model:
    """The model in a model's folder, or the one that a `train` or `tune` folder holds."""
    folder = model_folder(path)
    config = read_versioned(folder / CONFIG, kind="model", newest=FORMAT_VERSION)
    if not (folder / WEIGHTS).is_file():
        raise InputError(f"{folder} has no {WEIGHTS}. Copy the model's whole folder.")
    weights = (folder / WEIGHTS).read_bytes()
    if hashlib.sha256(weights).hexdigest() != config.get("weights_sha256"):
        raise InputError(
            f"{folder / WEIGHTS} is cut short, or belongs to another model than its {CONFIG}. "
            "Copy the model's whole folder again."
        )
    try:
        return _build(config, weights)
    except (KeyError, TypeError, ValueError, SafetensorError) as error:
        raise InputError(f"{folder / CONFIG} is damaged: {error!r}. Restore it.") from None


def model_folder(path: Where) -> Location:
    folder = Location.of(path)
    finish_replacing(folder)
    if folder.local and folder.name == "model":  # A sweep replaces it with its report.
        finish_replacing(folder.parent)
    if not (folder / CONFIG).is_file() and (folder / "model" / CONFIG).is_file():
        return folder / "model"
    return folder


def _build(config: dict[str, Any], weights: bytes) -> Model:
    tensors: dict[str, Any] = safetensors.torch.load(weights)
    if config["format_version"] < FORMAT_VERSION:
        config, tensors = _converted(config, tensors)
    encoder = EncoderId(
        config["encoder"],
        config["encoder_fingerprint"],
        config.get("precision"),
        config.get("whole_strips", False),
    )
    fields = {n: _reader(n).validate_python(config[n]) for n in _IN_CONFIG if n in config}
    model = Model(encoder=encoder, **fields, **tensors)
    if model.weights.shape != (len(model.concepts), len(model.classes)):
        raise ValueError("the lists of concepts and classes do not match the weights")
    return model


@functools.cache
def _reader(field: str) -> TypeAdapter[Any]:
    return TypeAdapter(_IN_CONFIG[field])


def _converted(
    config: dict[str, Any], stored: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Formats 1 to 3 in today's terms, with the same scores and predictions."""
    coder, zeros = Coder(**config["coder"]), torch.zeros_like(stored["scales"])
    activation = coder.activation
    if "cuts" in stored:  # Rules. Those of format 2 have no widths, and their code is the score.
        activation = Activation("presence" if "widths" in stored else "threshold", int(coder.cut))
        config = config | {"params": config["params"] | {"dispersion": 1.0}}  # It was r, not s.
    if "background" in stored:  # Format 3 took the mean general phrase off a phrase as it scored.
        phrases = zeros.new_tensor([name not in config["patterns"] for name in config["concepts"]])
        baselines = phrases.outer(stored["background"].float().mean(dim=0))
        stored["scales"] = stored["scales"] * (stored["concept_vectors"] - baselines).norm(dim=1)
        for name in ("concept_vectors", "anchors"):
            stored[name] = torch.nn.functional.normalize(stored[name] - baselines)
    neutral = {"offsets": 0, "contrasts": 0, "cuts": coder.threshold, "widths": 1}
    renamed = {"split_config": config["carving"], "constraints": config.get("hints", {})}
    return (
        config | renamed | {"activation": vars(activation)},
        {name: zeros + value for name, value in neutral.items()} | stored,
    )
