"""The core: from embedded rows, candidate concepts and a config to a model, all in memory.

Choosing concepts is part of training, so each fold and each control chooses its own.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ccr_ray.core.concepts import Concepts
from ccr_ray.core.errors import InputError
from ccr_ray.core.progress import progress
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.dense_training import DenseTraining
from ccr_ray.method.epochs import Training
from ccr_ray.method.metrics import Metrics
from ccr_ray.method.model import Model
from ccr_ray.method.rules.candidates import shortlist
from ccr_ray.method.rules.training import RuleTraining
from ccr_ray.method.sample import Sample
from ccr_ray.method.training_set import TrainingSet


@dataclass(frozen=True)
class Epoch:
    """One point of a training's curves."""

    loss: float
    val: Metrics


def fit(
    data: TrainingSet,
    concepts: Concepts,
    config: TrainConfig,
    *,
    seed: int = 0,
    on_epoch: Callable[[int, int], object] | None = None,
) -> Model:
    """Choose among `concepts`, and train. `on_epoch` gets the epochs done and their total."""
    training = start_training(data, concepts, config, seed=seed)
    while not training.finished:
        training.run_epoch()
        if on_epoch:
            on_epoch(training.epochs_done, config.epochs)
    return training.model()


def start_training(
    data: TrainingSet, concepts: Concepts, config: TrainConfig, *, seed: int = 0
) -> Training:
    """`fit` up to its first epoch, for a caller that watches or interrupts the epochs."""
    if concepts.vectors.shape[1] != data.x.shape[1]:
        raise InputError(
            f"The concepts have {concepts.vectors.shape[1]} dimensions and the images have "
            f"{data.x.shape[1]}. Embed both with one encoder."
        )
    sample = Sample.of(data, config.regions, concepts.erasure)
    if config.rule_size:
        return RuleTraining(sample, concepts, config, seed)
    if concepts.origin == "vocabulary":
        concepts = shortlist(sample, concepts)
    return DenseTraining(data, concepts, config, seed=seed)


def run_to_end(training: Training) -> Model:
    with progress("Epochs", training.config.epochs) as advance:
        while not training.finished:
            training.run_epoch()
            advance(1)
    return training.model()
