"""Where in a picture a direction's score comes from.

A network ends by pooling its patches, by attention or by their mean. A patch's part is how far
the score would rise if the pooling gave it more weight. That takes one forward pass, and for each
direction a backward pass through only what follows the pooling.

That slope finds small parts well, and undervalues an object that already fills the picture. So
SigLIP, in which one patch can stand for the whole pooling, adds the score of each patch alone.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ccr_ray.core.errors import InputError
from ccr_ray.embedding.encoders.networks import SiglipImage

_CELLS = 32  # along a picture's longer side
# Attention piles up on a few background patches, which hold a summary of the whole picture.
# Flattening it, discounting plain patches and blurring the result keep the peak off them.
_TEMPERATURE = 2.0
_BLUR = 1 / 14  # standard deviation, as a share of the side
_PLAIN_WEIGHT = 0.15  # of a patch of one colour. Above 0, so that "sky" can still be found.
_SLOPE_WEIGHT = 0.7  # beside the patches' own scores, once both have the same spread


@dataclass(frozen=True)
class _Pooling:
    values: Tensor  # heads x tokens x width
    weights: Tensor  # heads x queries x tokens
    pooled: Tensor  # heads x queries x width, where the backward passes end


class _LastPooling(TorchFunctionMode):
    """Watches any network's forward pass for its last attention or spatial mean."""

    found: _Pooling | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.linear and args[0].requires_grad and not kwargs:
            return _SparseLinear.apply(*args)
        result = func(*args, **kwargs)
        if func is functional.scaled_dot_product_attention and len(result) == 1:
            query, key, values = (part[0].detach() for part in args[:3])
            weights = (query @ key.mT / math.sqrt(key.shape[-1]) / _TEMPERATURE).softmax(-1)
        elif func is functional.adaptive_avg_pool2d:
            values = args[0].detach().flatten(2).mT
            weights = values.new_full((1, 1, values.shape[1]), 1 / values.shape[1])
        else:
            return result
        pooled = result.detach().reshape(*weights.shape[:2], -1).requires_grad_()
        self.found = _Pooling(values, weights, pooled)
        return pooled.view(result.shape)


class _SparseLinear(torch.autograd.Function):
    """The backward pass skips tokens with no gradient, which is often all but the class token."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        ctx.weight = weight
        return functional.linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        used = gradient.any(-1)
        result = gradient.new_zeros(*used.shape, ctx.weight.shape[1])
        result[used] = gradient[used] @ ctx.weight
        return result, None, None


def patch_scores(network: nn.Module, pixels: Tensor, directions: Tensor) -> Tensor:
    """directions x rows x columns of patches, for the network's input of one image."""
    with _LastPooling() as watch:
        vector = network(pixels)
    if (pooling := watch.found) is None:
        raise InputError("This encoder cannot show where a score comes from. Use a ViT, or lite.")
    height, width = pixels.shape[2:]
    rows = math.isqrt(pooling.values.shape[1] * height // width)
    columns = rows * width // height
    maps = _slopes(pooling, directions @ functional.normalize(vector)[0], rows * columns)
    if isinstance(network, SiglipImage) and len(directions):
        alone = network.after_pooling(pooling.values.transpose(0, 1).flatten(1))
        own = directions @ functional.normalize(alone).T
        scale = own.std(1, keepdim=True) / maps.std(1, keepdim=True).clamp(min=1e-12)
        maps = own - own.mean(1, keepdim=True) + _SLOPE_WEIGHT * scale * maps
    return maps.view(-1, rows, columns) * _detail(pixels[0], rows, columns)


def _slopes(pooling: _Pooling, scores: Tensor, patches: int) -> Tensor:
    """scores x patches: the derivative of each score in the log of each patch's weight."""
    slopes = scores.new_zeros(len(scores), patches)
    for at, score in enumerate(scores):
        (gradient,) = torch.autograd.grad(score, pooling.pooled, retain_graph=True)
        used = gradient.any(2).any(0)
        gradient, pooled = gradient[:, used], pooling.pooled.detach()[:, used]
        gains = gradient @ pooling.values.mT - (gradient * pooled).sum(-1, keepdim=True)
        # Class and register tokens stand before the patches.
        slopes[at] = (pooling.weights[:, used] * gains).sum((0, 1))[-patches:]
    return slopes


def _detail(pixels: Tensor, rows: int, columns: int) -> Tensor:
    """rows x columns of weights: near 1, but low where a patch is far plainer than the rest."""
    mean, square = (functional.adaptive_avg_pool2d(x, (rows, columns)) for x in (pixels, pixels**2))
    spread = (square - mean**2).clamp(min=0).sqrt().mean(0)
    share = spread / (spread + spread.mean().clamp(min=0.01) / 4)
    return _PLAIN_WEIGHT + (1 - _PLAIN_WEIGHT) * share


def over_picture(
    patches: Tensor, size: tuple[int, int], window: tuple[float, float, float, float]
) -> Tensor:
    """The positive part, smoothed, on a grid over the whole picture. Zero outside `window`."""
    left, top, right, bottom = window
    down = _resampling(size[1], max(size), top, bottom, patches.shape[1])
    across = _resampling(size[0], max(size), left, right, patches.shape[2])
    return (down @ patches @ across.T).clamp(min=0)


def _resampling(length: int, longest: int, start: float, stop: float, patches: int) -> Tensor:
    """cells x patches along one side: Gaussian weights, or none for a cell outside the window."""
    cells = max(1, round(_CELLS * length / longest))
    centres = ((torch.arange(cells) + 0.5) * length / cells - start) / (stop - start)
    distances = centres[:, None] - (torch.arange(patches) + 0.5) / patches
    weights = (-0.5 * (distances / max(_BLUR, 0.5 / patches)) ** 2).softmax(1)
    return weights * ((centres >= 0) & (centres <= 1))[:, None]
