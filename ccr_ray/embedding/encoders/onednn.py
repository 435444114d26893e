"""8-bit matrix products by the oneDNN inside PyTorch, whose operators are not documented.

The documented route, `torch.ao`, is deprecated and has one scale for a whole batch.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor, nn

_ONE_BY_ONE = ([1, 1], [0, 0], [1, 1], 1)  # stride, padding, dilation and groups


def is_available() -> bool:
    return hasattr(torch.ops.onednn, "qconv_pointwise") and (
        torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    )


@functools.cache
def _largest_weight() -> int:
    """Without VNNI a CPU adds two products in 16 bits, and 2 x 255 x 63 is the most that fits.

    It is tried, since oneDNN can be told to leave a CPU's instructions unused.
    """
    product = Int8Matrix(torch.ones(64, 64), None, 0, largest=127)
    found = product(torch.full((1, 64, 64), 255, dtype=torch.uint8))
    return 127 if (found - 64 * 255).abs().max() < 1 else 63


class Int8Matrix(nn.Module):
    """(bytes - zero) @ weightᵀ + bias, with the weight rounded to 8 bits, or 7 on older CPUs.

    It runs as a 1 x 1 convolution, which on AVX2 is quicker than oneDNN's matrix product.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor | None, zero: int, largest: int | None = None
    ) -> None:
        super().__init__()
        steps = weight.abs().amax(1).clamp(min=1e-12) / (largest or _largest_weight())
        rounded = (weight / steps[:, None]).round_()
        self.weight = nn.Buffer(rounded.to(torch.int8).contiguous()[:, :, None, None])
        self.steps = nn.Buffer(steps)
        self.bias = nn.Buffer((0 if bias is None else bias) - zero * steps * rounded.sum(1))
        self._packed: Tensor | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_packed": None}  # Each CPU packs in its own way.

    def forward(self, x: Tensor) -> Tensor:
        """batch x tokens x width."""
        image = x[None].permute(0, 3, 1, 2)
        if self._packed is None:
            self._packed = torch.ops.onednn.qconv_prepack(
                self.weight, self.steps, 1.0, 0, *_ONE_BY_ONE, list(image.shape)
            )
        zeros = torch.zeros(len(self.steps), dtype=torch.long)
        inputs = (image, 1.0, 0, self._packed, self.steps, zeros, self.bias, *_ONE_BY_ONE)
        y: Tensor = torch.ops.onednn.qconv_pointwise(*inputs, 1.0, 0, torch.float32, "none", [], "")
        return y.permute(0, 2, 3, 1)[0]
