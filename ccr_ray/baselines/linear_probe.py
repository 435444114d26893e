"""Logistic regression on the embeddings: what the encoder allows with no concepts in the way."""

from __future__ import annotations

from torch import nn

from ccr_ray.baselines.classifier import Classifier, Settings, log_grid
from ccr_ray.baselines.head import Head, fit_head
from ccr_ray.method.training_set import TrainingSet


class LinearProbe:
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
