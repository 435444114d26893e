"""Label-free CBM (Oikarinen et al., ICLR 2023), with the shared encoder as its backbone.

The method learns a linear map from a backbone's features to CLIP's concept scores, by maximising
the cosine between the two once they are centred and cubed. Here the features are the embeddings
whose products with the concept vectors are those scores. So the concept vectors are the best map,
with a cosine of 1, and the published filter at 0.45 drops only a concept whose score is constant.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ccr_ray.baselines.classifier import Classifier, Settings, log_grid
from ccr_ray.baselines.head import Head, fit_head
from ccr_ray.core.concepts import Concepts
from ccr_ray.method.tensors import as_tensor, chunks
from ccr_ray.method.training_set import TrainingSet

CUTOFF = 0.25  # on the mean cosine of a concept's best images; it suits OpenAI's CLIP only
STRENGTH = 0.0007
L1_SHARE = 0.99
_BEST_IMAGES = 5
_CONSTANT = 1e-6  # a spread of scores that is only rounding error


class LabelFreeCbm:
    def __init__(self, data: TrainingSet, concepts: Concepts) -> None:
        self._data, self._names = data, concepts.names
        texts = as_tensor(concepts.vectors).to(data.device, torch.float32)
        best, squares = texts.new_empty(0, len(texts)), texts.new_zeros(len(texts))
        for part in chunks(len(data)):
            scores = (data.x[part].float() - data.mean) @ texts.T
            squares += scores.square().sum(dim=0)
            best = torch.cat([best, scores])
            best = best.topk(min(_BEST_IMAGES, len(best)), dim=0).values
        spreads = (squares / len(data)).sqrt()
        self._peaks = best.mean(dim=0) + texts @ data.mean
        # dim x concepts: from a centred image to its standardised scores
        self._map = torch.where(spreads[:, None] > _CONSTANT, texts / spreads[:, None], 0).T

    def kept(self, cutoff: float | None) -> Tensor:
        """Which concepts the training images show well enough."""
        return self._peaks >= (-torch.inf if cutoff is None else cutoff)

    def candidates(self, count: int) -> list[Settings]:
        """The published settings, then other strengths, in turn without and with the cut-off."""
        kept = self.kept(CUTOFF)
        cutoffs = [CUTOFF, None] if kept.any() and not kept.all() else [None]
        strengths = [STRENGTH, *log_grid(1e-5, 1e-2, count - 1)]
        return [
            {"cutoff": cutoffs[trial % len(cutoffs)], "strength": strength}
            for trial, strength in enumerate(strengths)
        ]

    def fit(self, settings: Settings, seed: int) -> Classifier:
        data, kept = self._data, self.kept(settings["cutoff"]).nonzero()[:, 0]
        projection = self._map[:, kept]
        head = fit_head(
            lambda rows: (data.x[rows].float() - data.mean) @ projection,
            data.y,
            len(data.classes),
            strength=settings["strength"] or 0.0,
            l1_share=L1_SHARE,
            seed=seed,
        )
        # A concept that no class weighs is no part of any explanation.
        used = head.weights.any(dim=1)
        read, head = projection[:, used], Head(head.weights[used], head.bias)
        names = tuple(self._names[at] for at in kept[used].tolist())
        return Classifier(Head(read, -data.mean @ read), head, names)
