"""Packs an image's regions into few enough bytes to store. The rule depends on no data set.

In each dimension, the range from the image's lowest region to its highest is cut into equal
steps, and a value is stored as the number of its step. So what all regions share costs nothing,
and a dimension that varies widely does not coarsen the others.

A record is each dimension's two ends as int8, and then the step numbers, as many to a byte as it
takes to fit. Regions are unit vectors, so their scale is not stored.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

# For a record and the pooled vector. Of 16,000 bytes an image, the rest is left for the index.
_BYTES = 15_700
_STEPS = {1: 256, 2: 16, 3: 6, 4: 4}  # values to a byte -> the steps that each can then have
_IMAGES_AT_ONCE = 8  # whose float32 values fit a CPU's cache


def most_regions(dim: int) -> int:
    """How many regions of this width fit a record."""
    return max(1, _bytes_for_steps(dim) * max(_STEPS) // dim)


def _bytes_for_steps(dim: int) -> int:
    return _BYTES - 4 * dim  # the two ends, and the pooled float16


@dataclass(frozen=True)
class RegionCodec:
    regions: int
    dim: int

    @property
    def per_byte(self) -> int:
        needed = math.ceil(self.regions * self.dim / max(1, _bytes_for_steps(self.dim)))
        return min(needed, max(_STEPS))

    @property
    def steps(self) -> int:
        return _STEPS[self.per_byte]

    @property
    def size(self) -> int:
        """Of one image's record, in bytes."""
        return 2 * self.dim + math.ceil(self.regions * self.dim / self.per_byte)

    def rounded(self, x: Tensor) -> Tensor:
        """What `unpack(pack(x))` gives, in float32 and in operations that trace to ONNX."""
        return self._restore(*self._quantize(x))

    def pack(self, x: Tensor) -> Tensor:
        """images x regions x dim in float32, to images x `size` bytes."""
        low, high, step_numbers = self._quantize(x)
        digits = step_numbers.flatten(1)
        digits = functional.pad(digits, (0, -digits.shape[1] % self.per_byte))
        places = digits.unflatten(1, (self.per_byte, -1)).unbind(1)
        packed = torch.stack([part * self.steps**at for at, part in enumerate(places)]).sum(0)
        ends = torch.cat([low, high], 2).flatten(1).to(torch.int8)
        return torch.cat([ends.view(torch.uint8), packed.byte()], 1)

    def unpack(self, records: NDArray[np.uint8]) -> NDArray[np.float16]:
        """images x `size` bytes, to images x regions x dim, unit along the last axis."""
        result = torch.empty(len(records), self.regions, self.dim, dtype=torch.float16)
        for at in range(0, len(records), _IMAGES_AT_ONCE):
            part = records[at : at + _IMAGES_AT_ONCE]
            ends, packed = np.split(part, [2 * self.dim], 1)
            low, high = torch.tensor(ends.view(np.int8)).float()[:, None].chunk(2, 2)
            digits = np.empty((len(part), self.per_byte, packed.shape[1]), np.uint8)
            for place in range(self.per_byte - 1):
                rest = packed // self.steps
                digits[:, place], packed = packed - rest * self.steps, rest
            digits[:, -1] = packed
            step_numbers = torch.from_numpy(digits).flatten(1)[:, : self.regions * self.dim]
            step_numbers = step_numbers.float().unflatten(1, (self.regions, self.dim))
            result[at : at + len(part)] = self._restore(low, high, step_numbers)
        return result.numpy()

    def _quantize(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        low, high = x.amin(1, keepdim=True), x.amax(1, keepdim=True)
        scale = torch.maximum(-low, high).amax(2, keepdim=True).clamp(min=1e-12) / 127
        low, high = (low / scale).round(), (high / scale).round()
        share = (x / scale - low) / (high - low).clamp(min=1)
        return low, high, (share * self.steps).floor().clamp(0, self.steps - 1)

    def _restore(self, low: Tensor, high: Tensor, step_numbers: Tensor) -> Tensor:
        step = (high - low) / self.steps
        return functional.normalize(step_numbers * step + (low + step / 2), dim=-1)
