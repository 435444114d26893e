"""Fitting, on held-out images, a model's temperature and its limit for unfamiliar images."""

from __future__ import annotations

import dataclasses

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy, normalize

from ccr_ray.method.assessment import HeldOut
from ccr_ray.method.model import Model
from ccr_ray.method.novelty import damped, novelty
from ccr_ray.method.sample import Sample
from ccr_ray.method.sketches import sketches
from ccr_ray.method.tensors import as_tensor
from ccr_ray.method.training_set import TrainingSet

_MOST_IMAGES = 4096  # of each held-out part; two numbers need no more
_UNFAMILIAR_SPREADS = 2.0  # above the mean novelty of held-out images


def with_class_statistics(model: Model, data: TrainingSet) -> Model:
    """`model`, able to give a `novelty` against `data`, which it was trained on."""
    model = dataclasses.replace(model, training_sketches=sketches(data.rows.x))
    data = Sample.of(data, model.takes_regions, model.erasure).pooled
    directions = normalize(damped(data.class_offsets[data.counts > 0], data.damped_axes))
    return dataclasses.replace(
        model, training_mean=data.mean, class_directions=directions, damped_axes=data.damped_axes
    )


def calibrate(held_out: HeldOut) -> Model:
    """The first model with its temperature and its novelty limit. All need class statistics."""
    logits, labels, novelties = [], [], []
    for model, rows in held_out:
        rows = rows.take(slice(None, None, 1 + len(rows) // _MOST_IMAGES))
        logits.append(model.logits(rows).cpu())
        labels.append(as_tensor(rows.y))
        values = novelty(model, rows)
        assert values is not None
        novelties.append(values)
    pooled = torch.cat(novelties)
    # Few images understate the spread, so the limit widens for them.
    spreads = _UNFAMILIAR_SPREADS * (1 + 2 / len(pooled))
    limit = pooled.mean() + spreads * pooled.std(correction=0)
    # Novelty seldom passes 1, and with two classes never, so a limit must leave room under it.
    limit = limit.minimum((pooled.max() + 1) / 2).clamp_max(1)
    return dataclasses.replace(
        held_out[0][0],
        temperature=best_temperature(torch.cat(logits), torch.cat(labels)),
        novelty_limit=limit.item(),
    )


def best_temperature(logits: Tensor, labels: Tensor) -> float:
    """The one whose top probabilities best predict which predictions are right.

    Platt's smoothed targets keep a few images, all of them right, from making a model certain.
    """
    right = logits.argmax(dim=1) == labels
    hits, misses = right.sum(), (~right).sum()
    targets = torch.where(right, (hits + 1) / (hits + 2), 1 / (misses + 2))

    def loss(temperature: float) -> float:
        top = (logits / temperature).softmax(dim=1).amax(dim=1)
        return binary_cross_entropy(top.clamp(1e-6, 1 - 1e-6), targets).item()

    best = 1.0
    for step in (3.0, 1.45, 1.13, 1.04):  # ever finer grids around the best so far
        best = min((best * step**power for power in (0, -1, 1, -2, 2)), key=loss)
    return best
