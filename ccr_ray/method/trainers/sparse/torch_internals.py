"""The one private part of PyTorch that ccr-ray uses. A test fails if it moves."""

from __future__ import annotations

import torch
from torch import Tensor

HAS_ONEDNN_PRODUCT = torch.backends.mkldnn.is_available() and hasattr(
    torch.ops.mkldnn, "_linear_pointwise"
)


def float32_product(x: Tensor, rows: Tensor) -> Tensor:
    """x·rowsᵀ. PyTorch's public product goes to MKL, which is slower on AMD processors."""
    if not HAS_ONEDNN_PRODUCT:
        return x @ rows.T
    product: Tensor = torch.ops.mkldnn._linear_pointwise(x, rows, None, "none", [], "")
    return product
