"""Logistic regression on the embeddings: what the encoder allows with no concepts in the way."""

from __future__ import annotations

from torch import Tensor

from ccr_ray.baselines.classifier import Classifier, Settings, log_grid
from ccr_ray.baselines.head import fit_head
from ccr_ray.method.training_set import TrainingSet


class LinearProbe:
    def __init__(self, data: TrainingSet) -> None:
        self._data = data

    def candidates(self, count: int) -> list[Settings]:
        strengths = log_grid(1e-4 / len(self._data), 1 / len(self._data), count)
        return [{"strength": strength} for strength in strengths]

    def fit(self, settings: Settings, seed: int) -> Classifier:
        head = fit_head(
            lambda rows: self._centred(self._data.x[rows]),
            self._data.y,
            len(self._data.classes),
            strength=settings["strength"] or 0.0,
            seed=seed,
        )
        return Classifier(self._centred, head)

    def _centred(self, x: Tensor) -> Tensor:
        return x.float() - self._data.mean
