"""Drives the kernels. It computes what `PlainTrainer` does, to rounding."""

from __future__ import annotations

import math

import numba
import numpy as np
import torch
from torch import Tensor

from ccr_ray.method.batches import DRAWN, Batch
from ccr_ray.method.codes import RUNNERS_UP
from ccr_ray.method.projection import inner_radius, rim
from ccr_ray.method.trainers.sparse import forward
from ccr_ray.method.trainers.sparse.backward import update
from ccr_ray.method.trainers.sparse.torch_internals import float32_product
from ccr_ray.method.trainers.state import EPSILON, MOMENTUM, SQUARE_DECAY, Setup, State

_CODES = {
    "threshold": forward.THRESHOLD,
    "abs_threshold": forward.ABS_THRESHOLD,
    "topk": forward.TOPK,
}
_MOST_THREADS: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]


def score(x: Tensor, concepts: Tensor, precision: str) -> Tensor:
    """x·conceptsᵀ: the one dense product of a step."""
    if precision == "bfloat16":
        return x.bfloat16() @ concepts.bfloat16().T
    return float32_product(x, concepts)


class SparseTrainer:
    def __init__(self, setup: Setup, state: State) -> None:
        self._setup, self._state = setup, state
        self._groups = [
            tuple(tensor.numpy() for tensor in group)
            for group in zip(state.parameters, state.momenta, state.squares, strict=True)
        ]
        images, (concepts, classes) = setup.batches.size, state.parameters.weights.shape
        room = concepts
        if setup.coder.code == "topk":
            room = min(int(setup.coder.cut) + (RUNNERS_UP if setup.soft else 0), concepts)
        self.codes = forward.Codes(
            np.zeros(images, np.int32),
            np.zeros((images, room), np.int32),
            *np.zeros((3, images, room), np.float32),
        )
        self._errors = np.empty((images, classes), np.float32)
        self._losses = np.empty(images, np.float32)
        radius = setup.config.radius
        free = radius is None or radius >= 2
        self._rim = (-1.0, 0.0) if free else rim(inner_radius(radius or 0, torch.float32))
        self._threads = 1
        self._load_kernels()

    def run(self, draws: Tensor, schedule: Tensor) -> Tensor:
        self._threads = min(torch.get_num_threads(), _MOST_THREADS)
        numba.set_num_threads(self._threads)
        total = 0.0
        for draw, row in zip(draws, schedule.tolist(), strict=True):
            total += self._step(self._setup.batches.batch(draw), *row)
        return torch.tensor(total / len(draws))

    def _load_kernels(self) -> None:
        """Compile or load the kernels now, by a step that is undone, so that no epoch pays."""
        if not update.signatures:
            threads = torch.get_num_threads()
            draw = torch.zeros(DRAWN, self._setup.batches.size, dtype=torch.int64)
            with self._state.undone():
                self._step(self._setup.batches.batch(draw), 1.0, 0.0, 1.0)
            torch.set_num_threads(threads)  # Starting numba's threads resets OpenMP's count.

    def _step(self, batch: Batch, number: float, factor: float, width: float) -> float:
        setup, config, parameters = self._setup, self._setup.config, self._state.parameters
        scales = parameters.log_scales.exp().numpy()
        products = score(batch.x, parameters.concepts, config.precision)
        forward.forward(
            (products.view(torch.uint16) if products.dtype == torch.bfloat16 else products).numpy(),
            scales,
            _CODES[setup.coder.code],
            float(setup.coder.cut),
            width if setup.soft else 0.0,
            setup.batches.dropout.numpy(),
            batch.windows.numpy(),
            parameters.weights.numpy(),
            parameters.bias.numpy(),
            batch.targets.numpy(),
            self.codes,
            self._errors,
            self._losses,
            self._threads,
        )

        adam = config.optimizer == "adam"
        bias_correction = 1 / math.sqrt(1 - SQUARE_DECAY**number)
        step = factor / (1 - MOMENTUM**number) if adam else factor
        update(
            batch.x.numpy(),
            self._errors,
            self.codes,
            *self._groups,
            scales,
            torch.tensor(setup.rates).mul_(step).numpy(),
            np.float32(1 - config.lr_head * factor * config.weight_decay),
            (adam, *map(np.float32, (MOMENTUM, SQUARE_DECAY, bias_correction, EPSILON))),
            setup.anchors.numpy(),
            *self._rim,
            self._threads,
        )
        return float(self._losses.mean(dtype=np.float64))
