"""Training in which every class weighs every concept, an epoch at a time, by the best trainer."""

from __future__ import annotations

import time

import torch
from torch import Tensor

from ccr_ray.core.concepts import Concepts
from ccr_ray.method.batches import Batches
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.dispersion import disperse
from ccr_ray.method.divergence import check_finite
from ccr_ray.method.initialization import first_parameters, resolve_auto
from ccr_ray.method.model import Model, erasure_fields
from ccr_ray.method.names import judged_dense
from ccr_ray.method.projection import project
from ccr_ray.method.sample import Sample
from ccr_ray.method.tensors import as_tensor
from ccr_ray.method.trainers.graph import GraphTrainer
from ccr_ray.method.trainers.plain import PlainTrainer
from ccr_ray.method.trainers.state import Setup, State, Trainer
from ccr_ray.method.training_set import TrainingSet

_WARM_UP = 10  # steps over which a linear schedule first rises
_LAST_WIDTH = 0.2  # of the soft cut at the end, as a share of its first


class DenseTraining:
    """The same data, config and seed give the same model on the same machine."""

    def __init__(
        self, data: TrainingSet, concepts: Concepts, config: TrainConfig, *, seed: int = 0
    ) -> None:
        self._sample, self._concepts = Sample.of(data, False, concepts.erasure), concepts
        data = self._sample.pooled
        self._data, self._names, self._seed = data, concepts.names, seed
        self._texts = as_tensor(concepts.vectors).to(data.device, torch.float32).contiguous()
        self.config = config = resolve_auto(config, data, self._texts)
        anchors = disperse(self._texts, float(config.dispersion))
        self._constraints, self._erasure = concepts.constraints, concepts.erasure
        batches = Batches(data, config, len(anchors), seed)
        parameters, coder, self._spread = first_parameters(
            config, data, anchors, batches.mean, seed
        )
        self.setup = Setup(config, anchors, coder, batches)
        self.state = State(parameters, parameters.zeros(), parameters.zeros())
        self.trainer = _trainer(self.setup, self.state)
        self.epochs_done = 0
        self._images, self._seconds = 0, 0.0

    @property
    def finished(self) -> bool:
        return self.epochs_done >= self.config.epochs

    @property
    def cut(self) -> float:
        return self.setup.coder.cut

    @property
    def images_per_second(self) -> float:
        """Of the epochs alone, counting each image of each batch."""
        return self._images / self._seconds

    def run_epoch(self) -> float:
        """Train for one more epoch, and return its mean loss."""
        started, batches = time.perf_counter(), self.setup.batches
        loss = self.trainer.run(batches.draws(self.epochs_done), self.schedule()).item()
        self._seconds += time.perf_counter() - started
        self._images += batches.per_epoch * batches.size
        self.epochs_done += 1
        *others, log_scales = self.state.parameters
        sums = (tensor.sum().item() for tensor in (*others, log_scales.exp()))
        check_finite(loss + sum(sums), self.epochs_done, self.config)
        return loss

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
        """A copy of the model as it stands, on the training device."""
        concepts, weights, bias, log_scales = self.state.parameters
        anchors, refined = self.setup.anchors, self.setup.rates[0] > 0
        coder, zeros = self.setup.coder, torch.zeros_like(log_scales)
        model = Model(
            classes=list(self._data.classes),
            concepts=list(self._names),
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
            encoder=self._data.encoder,
            split_config=self._data.split_config,
            constraints=self._constraints,
            **erasure_fields(self._erasure, self._data.device),
        )
        return judged_dense(model, self._sample, self._concepts) if self.finished else model

    def checkpoint(self) -> dict[str, Tensor]:
        return self.state.tensors()

    def restore(self, tensors: dict[str, Tensor], epochs_done: int) -> None:
        """Go on from another training's `checkpoint()`, exactly as it would have."""
        self.state.load(tensors)
        self.epochs_done = epochs_done


def _trainer(setup: Setup, state: State) -> Trainer:
    name: str = setup.config.trainer
    if name == "auto":
        name = "sparse" if setup.anchors.device.type == "cpu" else "graph"
    if name == "sparse":
        from ccr_ray.method.trainers.sparse.trainer import (
            SparseTrainer,  # A GPU machine needs no numba.
        )

        return SparseTrainer(setup, state)
    return GraphTrainer(setup, state) if name == "graph" else PlainTrainer(setup, state)
