"""The CLIP and SigLIP networks, in plain PyTorch, on weights named as `transformers` names them.

Importing the `transformers` models would add seconds to every command and every Ray worker.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional


def quick_gelu(x: Tensor) -> Tensor:
    return (1.702 * x).sigmoid_().mul_(x)  # in place, since each new array this large is slow


_tanh_gelu = functools.partial(functional.gelu, approximate="tanh")
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_new": _tanh_gelu,
    "gelu_pytorch_tanh": _tanh_gelu,
    "quick_gelu": quick_gelu,
    "relu": functional.relu,
    "silu": functional.silu,
}


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The settings of one tower that cannot be read from the shapes of its weights."""

    layers: int
    heads: int
    activation: str
    norm_eps: float


class Affine(nn.Module):
    """A linear layer on given weights, which stay on disk until they are used."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self.weight = nn.Buffer(weight)
        self.bias = None if bias is None else nn.Buffer(bias)

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight, self.bias)


def _affine(weights: Mapping[str, Tensor], name: str) -> Affine:
    return Affine(weights[f"{name}.weight"], weights[f"{name}.bias"])


def _norm(weights: Mapping[str, Tensor], name: str, architecture: Architecture) -> nn.LayerNorm:
    norm = nn.LayerNorm(len(weights[f"{name}.weight"]), architecture.norm_eps)
    norm.load_state_dict({part: weights[f"{name}.{part}"] for part in ("weight", "bias")})
    return norm


def attend(query: Tensor, key: Tensor, value: Tensor, heads: int, mask: Tensor | None) -> Tensor:
    """Multi-head attention. The inputs and the result are batch x tokens x width."""
    query, key, value = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (query, key, value))
    mixed = functional.scaled_dot_product_attention(query, key, value, mask)
    return mixed.transpose(1, 2).flatten(2)


class FeedForward(nn.Module):
    """x + MLP(norm(x))."""

    def __init__(
        self, weights: Mapping[str, Tensor], norm: str, mlp: str, architecture: Architecture
    ) -> None:
        super().__init__()
        self.norm = _norm(weights, norm, architecture)
        self.up, self.down = _affine(weights, f"{mlp}.fc1"), _affine(weights, f"{mlp}.fc2")
        self.activation = architecture.activation

    def forward(self, x: Tensor) -> Tensor:
        added: Tensor = self.down(ACTIVATIONS[self.activation](self.up(self.norm(x))))
        return x + added


class Layer(nn.Module):
    def __init__(
        self, weights: Mapping[str, Tensor], name: str, architecture: Architecture
    ) -> None:
        super().__init__()
        self.heads = architecture.heads
        self.norm = _norm(weights, f"{name}.layer_norm1", architecture)
        self.query, self.key, self.value, self.out = (
            _affine(weights, f"{name}.self_attn.{part}_proj") for part in ("q", "k", "v", "out")
        )
        self.feed_forward = FeedForward(weights, f"{name}.layer_norm2", f"{name}.mlp", architecture)

    def forward(self, x: Tensor, mask: Tensor | None = None, keep: slice = slice(None)) -> Tensor:
        """batch x tokens x width. Only the tokens in `keep` are computed."""
        normed = self.norm(x)
        query = self.query(normed[:, keep])
        mixed = attend(query, self.key(normed), self.value(normed), self.heads, mask)
        result: Tensor = self.feed_forward(x[:, keep] + self.out(mixed))
        return result


def _layers(weights: Mapping[str, Tensor], tower: str, architecture: Architecture) -> list[Layer]:
    names = (f"{tower}.encoder.layers.{number}" for number in range(architecture.layers))
    return [Layer(weights, name, architecture) for name in names]


class _VisionTransformer(nn.Module):
    """Patches, then `layers`, then a pooling that differs between the two families.

    `with_regions` gives the embedding that `forward` does, and each region's beside it. Its
    `shares` are regions x patches, and each row sums to one.
    """

    def __init__(self, weights: Mapping[str, Tensor], layers: list[Layer]) -> None:
        super().__init__()
        name = "vision_model.embeddings"
        filters = weights[f"{name}.patch_embedding.weight"]
        self.patch_size = filters.shape[-1]
        self.patch = Affine(filters.flatten(1), weights.get(f"{name}.patch_embedding.bias"))
        self.positions = nn.Buffer(weights[f"{name}.position_embedding.weight"])
        self.layers = nn.Sequential(*layers)

    def _patches(self, pixels: Tensor) -> Tensor:
        """batch x 3 x height x width, to batch x patches x width, row by row."""
        size = self.patch_size
        squares = pixels.unfold(2, size, size).unfold(3, size, size)
        patches: Tensor = self.patch(squares.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2))
        return patches


class ClipImage(_VisionTransformer):
    """The embedding is that of a class token, which stands before the patches."""

    def __init__(
        self,
        weights: Mapping[str, Tensor],
        architecture: Architecture,
        layers: list[Layer] | None = None,
    ) -> None:
        *layers, last = layers or _layers(weights, "vision_model", architecture)
        super().__init__(weights, layers)
        self.last = last
        self.class_token = nn.Buffer(weights["vision_model.embeddings.class_embedding"])
        self.first_norm = _norm(weights, "vision_model.pre_layrnorm", architecture)  # sic
        self.last_norm = _norm(weights, "vision_model.post_layernorm", architecture)
        self.projection = Affine(weights["visual_projection.weight"])

    @property
    def dim(self) -> int:
        return len(self.projection.weight)

    def forward(self, pixels: Tensor) -> Tensor:
        return self._pooled(self._tokens(pixels))

    def with_regions(self, pixels: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
        """A region's embedding is what the last attention would give, with `shares` as its weights.

        The residual and the MLP are left out: they carry the whole image (ClearCLIP, 2024).
        """
        x = self._tokens(pixels)
        alone = self.last.out(self.last.value(shares @ self.last.norm(x[:, 1:])))
        return self._pooled(x), self.projection(self.last_norm(alone))

    def _tokens(self, pixels: Tensor) -> Tensor:
        """Before the last layer."""
        x = torch.cat([self.class_token.expand(pixels.shape[0], 1, -1), self._patches(pixels)], 1)
        tokens: Tensor = self.layers(self.first_norm(x + self.positions))
        return tokens

    def _pooled(self, x: Tensor) -> Tensor:
        vectors: Tensor = self.projection(self.last_norm(self.last(x, keep=slice(1))[:, 0]))
        return vectors


class SiglipImage(_VisionTransformer):
    """The embedding is what one learned query gathers from the patches by attention."""

    def __init__(
        self,
        weights: Mapping[str, Tensor],
        architecture: Architecture,
        layers: list[Layer] | None = None,
    ) -> None:
        super().__init__(weights, layers or _layers(weights, "vision_model", architecture))
        head = "vision_model.head"
        self.heads = architecture.heads
        self.norm = _norm(weights, "vision_model.post_layernorm", architecture)
        self.probe = nn.Buffer(weights[f"{head}.probe"])
        fused = (weights[f"{head}.attention.in_proj_{part}"] for part in ("weight", "bias"))
        self.query, self.key, self.value = map(Affine, *(part.chunk(3) for part in fused))
        self.out = _affine(weights, f"{head}.attention.out_proj")
        self.feed_forward = FeedForward(weights, f"{head}.layernorm", f"{head}.mlp", architecture)

    @property
    def dim(self) -> int:
        return len(self.out.weight)

    def forward(self, pixels: Tensor) -> Tensor:
        return self._pooled_and_values(pixels)[0]

    def with_regions(self, pixels: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
        """A region's embedding is what the pooling would give, with `shares` as its attention."""
        pooled, values = self._pooled_and_values(pixels)
        return pooled, self.feed_forward(self.out(shares @ values))

    def _pooled_and_values(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        x = self.norm(self.layers(self._patches(pixels) + self.positions))
        query, values = self.query(self.probe).expand(x.shape[0], -1, -1), self.value(x)
        mixed = attend(query, self.key(x), values, self.heads, None)
        return self.feed_forward(self.out(mixed[:, 0])), values


class _TextTransformer(nn.Module):
    def __init__(self, weights: Mapping[str, Tensor], architecture: Architecture) -> None:
        super().__init__()
        self.tokens = nn.Buffer(weights["text_model.embeddings.token_embedding.weight"])
        self.positions = nn.Buffer(weights["text_model.embeddings.position_embedding.weight"])
        self.layers = nn.ModuleList(_layers(weights, "text_model", architecture))
        self.norm = _norm(weights, "text_model.final_layer_norm", architecture)


class ClipText(_TextTransformer):
    """A token sees only those before it, and the embedding is that of the end mark."""

    def __init__(self, weights: Mapping[str, Tensor], architecture: Architecture) -> None:
        super().__init__(weights, architecture)
        self.projection = Affine(weights["text_projection.weight"])

    def forward(self, ids: Tensor, ends: Tensor) -> Tensor:
        length = ids.shape[1]
        x = self.tokens[ids] + self.positions[:length]
        for layer in self.layers:
            x = layer(x, torch.ones(length, length, dtype=torch.bool).tril())
        vectors: Tensor = self.projection(self.norm(x[torch.arange(len(x)), ends]))
        return vectors


class SiglipText(_TextTransformer):
    """The embedding is that of the last position, so phrases come padded to the full length."""

    def __init__(self, weights: Mapping[str, Tensor], architecture: Architecture) -> None:
        super().__init__(weights, architecture)
        self.projection = _affine(weights, "text_model.head")

    def forward(self, ids: Tensor, visible: Tensor | None) -> Tensor:
        x = self.tokens[ids] + self.positions
        mask = None if visible is None else visible.bool()[:, None, None]
        *layers, last = self.layers
        for layer in layers:
            x = layer(x, mask)
        vectors: Tensor = self.projection(self.norm(last(x, mask, slice(-1, None))[:, 0]))
        return vectors
