"""8-bit matrix products by the oneDNN inside PyTorch, whose operators are not documented.

The documented route, `torch.ao`, is deprecated and has one scale for a whole batch.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from ccr_ray.embedding.encoders.networks import ACTIVATIONS

# Without VNNI a CPU adds two products in 16 bits, and 2 x 255 x 63 is the most that fits.
_LARGEST_WEIGHT = 63
_FUSED = {
    "gelu": ("gelu", "none"),
    "gelu_new": ("gelu", "tanh"),
    "gelu_pytorch_tanh": ("gelu", "tanh"),
}


def is_available() -> bool:
    return hasattr(torch.ops.onednn, "qlinear_pointwise") and (
        torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    )


class Int8Matrix(nn.Module):
    """activation((bytes - zero) @ weightᵀ + bias), with the weight rounded to 7 bits."""

    def __init__(self, weight: Tensor, bias: Tensor | None, zero: int) -> None:
        super().__init__()
        steps = weight.abs().amax(1).clamp(min=1e-12) / _LARGEST_WEIGHT
        self.weight = nn.Buffer((weight / steps[:, None]).round_().to(torch.int8).contiguous())
        self.steps = nn.Buffer(steps)
        self.bias = None if bias is None else nn.Buffer(bias)
        self.zero = zero
        self._packed: Tensor | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_packed": None}  # Each CPU packs in its own way.

    def forward(self, x: Tensor, activation: str | None = None) -> Tensor:
        if self._packed is None:
            shape = [x.numel() // x.shape[-1], x.shape[-1]]
            self._packed = torch.ops.onednn.qlinear_prepack(self.weight, shape)
        fused, variant = _FUSED.get(activation or "", ("none", ""))
        zeros = torch.zeros(len(self.steps), dtype=torch.long)
        inputs = (x.flatten(0, -2), 1.0, self.zero, self._packed, self.steps, zeros, self.bias)
        y: Tensor = torch.ops.onednn.qlinear_pointwise(
            *inputs, 1.0, 0, torch.float32, fused, [], variant
        ).unflatten(0, x.shape[:-1])
        return ACTIVATIONS[activation](y) if activation and fused == "none" else y
