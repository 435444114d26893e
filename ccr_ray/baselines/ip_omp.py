"""CLIP-IP-OMP: a linear head on each image's pursuit code."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from ccr_ray.baselines.classifier import Classifier, Settings, log_grid
from ccr_ray.baselines.head import fit_head
from ccr_ray.baselines.pursuit import Pursuit
from ccr_ray.core.concepts import Concepts
from ccr_ray.method.tensors import as_tensor
from ccr_ray.method.training_set import TrainingSet


class IpOmp:
    def __init__(self, data: TrainingSet, concepts: Concepts, k: int) -> None:
        self._data, self._names = data, concepts.names
        texts = as_tensor(concepts.vectors).to(data.device, torch.float32)
        pursuit = Pursuit(texts, k)
        self._codes, self._encode = pursuit(data.x), _Encode(texts, pursuit.k)

    def candidates(self, count: int) -> list[Settings]:
        strengths = log_grid(1e-3 / len(self._data), 1 / len(self._data), count)
        return [{"k": self._encode.k, "strength": strength} for strength in strengths]

    def fit(self, settings: Settings, seed: int) -> Classifier:
        head = fit_head(
            lambda rows: self._codes.matrix(len(self._names), rows),
            self._data.y,
            len(self._data.classes),
            strength=settings["strength"] or 0.0,
            l1_share=settings.get("l1_share") or 0.0,
            seed=seed,
        )
        return Classifier(self._encode, head, self._names)


class _Encode(nn.Module):
    def __init__(self, texts: Tensor, k: int) -> None:
        super().__init__()
        self.texts, self.k = nn.Buffer(texts), k

    def forward(self, x: Tensor) -> Tensor:
        return Pursuit(self.texts, self.k)(x).matrix(len(self.texts))
