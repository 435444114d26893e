"""Where a training starts: its `auto` parameters settled, its anchors, its code and its head."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ccr_ray.core.errors import InputError
from ccr_ray.method.codes import Coder, coder_for_length
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.devices import has_bfloat16
from ccr_ray.method.dispersion import auto_factor
from ccr_ray.method.trainers.state import Parameters
from ccr_ray.method.training_set import TrainingSet

_EVEN_AT = 200  # images a class at which `synthetic: auto` is one half


def resolve_auto(config: TrainConfig, data: TrainingSet, texts: Tensor) -> TrainConfig:
    """`config` with a value in the place of each `auto` that affects the result."""
    changes: dict[str, Any] = {}
    if config.dispersion == "auto":
        changes["dispersion"] = auto_factor(texts)
    if config.batch_size == "auto":
        # Updating every concept costs the same whatever the batch, so more data takes larger ones.
        changes["batch_size"] = min(max(2 ** round(math.log2(len(data) / 100)), 256), 4096)
    if config.precision == "auto":
        changes["precision"] = "bfloat16" if has_bfloat16(data.device) else "float32"
    if config.synthetic == "auto":
        per_class = len(data) / int((data.counts > 0).sum())
        changes["synthetic"] = round(_EVEN_AT / (_EVEN_AT + per_class), 2)
    if config.trainer == "sparse" and data.device.type != "cpu":
        raise InputError(f"The trainer `sparse` runs on a CPU, not on {data.device}. Use `auto`.")
    return config.updated(changes)


def first_parameters(
    config: TrainConfig, data: TrainingSet, anchors: Tensor, mean: Tensor, seed: int
) -> tuple[Parameters, Coder, float]:
    """The parameters before any step, the coder, and the mean spread of a concept's scores."""
    scores = (data.sample - mean) @ anchors.T
    spreads = score_spreads(scores)
    scales = 1 / spreads if config.scale_scores else torch.ones_like(spreads)
    spread = (spreads * scales).mean().item()

    if config.length is not None:
        coder = coder_for_length(config.code, config.length, scores * scales)
    else:
        assert config.threshold is not None
        coder = Coder(config.code, config.threshold)

    shape = (len(anchors), len(data.classes))
    if config.head_start == "class_means":
        length = (coder(scores * scales) != 0).sum(dim=1).float().mean().clamp_min(1)
        cosines = normalize(anchors - anchors.mean(dim=0)) @ normalize(data.class_offsets).T
        weights = cosines / (cosines.std(correction=0).clamp_min(1e-6) * length * spread)
    else:
        uniform = torch.rand(shape, generator=torch.Generator().manual_seed(seed))
        weights = ((2 * uniform - 1) / math.sqrt(len(anchors))).to(data.device)
    bias = torch.zeros(len(data.classes), device=data.device)
    return Parameters(anchors.clone(), weights.contiguous(), bias, scales.log()), coder, spread


def score_spreads(scores: Tensor) -> Tensor:
    """Each concept's standard deviation, with a floor that keeps rounding errors small."""
    spreads = scores.std(dim=0, correction=0)
    return spreads.clamp_min(max(spreads.mean().item() / 10, 1e-6))
