"""A supervised concept bottleneck (Koh et al., ICML 2020), trained in sequence.

Each labelled concept gets a logistic regression on the pooled embedding. A logistic head then
predicts the class from the concepts' probabilities, which it takes as 2p − 1.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from ccr_ray.baselines.classifier import Classifier, Settings, log_grid
from ccr_ray.baselines.head import Head, fit_head
from ccr_ray.core.concepts import Concepts
from ccr_ray.method.tensors import as_tensor, chunks
from ccr_ray.method.training_set import TrainingSet

_STRENGTHS = 3e-4, 0.3  # of the concepts' L2 penalty: 1/C, for embeddings of unit variance
_ITERATIONS = 100


def learnable(concepts: Concepts) -> tuple[str, ...]:
    """The concepts that have both a yes and a no among the labels of training images."""
    counts = concepts.labels.counts() if concepts.labels else {}
    return tuple(name for name in concepts.names if all(counts.get(name, [0])))


class SupervisedCbm:
    def __init__(self, data: TrainingSet, concepts: Concepts) -> None:
        assert concepts.labels is not None
        self._data, self._names = data, learnable(concepts)
        rows = np.flatnonzero(np.isin(data.rows.positions, concepts.labels.positions))
        marks = concepts.labels.of_rows(data.rows.positions[rows], self._names)
        self._rows, self._shown, self._known = (
            as_tensor(values).to(data.device) for values in (rows, *marks)
        )
        # Embeddings have unit length, so this is their root mean square distance from the mean.
        self._spread = (1 - data.mean.square().sum()).clamp_min(1e-4).sqrt()
        self._detectors: dict[float, nn.Module] = {}

    def candidates(self, count: int) -> list[Settings]:
        head = 1 / len(self._data)
        return [{"concept_strength": s, "strength": head} for s in log_grid(*_STRENGTHS, count)]

    def fit(self, settings: Settings, seed: int) -> Classifier:
        data, strength = self._data, settings["concept_strength"] or 0.0
        if strength not in self._detectors:
            self._detectors[strength] = self._fit_concepts(strength)
        detect = self._detectors[strength]
        head = fit_head(
            lambda rows: detect(data.x[rows].float()),
            data.y,
            len(data.classes),
            strength=settings["strength"] or 0.0,
            l1_share=settings.get("l1_share") or 0.0,
            seed=seed,
        )
        return Classifier(detect, head, self._names)

    def _fit_concepts(self, strength: float) -> nn.Module:
        """Minimise the summed cross-entropy of the known labels + strength·‖W‖²/2."""
        data, count = self._data, len(self._names)
        weights = data.mean.new_zeros(len(data.mean), count, requires_grad=True)
        bias = data.mean.new_zeros(count, requires_grad=True)
        solver = torch.optim.LBFGS(
            [weights, bias], max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
        )

        def objective() -> Tensor:
            solver.zero_grad()
            total = strength * weights.square().sum() / 2
            torch.autograd.backward(total)
            for part in chunks(len(self._rows)):
                x = (data.x[self._rows[part]].float() - data.mean) / self._spread
                shown, known = self._shown[part].float(), self._known[part].float()
                loss = binary_cross_entropy_with_logits(
                    x @ weights + bias, shown, known, reduction="sum"
                )
                torch.autograd.backward(loss)
                total = total.detach() + loss.detach()
            return total

        solver.step(objective)
        scaled = weights.detach() / self._spread
        # 2·sigmoid(z) − 1 = tanh(z / 2)
        return nn.Sequential(Head(scaled / 2, (bias.detach() - data.mean @ scaled) / 2), nn.Tanh())
