"""One training, an epoch at a time, by whichever trainer suits the device."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

import torch
from torch import Tensor

from ccr_ray.core.concepts import Concepts
from ccr_ray.core.errors import CCRError, InputError
from ccr_ray.core.progress import progress
from ccr_ray.method.batches import Batches
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.dispersion import disperse
from ccr_ray.method.initialization import first_parameters, resolve_auto
from ccr_ray.method.metrics import Metrics
from ccr_ray.method.model import Model
from ccr_ray.method.projection import project
from ccr_ray.method.rules import Rules
from ccr_ray.method.tensors import as_tensor
from ccr_ray.method.trainers.graph import GraphTrainer
from ccr_ray.method.trainers.plain import PlainTrainer
from ccr_ray.method.trainers.state import Setup, State, Trainer
from ccr_ray.method.training_set import TrainingSet

_WARM_UP = 10  # steps over which a linear schedule first rises
_LAST_WIDTH = 0.2  # of the soft cut at the end, as a share of its first


class DivergedError(CCRError):
    """The loss or a parameter stopped being finite."""


@dataclass(frozen=True)
class Epoch:
    """One point of a training's curves."""

    loss: float
    val: Metrics


class Training:
    """The same data, config and seed give the same model on the same machine."""

    def __init__(
        self, data: TrainingSet, concepts: Concepts, config: TrainConfig, *, seed: int = 0
    ) -> None:
        if concepts.vectors.shape[1] != data.x.shape[1]:
            raise InputError(
                f"The concepts have {concepts.vectors.shape[1]} dimensions and the images have "
                f"{data.x.shape[1]}. Embed both with one encoder."
            )
        self._data, self._names, self._seed = data, concepts.names, seed
        self._texts = as_tensor(concepts.vectors).to(data.device, torch.float32).contiguous()
        self.config = config = resolve_auto(config, data, self._texts)
        self._anchors = anchors = disperse(self._texts, float(config.dispersion))
        self._constraints = concepts.constraints
        self._rules = rules = Rules(data, concepts, config) if config.rule_size else None
        if rules:
            anchors = anchors[rules.trained]
        batches = Batches(data, config, len(anchors), seed)
        parameters, coder, self._spread = first_parameters(
            config, data, anchors, batches.mean, seed
        )
        self.setup = Setup(config, anchors, coder, batches)
        if rules:
            rules.start(parameters, self._spread)
        self.state = State(
            parameters, parameters.zeros(), parameters.zeros(), rules.state if rules else None
        )
        self.trainer = _trainer(self.setup, self.state)
        self.epochs_done = 0
        self._images, self._seconds = 0, 0.0

    @property
    def finished(self) -> bool:
        return self.epochs_done >= self.config.epochs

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
        if not math.isfinite(loss + sum(sums)):
            raise DivergedError(
                f"Training diverged in epoch {self.epochs_done}. Lower `lr_head` "
                f"({self.config.lr_head:g}) or `lr_concepts` ({self.config.lr_concepts:g})."
            )
        if self._rules:
            self._rules.set_cuts(self.state.parameters)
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
            coder=self.setup.coder,
            params=self.config,
            seed=self._seed,
            encoder=self._data.encoder,
            carving=self._data.split_config,
            hints=self._constraints,
        )
        return self._rules.whole_model(model, self._anchors, self._texts) if self._rules else model

    def restore(self, tensors: dict[str, Tensor], epochs_done: int) -> None:
        """Go on from another training's `state.tensors()`, exactly as it would have."""
        self.state.load(tensors)
        self.epochs_done = epochs_done


def fit(data: TrainingSet, concepts: Concepts, config: TrainConfig, *, seed: int = 0) -> Model:
    training = Training(data, concepts, config, seed=seed)
    while not training.finished:
        training.run_epoch()
    return training.model()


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


def run_to_end(training: Training) -> Model:
    with progress("Epochs", training.config.epochs) as advance:
        while not training.finished:
            training.run_epoch()
            advance(1)
    return training.model()
