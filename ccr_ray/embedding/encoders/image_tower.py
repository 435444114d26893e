"""From pixels to an image's embedding and its regions', in any precision and on any device."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from ccr_ray.core.errors import InputError
from ccr_ray.core.regions import Grid
from ccr_ray.embedding.encoders import int8
from ccr_ray.embedding.encoders.preprocessing import Preprocessing
from ccr_ray.embedding.encoders.region_codec import RegionCodec, most_regions

# What one forward pass takes. A CPU is fastest while the activations fit its cache.
_CPU_PIXELS, _GPU_IMAGES = 4 * 224 * 224, 256
_LARGE = 20_000_000  # weights: every ViT-B, and not lite
_MOST_REGIONS_A_SIDE = 7
_GROUP = 4  # images that one thread embeds together: a quarter quicker than one by one

Outputs = tuple[Tensor, ...]


class ImageTower(nn.Module):
    """Pixels to unit vectors. It pickles, so a Ray worker needs no weights of its own."""

    mean: Tensor
    std: Tensor
    int8_is_verified = False  # True if a test with its real weights shows int8 near float32.

    def __init__(self, network: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.network, self.preprocessing = network, preprocessing
        for name, values in (("mean", preprocessing.mean), ("std", preprocessing.std)):
            self.register_buffer(name, 255 * torch.tensor(values).view(1, -1, 1, 1))
        self.precision = "float32"
        self._agreement: bool | None = None
        self.eval().requires_grad_(False)

    @property
    def is_large(self) -> bool:
        """Whether the network takes more time than decoding and start-up do."""
        return sum(tensor.numel() for tensor in self.network.state_dict().values()) >= _LARGE

    @property
    def has_regions(self) -> bool:
        return hasattr(self.network, "with_regions")

    @property
    def grid(self) -> Grid:
        """The regions' rows and columns. `Encoder.grid` says where they lie on an image."""
        patches = self._patch_grid()
        side = min(_MOST_REGIONS_A_SIDE, math.isqrt(most_regions(self._dim)))
        shrink = min(1, side / max(patches))
        return self.preprocessing.grid(*(max(1, round(count * shrink)) for count in patches))

    @property
    def codec(self) -> RegionCodec:
        return RegionCodec(len(self.grid), self._dim)

    @property
    def has_int8(self) -> bool:
        return int8.can_convert(self.network)

    def converted(self, precision: str, device: torch.device) -> ImageTower:
        """A copy of this float32 tower, in `precision` on `device`."""
        target = torch.device("cpu") if precision == "int8" else device
        there = self.mean.device.type == target.type
        network = self.network if there else copy.deepcopy(self.network).to(target)
        if precision == "int8":
            network = int8.to_int8(network)
        elif precision == "bfloat16":
            network = copy.deepcopy(network).to(torch.bfloat16)
        tower = copy.deepcopy(self, {id(self.network): network}).to(target)
        tower.precision = precision
        return tower

    def forward(self, pixels: Tensor) -> Tensor:
        """images x height x width x 3 in uint8, to images x dim. In float32 it traces to ONNX."""
        return functional.normalize(self.network(self.normalized(pixels)).float())

    def with_regions(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """`forward`, and images x regions x dim before `codec` rounds them. It traces too.

        A region's embedding is the network's own pooling of the patches under it, by their area.
        """
        grid, (rows, columns) = self.grid, self._patch_grid()
        network: Any = self.network
        x = self.normalized(pixels)
        areas = np.kron(_overlaps(grid.rows, rows), _overlaps(grid.columns, columns))
        shares = x.new_tensor(areas / areas.sum(axis=1, keepdims=True))
        pooled, regions = network.with_regions(x, shares)
        return functional.normalize(pooled.float()), functional.normalize(regions.float(), dim=-1)

    def normalized(self, pixels: Tensor | NDArray[np.uint8]) -> Tensor:
        """The network's input: images x 3 x height x width."""
        x = pixels if isinstance(pixels, Tensor) else torch.tensor(pixels, device=self.mean.device)
        x = (x.permute(0, 3, 1, 2).float() - self.mean) / self.std
        return x.bfloat16() if self.precision == "bfloat16" else x

    def encode(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        """images x height x width x 3, to images x dim."""
        vectors: NDArray[np.float32] = self._in_batches(lambda part: (self(part),), pixels)[0]
        return vectors

    def encode_regions(
        self, pixels: NDArray[np.uint8]
    ) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
        """`encode`, and each image's regions as a record of `codec`."""

        def packed(part: Tensor) -> Outputs:
            pooled, regions = self.with_regions(part)
            broken = ~regions.sum((1, 2)).isfinite()
            return pooled.masked_fill(broken[:, None], math.nan), self.codec.pack(regions)

        pooled, records = self._in_batches(packed, pixels)
        return pooled, records

    @property
    def _dim(self) -> int:
        network: Any = self.network
        return int(network.dim)

    def _patch_grid(self) -> tuple[int, int]:
        if not self.has_regions:
            raise InputError(
                "This encoder gives no regions, which `grounded` and --regions need. Use "
                "--encoder siglip2, or any plain ViT of CLIP or SigLIP."
            )
        network: Any = self.network
        size = network.patch_size
        return self.preprocessing.height // size, self.preprocessing.width // size

    def _in_batches(
        self, step: Callable[[Tensor], Outputs], pixels: NDArray[np.uint8]
    ) -> list[NDArray[Any]]:
        @torch.inference_mode()
        def run(batch: NDArray[np.uint8]) -> Outputs:
            x = torch.tensor(batch, device=self.mean.device)
            if self.precision != "float16":
                return step(x)
            with torch.autocast(x.device.type, torch.float16):
                outputs = step(x)
            # Some models overflow half precision on some images. Only those are computed again.
            if (broken := ~outputs[0].isfinite().all(1)).any():
                for output, exact in zip(outputs, step(x[broken]), strict=True):
                    output[broken] = exact
            return tuple(output.cpu() for output in outputs)

        threads = torch.get_num_threads()
        if self.precision in ("int8", "bfloat16") and not self.mean.is_cuda:
            with _single_threads() as pool:
                grouped = (
                    len(pixels) >= _GROUP * threads and pool.submit(self._groups_agree).result()
                )
                edge = len(pixels) - len(pixels) % _GROUP if grouped else 0
                groups = [pixels[at : at + _GROUP] for at in range(0, edge, _GROUP)]
                parts = list(pool.map(run, [*groups, *pixels[edge:, None]]))
        else:
            fitting = _CPU_PIXELS // (pixels.shape[1] * pixels.shape[2])
            size = _GPU_IMAGES if self.mean.is_cuda else max(fitting, threads)
            parts = [run(pixels[at : at + size]) for at in range(0, len(pixels), size)]
        return [torch.cat(column).cpu().numpy() for column in zip(*parts, strict=True)]

    @torch.inference_mode()
    def _groups_agree(self) -> bool:
        """Whether this CPU gives an image the same embedding in a group as alone."""
        if self._agreement is None:
            shape = (_GROUP, self.preprocessing.height, self.preprocessing.width, 3)
            noise = torch.from_numpy(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
            step = self.with_regions if self.has_regions else lambda x: (self(x),)
            # A pooling's last products have one row an image, and differ by a last bit at most.
            pairs = zip(step(noise), step(noise[-1:]), strict=True)
            self._agreement = all((group[-1:] - alone).abs().max() < 1e-6 for group, alone in pairs)
        return self._agreement


@contextmanager
def _single_threads() -> Iterator[ThreadPoolExecutor]:
    """A pool with as many threads as PyTorch has, each of which runs PyTorch single-threaded.

    The order of a sum depends on how many threads share it. Coarse rounding amplifies that
    last-bit difference, layer by layer, until embeddings would depend on the number of threads.
    """

    def use_one_thread() -> None:
        torch.get_num_threads()  # A thread's first call resets its count to the process's.
        torch.set_num_threads(1)

    threads = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(threads, initializer=use_one_thread) as pool:
            yield pool
    finally:
        torch.set_num_threads(threads)


def _overlaps(regions: int, patches: int) -> NDArray[np.float32]:
    """regions x patches along one side: the share of each patch that lies in each region.

    >>> _overlaps(2, 3).tolist()
    [[1.0, 0.5, 0.0], [0.0, 0.5, 1.0]]
    """
    edges = np.linspace(0, patches, regions + 1)[:, None]
    return np.diff((edges - np.arange(patches)).clip(0, 1), axis=0).astype(np.float32)
