"""Zero-shot classification: the class whose name is nearest to the image."""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray

from ccr_ray.baselines.classifier import Classifier, Settings
from ccr_ray.baselines.head import Head
from ccr_ray.method.tensors import as_tensor


class ZeroShot:
    def __init__(self, class_vectors: NDArray[np.float32], device: torch.device) -> None:
        self._weights = as_tensor(class_vectors).to(device, torch.float32).T

    def candidates(self, count: int) -> list[Settings]:
        return [{}]

    def fit(self, settings: Settings, seed: int) -> Classifier:
        head = Head(self._weights, self._weights.new_zeros(self._weights.shape[1]))
        return Classifier(torch.nn.Identity(), head)
