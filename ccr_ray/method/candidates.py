"""Which concepts may enter each class's rule. Every matrix here is concepts x classes."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ccr_ray.core.problem import Concepts
from ccr_ray.method.tensors import as_tensor
from ccr_ray.method.training_set import TrainingSet

NAME_WEIGHT = 1.5
HUB = 0.5
PW = 0.7
EXTRA = 2
SEEN = 0.5


def rule_priors(
    data: TrainingSet, concepts: Concepts, texts: Tensor, lifts: Tensor, size: int
) -> Tensor:
    affinity = _standardised(lifts)
    if data.class_vectors is not None:
        names = _name_likeness(texts, as_tensor(data.class_vectors).to(texts))
        affinity = (affinity + NAME_WEIGHT * names) / (1 + NAME_WEIGHT)
    affinity = affinity - HUB * affinity.topk(3, dim=1).values.mean(dim=1, keepdim=True)
    affinity = affinity.masked_fill(lifts < SEEN * lifts.amax(dim=0), -torch.inf)
    top = affinity.topk(min(int(EXTRA * size), len(texts)), dim=0)
    return torch.zeros_like(lifts).scatter(
        0, top.indices, (PW * (top.values - top.values[:1])).exp()
    )


def _name_likeness(texts: Tensor, names: Tensor) -> Tensor:
    both = torch.cat([texts, names])
    _, spreads, axes = torch.linalg.svd(both - both.mean(dim=0), full_matrices=False)
    variances = spreads.square()
    whitening = axes.T * (variances + 2 * variances.sum() / texts.shape[1] + 1e-12).rsqrt()
    phrases, classes = (normalize((v - v.mean(dim=0)) @ whitening) for v in (texts, names))
    cosines = phrases @ classes.T
    return _standardised(cosines - cosines.mean(dim=1, keepdim=True))


def _standardised(values: Tensor) -> Tensor:
    return (values - values.mean()) / values.std(correction=0).clamp_min(1e-6)
