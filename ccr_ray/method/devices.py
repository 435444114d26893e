"""Which device to compute on, and what it can do."""

from __future__ import annotations

import functools
import logging

import torch

log = logging.getLogger(__name__)


@functools.cache
def best_device() -> torch.device:
    """CUDA if a kernel runs there, since PyTorch also lists GPUs that it was not built for."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    try:
        (torch.ones(1, device="cuda") + 1).item()
    except Exception as error:  # PyTorch's type depends on the stage at which it fails.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        log.warning("PyTorch cannot use this GPU (%s). Using the CPU's cores instead.", cause)
        return torch.device("cpu")
    return torch.device("cuda")


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    units = ("avx512_bf16", "amx_bf16", "bf16")  # The last is ARM's.
    return device.type == "cpu" and any(map(torch.cpu.get_capabilities().get, units))
