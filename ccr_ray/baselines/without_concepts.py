"""What the encoder allows with no concepts: a linear probe, and zero-shot classification."""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from ccr_ray.baselines.classifier import Classifier, Settings, log_grid
from ccr_ray.baselines.head import Head, fit_head
from ccr_ray.method.tensors import as_tensor
from ccr_ray.method.training_set import TrainingSet


class LinearProbe:
    """Logistic regression on the embeddings."""

    def __init__(self, data: TrainingSet) -> None:
        self._data = data

    def candidates(self, count: int) -> list[Settings]:
        strengths = log_grid(1e-4 / len(self._data), 1 / len(self._data), count)
        return [{"strength": strength} for strength in strengths]

    def fit(self, settings: Settings, seed: int) -> Classifier:
        data = self._data
        head = fit_head(
            lambda rows: data.x[rows].float() - data.mean,
            data.y,
            len(data.classes),
            strength=settings["strength"] or 0.0,
            seed=seed,
        )
        return Classifier(nn.Identity(), Head(head.weights, head(-data.mean[None])[0]))


class ZeroShot:
    """Predicts the class whose name is nearest to the image."""

    def __init__(self, class_vectors: NDArray[np.float32], device: torch.device) -> None:
        self._weights = as_tensor(class_vectors).to(device, torch.float32).T

    def candidates(self, count: int) -> list[Settings]:
        return [{}]

    def fit(self, settings: Settings, seed: int) -> Classifier:
        head = Head(self._weights, self._weights.new_zeros(self._weights.shape[1]))
        return Classifier(nn.Identity(), head)
