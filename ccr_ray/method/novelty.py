"""How unlike the training set an image is.

Novelty is one less the largest cosine between the centred image and a class's mean, after the
directions in which images of one class vary most are damped: those say least about the class. An
image that is more like a blank frame or noise than like any class gets one plus that cosine.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ccr_ray.core.problem import Rows
from ccr_ray.method.model import Embeddings, Model
from ccr_ray.method.tensors import as_tensor

_AXES = 64
_LIKE_A_BLANK = 0.6  # a cosine


def novelty(model: Model, embeddings: Embeddings) -> Tensor | None:
    """From 0 to 2 for each image. None for a model that was saved without these statistics."""
    if model.class_directions is None:
        return None
    return model.over(embeddings, lambda x: unit_novelty(model, x))


def unit_novelty(model: Model, x: Tensor) -> Tensor:
    """`novelty` of unit embeddings, unchecked."""
    mean, axes, classes = model.training_mean, model.damped_axes, model.class_directions
    assert mean is not None
    assert axes is not None
    assert classes is not None

    def directions(unit: Tensor) -> Tensor:
        centred = model.after_erasure(whole_image(unit) - model.mean)
        return normalize(damped(centred + (model.mean - mean), axes))

    x = directions(x)
    nearest = (x @ classes.T).amax(dim=1)
    if model.blanks is None:
        return 1 - nearest
    blank = (x @ directions(normalize(model.blanks.to(x), dim=-1)).T).amax(dim=1)
    return torch.where(blank > nearest.clamp_min(_LIKE_A_BLANK), 1 + blank, 1 - nearest)


def whole_image(x: Tensor) -> Tensor:
    """Images x dim. For regions it is their mean, so that a model needs nothing but them."""
    return x if x.ndim == 2 else normalize(x.mean(dim=1))


def familiarity(model: Model, embeddings: Embeddings) -> tuple[list[float | None], list[bool]]:
    """Each image's novelty, and whether it is unfamiliar."""
    values = novelty(model, embeddings)
    if values is None or model.novelty_limit is None:
        count = len(embeddings if isinstance(embeddings, Rows) else as_tensor(embeddings))
        return [None] * count, [False] * count
    return values.tolist(), (values > model.novelty_limit).tolist()


def damping_axes(residuals: Tensor) -> Tensor:
    """Orthogonal rows A such that x − x·AᵀA partly whitens the main axes of `residuals`."""
    with torch.random.fork_rng(devices=[residuals.device] * residuals.is_cuda):
        torch.manual_seed(0)
        _, spreads, axes = torch.svd_lowrank(residuals, min(_AXES, *residuals.shape), niter=3)
    floor = residuals.square().sum() / residuals.shape[1] + 1e-12
    return (axes * (1 - (floor / (spreads.square() + floor)).sqrt()).sqrt()).T.contiguous()


def damped(x: Tensor, axes: Tensor) -> Tensor:
    return x - x @ axes.T @ axes
