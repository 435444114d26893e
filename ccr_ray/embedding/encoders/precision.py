"""The numeric precision in which images are embedded. By default the hardware decides it."""

from __future__ import annotations

import logging
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ccr_ray.core.errors import InputError, suggest

if TYPE_CHECKING:
    import torch

    from ccr_ray.embedding.encoders.image_tower import ImageTower

log = logging.getLogger(__name__)

AUTO = "auto"
CHOICES = (AUTO, "float32", "bfloat16", "int8")
_MOST_EXACT_FIRST = ("float32", "float16", "bfloat16", "int8")


@dataclass(frozen=True)
class Precision:
    name: str = AUTO
    required: bool = False  # Otherwise a device that lacks it uses float32, or float16 on a GPU.

    @classmethod
    def of(cls, option: str, stored: Collection[str] = ()) -> Precision:
        """What `--precision` means for a store or a model whose vectors have `stored` ones."""
        if option not in CHOICES:
            raise InputError(f"There is no --precision {option!r}. {suggest(option, CHOICES)}")
        return cls(most_exact(stored) or AUTO) if option == AUTO else cls(option, required=True)

    def on(self, tower: ImageTower, device: torch.device) -> str:
        """The precision to use for `tower` on `device`. It depends on no image and no timing."""
        from ccr_ray.method.devices import has_bfloat16  # It imports PyTorch.

        # float16 differs from float32 by little more than a store's own rounding.
        exact = "float16" if device.type == "cuda" else "float32"
        if self.name == AUTO and device.type == "cpu" and tower.is_large:
            if has_bfloat16(device):
                return "bfloat16"
            return "int8" if tower.has_int8 and tower.int8_is_verified else exact
        if self.name != "int8" or tower.has_int8:
            return exact if self.name in (AUTO, "float16") else self.name
        if self.required:
            raise InputError(
                "--precision int8 needs a ViT encoder and an x86 CPU with AVX2. Leave it out to "
                "get a precision that works here."
            )
        log.warning(
            "The earlier images were embedded in int8, which needs an x86 CPU with AVX2. These "
            "are embedded in %s, so probabilities will differ a little from those on such a CPU.",
            exact,
        )
        return exact

    def apply(self, tower: ImageTower, device: torch.device) -> ImageTower:
        """The float32 `tower` on `device` in this precision. int8 runs only on a CPU."""
        return tower.converted(self.on(tower, device), device)


def most_exact(precisions: Collection[str]) -> str | None:
    """The precision that is recorded for a mixture of these."""
    return next((name for name in _MOST_EXACT_FIRST if name in precisions), None)


def warn_of_idle_gpu() -> None:
    log.warning(
        "The images are embedded in int8, which runs only on CPUs, so the GPU stays idle. To "
        "use it, embed them all again with --precision float32 or bfloat16, or into a new store."
    )
