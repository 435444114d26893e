"""The arithmetic that images are embedded in, and how it is chosen."""

from __future__ import annotations

import logging
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.errors import InputError, suggest

if TYPE_CHECKING:
    import torch

    from ccr_ray.embedding.encoders.image_tower import ImageTower

log = logging.getLogger(__name__)

AUTO = "auto"
CHOICES = (AUTO, "float32", "bfloat16", "int8")
_MOST_EXACT_FIRST = ("float32", "float16", "bfloat16", "int8")
SAMPLE = 8  # images that each candidate embeds
_FEWEST_WORTH_MEASURING = 64
_LEAST_COSINE = 0.99  # median, to float32
_LEAST_SPEED_UP = 1.15


@dataclass(frozen=True)
class Precision:
    """Until it is measured, `auto` is float16 on a GPU and float32 on a CPU."""

    name: str = AUTO
    required: bool = False  # If not, a device that lacks it computes as under `auto`.

    @classmethod
    def of(cls, option: str, stored: Collection[str] = ()) -> Precision:
        """What `--precision` means beside vectors of these precisions, in a store or a model."""
        if option not in CHOICES:
            raise InputError(f"There is no --precision {option!r}. {suggest(option, CHOICES)}")
        return cls(most_exact(stored) or AUTO) if option == AUTO else cls(option, required=True)

    @classmethod
    def preferring(cls, name: str | None) -> Precision:
        """Any precision that vectors can be in, which includes a GPU's float16."""
        return cls(name if name in _MOST_EXACT_FIRST else cls.of(name or AUTO).name)

    def needs_measuring(self, tower: ImageTower, images: int) -> bool:
        return self.name == AUTO and tower.is_large and images >= _FEWEST_WORTH_MEASURING

    def on(self, tower: ImageTower, device: torch.device) -> str:
        """The precision that this comes to for `tower` on `device`."""
        default = "float16" if device.type == "cuda" else "float32"
        if self.name != "int8" or tower.has_int8:
            # float16 differs from float32 by little more than a store's own rounding.
            return default if self.name in (AUTO, "float16") else self.name
        if self.required:
            raise InputError(
                "--precision int8 needs a ViT encoder and an x86 CPU with AVX2. Leave it out to "
                "get the fastest precision that works here."
            )
        log.warning(
            "The earlier pictures were embedded in int8, which needs an x86 CPU with AVX2. These "
            "are embedded in %s, so probabilities will differ a little from those on such a CPU.",
            default,
        )
        return default

    def apply(self, tower: ImageTower, device: torch.device) -> ImageTower:
        """The float32 `tower` on `device` in this precision. int8 runs only on a CPU."""
        return tower.converted(self.on(tower, device), device)


def most_exact(precisions: Collection[str]) -> str | None:
    """The precision that stands for a mixture."""
    return next((name for name in _MOST_EXACT_FIRST if name in precisions), None)


def warn_of_idle_gpu() -> None:
    log.warning(
        "The pictures are embedded in int8, which runs only on CPUs, so the GPU stays idle. To "
        "use it, embed them all again with --precision float32 or bfloat16, or into a new store."
    )


@dataclass(frozen=True)
class Measurement:
    precision: str
    speed_up: float  # over float32
    cosine: float  # to float32, the median over the sample


def measure(
    tower: ImageTower, device: torch.device, pixels: NDArray[np.uint8]
) -> tuple[ImageTower, list[Measurement]]:
    """The tower in the fastest precision that stays close to float32 on these images."""
    best = Precision().apply(tower, device)
    candidates = _faster(tower, device)
    if device.type != "cpu" or not candidates or len(pixels) < 2:
        return best, []
    exact, seconds = _timed(best, pixels)
    found: list[Measurement] = []
    for name in candidates:
        candidate = tower.converted(name, device)
        vectors, taken = _timed(candidate, pixels)
        found.append(Measurement(name, seconds / taken, float(np.median((vectors * exact).sum(1)))))
        if choose(found) == name:
            best = candidate
    return best, found


def choose(measurements: list[Measurement]) -> str:
    """The candidates come most exact first, and each must clearly beat the one before it."""
    name, speed_up = "float32", 1.0
    for one in measurements:
        if one.cosine >= _LEAST_COSINE and one.speed_up >= _LEAST_SPEED_UP * speed_up:
            name, speed_up = one.precision, one.speed_up
    return name


def report(measurements: list[Measurement]) -> None:
    if measurements:
        figures = "; ".join(
            f"{m.precision} is {m.speed_up:.1f} times as fast, at a cosine of {m.cosine:.4f}"
            for m in measurements
        )
        log.info("Computing in %s. Against float32, %s.", choose(measurements), figures)


def _faster(tower: ImageTower, device: torch.device) -> list[str]:
    from ccr_ray.method.devices import has_bfloat16

    offered = {"bfloat16": has_bfloat16(device), "int8": tower.has_int8}
    return [name for name, there in offered.items() if there]


def _timed(tower: ImageTower, pixels: NDArray[np.uint8]) -> tuple[NDArray[np.float32], float]:
    """The first half warms up. The time is the processor's, which other programs disturb least."""
    parts, seconds = [], []
    for half in np.array_split(pixels, 2):
        began = time.process_time()
        parts.append(tower.encode(half))
        seconds.append((time.process_time() - began) / len(half))
    return np.concatenate(parts), max(min(seconds), 1e-9)
