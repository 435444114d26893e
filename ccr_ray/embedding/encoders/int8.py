"""A vision transformer's layers with 8-bit products, converted in seconds and with no sample data.

A few channels and tokens of such a network are far larger than the rest, and one scale for all
would round the rest away. So the tokens are rotated, which spreads each large channel over all of
them, and whatever does not come straight from a layer norm gets a scale for each token. No scale
depends on another image. The first layer stays in float32: rounding it costs SigLIP 2 four times
the squared error of all the others together.

Saved models recognise their training images by these embeddings (`method.sketches`), so a change
here must leave every bit of them as it is.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from ccr_ray.embedding.encoders.networks import (
    ACTIVATIONS,
    Affine,
    ClipImage,
    FeedForward,
    Layer,
    SiglipImage,
    attend,
)
from ccr_ray.embedding.encoders.onednn import Int8Matrix, is_available
from ccr_ray.embedding.encoders.open_clip_layers import plain_layers

_STEPS_A_DEVIATION = 32  # A normed, rotated channel is near Gaussian: this keeps 4 deviations.
_MIDDLE = 128  # the byte that stands for zero
_ACTIVATION_ZERO = 16  # the same after an activation, which is never far below zero
_LOWEST_ACTIVATION = {"silu": 0.28}  # the others stay above -0.17


class Rotation(nn.Module):
    """A seeded rotation that keeps (1, ..., 1) in place, and so commutes with a layer norm.

    It is the Kronecker product of two small ones, which makes it cheap to apply.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        rows = max(size for size in range(1, math.isqrt(width) + 1) if width % size == 0)
        generator = torch.Generator().manual_seed(0)
        self.left = nn.Buffer(_keeping_ones(rows, generator))
        self.right = nn.Buffer(_keeping_ones(width // rows, generator))

    def forward(self, x: Tensor, *, back: bool = False) -> Tensor:
        """Rotates the last axis."""
        left, right = (self.left.T, self.right.T) if back else (self.left, self.right)
        return (left @ (x.unflatten(-1, (len(left), -1)) @ right)).flatten(-2)


def _keeping_ones(size: int, generator: torch.Generator) -> Tensor:
    def basis() -> Tensor:
        columns = torch.randn(size, size, generator=generator, dtype=torch.float64)
        columns[:, 0] = 1
        orthogonal: Tensor = torch.linalg.qr(columns).Q
        return orthogonal

    return (basis() @ basis().T).float()


class _AfterNorm(nn.Module):
    """Linear layers that read a layer norm, with its gain and bias folded into their weights."""

    def __init__(self, norm: nn.LayerNorm, parts: Sequence[Affine], rotation: Rotation) -> None:
        super().__init__()
        weight = torch.cat([part.weight for part in parts])
        bias = torch.cat([cast(Tensor, part.bias) for part in parts]) + weight @ norm.bias
        weight *= norm.weight
        weight -= weight.mean(1, keepdim=True)  # The norm's output has no part along the ones.
        self.matrix = Int8Matrix(rotation(weight) / _STEPS_A_DEVIATION, bias, _MIDDLE)
        self.eps = norm.eps
        self.gain = nn.Buffer(torch.full_like(norm.weight, _STEPS_A_DEVIATION))
        self.shift = nn.Buffer(torch.full_like(norm.weight, _MIDDLE + 0.5))  # The cast rounds down.

    def forward(self, x: Tensor) -> Tensor:
        steps = functional.layer_norm(x, self.gain.shape, self.gain, self.shift, self.eps)
        result: Tensor = self.matrix(steps.clamp_(0, 255).to(torch.uint8))
        return result


class _IntoTokens(nn.Module):
    """A linear layer that adds to the rotated tokens. Each row of its input has its own scale."""

    def __init__(self, linear: Affine, rotation: Rotation, zero: int) -> None:
        super().__init__()
        self.matrix = Int8Matrix(rotation(linear.weight.T.contiguous()).T, None, zero)
        self.bias = nn.Buffer(rotation(linear.bias))
        self.shift = nn.Buffer(torch.tensor(zero + 0.5))

    def forward(self, tokens: Tensor, x: Tensor, step: Tensor) -> None:
        """Adds to `tokens` in place, and overwrites `x`."""
        steps = torch.addcmul(self.shift, x, step.reciprocal(), out=x).to(torch.uint8)
        tokens.addcmul_(self.matrix(steps), step).add_(self.bias)


class _Int8FeedForward(nn.Module):
    """On rotated tokens, in place."""

    def __init__(self, mlp: FeedForward, rotation: Rotation) -> None:
        super().__init__()
        self.activation = mlp.activation
        self.up = _AfterNorm(mlp.norm, [mlp.up], rotation)
        self.down = _IntoTokens(mlp.down, rotation, _ACTIVATION_ZERO)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.up(x)
        if self.activation.startswith("gelu"):
            # The exact form is the quicker, and differs from the tanh one by less than a rounding.
            functional.gelu(hidden, out=hidden)  # type: ignore[call-arg]
        else:
            hidden = ACTIVATIONS[self.activation](hidden)
        least = _LOWEST_ACTIVATION.get(self.activation, 0.171) / _ACTIVATION_ZERO
        step = hidden.amax(-1, keepdim=True) / (255 - _ACTIVATION_ZERO)
        self.down(x, hidden, step.clamp_(min=least))
        return x


class _Int8Layer(nn.Module):
    def __init__(self, layer: Layer, rotation: Rotation) -> None:
        super().__init__()
        self.heads = layer.heads
        self.attention = _AfterNorm(layer.norm, [layer.query, layer.key, layer.value], rotation)
        self.out = _IntoTokens(layer.out, rotation, _MIDDLE)
        self.feed_forward = _Int8FeedForward(layer.feed_forward, rotation)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.attention(x).chunk(3, -1)
        mixed = attend(query, key, value, self.heads, None)
        self.out(x, mixed, mixed.abs().amax(-1, keepdim=True).clamp_(min=1e-12) / (_MIDDLE - 1))
        result: Tensor = self.feed_forward(x)
        return result


class _Rotated(nn.Module):
    """Runs `steps` on the rotated tokens."""

    def __init__(self, rotation: Rotation, *steps: nn.Module) -> None:
        super().__init__()
        self.rotation, self.steps = rotation, nn.Sequential(*steps)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.rotation(self.steps(self.rotation(x)), back=True)
        return result


def can_convert(network: nn.Module) -> bool:
    return is_available() and _layers_of(network) is not None


@torch.no_grad()
def to_int8(network: nn.Module) -> nn.Module:
    """A copy of a network that `can_convert`. What lies outside its layers stays in float32."""
    found = _layers_of(network)
    assert found is not None
    path, layers = found
    if not layers:  # A CLIP of one layer has only its last, which is kept apart.
        return network
    exact = min(1, len(layers) - 1)
    rotation = Rotation(len(layers[0].norm.weight))
    rounded = _Rotated(rotation, *(_Int8Layer(layer, rotation) for layer in layers[exact:]))
    replaced = {id(network.get_submodule(path)): nn.Sequential(*layers[:exact], rounded)}
    return copy.deepcopy(network, replaced)


def _layers_of(network: nn.Module) -> tuple[str, list[Layer]] | None:
    if isinstance(network, ClipImage | SiglipImage):
        return "layers", cast(list[Layer], list(network.layers))
    return plain_layers(network)
