"""The recipes `default` and `paper`, in which every class weighs every concept."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ccr_ray.core.concepts import Concepts
from ccr_ray.core.errors import InputError
from ccr_ray.method.batches import Batches
from ccr_ray.method.codes import Coder, coder_for_length
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.devices import has_bfloat16
from ccr_ray.method.dispersion import auto_factor, disperse
from ccr_ray.method.epochs import Training
from ccr_ray.method.model import Model, erasure_fields
from ccr_ray.method.names import judged_dense
from ccr_ray.method.projection import project
from ccr_ray.method.sample import Sample
from ccr_ray.method.tensors import as_tensor
from ccr_ray.method.trainers.graph import GraphTrainer
from ccr_ray.method.trainers.plain import PlainTrainer
from ccr_ray.method.trainers.state import Parameters, Setup, State, Trainer
from ccr_ray.method.training_set import TrainingSet

_WARM_UP = 10  # steps over which a linear schedule first rises
_LAST_WIDTH = 0.2  # of the soft cut at the end, as a share of its first
_EVEN_AT = 200  # images per class at which `synthetic: auto` is one half


class DenseTraining(Training):
    def __init__(
        self, data: TrainingSet, concepts: Concepts, config: TrainConfig, *, seed: int = 0
    ) -> None:
        self._sample = Sample.of(data, False, concepts.erasure)
        self._concepts, self._seed, data = concepts, seed, self._sample.pooled
        self._texts = as_tensor(concepts.vectors).to(data.device, torch.float32).contiguous()
        self.config = config = _without_auto(config, data, self._texts)
        anchors = disperse(self._texts, float(config.dispersion))
        batches = Batches(data, config, len(anchors), seed)
        parameters, coder, self._spread = _first_parameters(
            config, data, anchors, batches.mean, seed
        )
        self.cut, self.images_per_epoch = coder.cut, batches.per_epoch * batches.size
        self.setup = Setup(config, anchors, coder, batches)
        self.state = State(parameters, parameters.zeros(), parameters.zeros())
        self.trainer = _trainer(self.setup, self.state)

    def _train_epoch(self) -> tuple[float, list[Tensor]]:
        loss = self.trainer.run(self.setup.batches.draws(self.epochs_done), self.schedule())
        *others, log_scales = self.state.parameters
        return loss.item(), [*others, log_scales.exp()]

    def schedule(self) -> Tensor:
        """The next epoch's `schedule`, as `Trainer.run` takes them."""
        per_epoch = self.setup.batches.per_epoch
        steps = torch.arange(per_epoch, dtype=torch.float64) + self.epochs_done * per_epoch
        done = steps / (per_epoch * self.config.epochs)
        factors = torch.ones_like(steps)
        if self.config.schedule == "linear":
            factors = (1 - done) * ((steps + 1) / _WARM_UP).clamp_max(1)
        widths = self.config.softness * self._spread * (1 - done * (1 - _LAST_WIDTH))
        return torch.stack([steps + 1, factors, widths], dim=1)

    def model(self) -> Model:
        data, given = self._sample.data, self._concepts
        concepts, weights, bias, log_scales = self.state.parameters
        anchors, refined = self.setup.anchors, self.setup.rates[0] > 0
        coder, zeros = self.setup.coder, torch.zeros_like(log_scales)
        model = Model(
            classes=list(data.classes),
            concepts=list(given.names),
            # Whatever a trainer's arithmetic, a model's bound rests on the plain projection.
            concept_vectors=project(concepts, anchors, self.config.radius if refined else 0),
            anchors=anchors,
            text_vectors=self._texts,
            mean=self.setup.batches.mean,
            scales=log_scales.exp(),
            weights=weights.clone(),
            bias=bias.clone(),
            offsets=zeros,
            contrasts=zeros,
            cuts=zeros + coder.threshold,
            widths=zeros + 1,
            activation=coder.activation,
            params=self.config,
            seed=self._seed,
            encoder=data.encoder,
            split_config=data.split_config,
            constraints=given.constraints,
            **erasure_fields(given.erasure, data.device),
        )
        return judged_dense(model, self._sample, given) if self.finished else model

    def checkpoint(self) -> dict[str, Tensor]:
        return self.state.tensors()

    def restore(self, tensors: dict[str, Tensor], epochs_done: int) -> None:
        self.state.load(tensors)
        self.epochs_done = epochs_done


def _trainer(setup: Setup, state: State) -> Trainer:
    name: str = setup.config.trainer
    if name == "auto":
        name = "sparse" if setup.anchors.device.type == "cpu" else "graph"
    if name == "sparse":
        # Imported here, so that a GPU machine needs no Numba.
        from ccr_ray.method.trainers.sparse.trainer import SparseTrainer

        return SparseTrainer(setup, state)
    return GraphTrainer(setup, state) if name == "graph" else PlainTrainer(setup, state)


def _without_auto(config: TrainConfig, data: TrainingSet, texts: Tensor) -> TrainConfig:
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


def _first_parameters(
    config: TrainConfig, data: TrainingSet, anchors: Tensor, mean: Tensor, seed: int
) -> tuple[Parameters, Coder, float]:
    """The parameters before any step, the coder, and the mean spread of a concept's scores."""
    scores = (data.sample - mean) @ anchors.T
    spreads = scores.std(dim=0, correction=0)
    spreads = spreads.clamp_min(max(spreads.mean().item() / 10, 1e-6))  # limits rounding errors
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
