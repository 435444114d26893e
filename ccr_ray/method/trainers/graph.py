"""The GPU trainer: one step of fixed shapes, captured as a CUDA graph and replayed.

A step finds its own draw and schedule through a counter on the device, so the host only launches
replays and never waits within an epoch. Off CUDA the same step runs eagerly.
"""

from __future__ import annotations

import functools

import torch
from torch import Tensor

from ccr_ray.method.batches import DRAWN
from ccr_ray.method.codes import RUNNERS_UP, cut_shares, soft_cut
from ccr_ray.method.projection import project
from ccr_ray.method.trainers.state import EPSILON, MOMENTUM, SQUARE_DECAY, Parameters, Setup, State


class GraphTrainer:
    def __init__(self, setup: Setup, state: State) -> None:
        self._setup, self._state = setup, state
        self._dtype = torch.float32 if setup.config.precision == "float32" else torch.bfloat16
        device, batches = setup.anchors.device, setup.batches
        self._draws = torch.zeros(batches.per_epoch, DRAWN, batches.size, device=device).long()
        self._schedule = torch.ones(batches.per_epoch, 3, device=device)
        self._index = torch.zeros(1, dtype=torch.int64, device=device)
        self._loss = torch.zeros((), device=device)
        self._launch = self._capture().replay if device.type == "cuda" else self._step

    def run(self, draws: Tensor, schedule: Tensor) -> Tensor:
        self._draws[: len(draws)] = draws
        self._schedule[: len(schedule)] = schedule
        self._index.zero_()
        self._loss.zero_()
        for _ in range(len(draws)):
            self._launch()
        return self._loss / len(draws)

    def _capture(self) -> torch.cuda.CUDAGraph:
        with self._state.undone():  # cuBLAS must have run once on a side stream before a capture.
            side = _side_stream(torch.cuda.current_device())
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                self._step()
            torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        # In the default mode, a CUDA call from another thread of a Ray worker ends the capture.
        with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            self._step()
        return graph

    def _step(self) -> None:
        setup, (concepts, weights, bias, log_scales) = self._setup, self._state.parameters
        batch = setup.batches.batch(self._draws.index_select(0, self._index)[0])
        number, factor, width = self._schedule.index_select(0, self._index)[0]
        self._index += 1

        # Scaling the concepts, not the scores, spares a pass over images x concepts.
        scales = log_scales.exp()[:, None]
        x, head = batch.x.to(self._dtype), weights.to(self._dtype)
        scores = x @ (concepts * scales).to(self._dtype).T
        if setup.coder.code == "topk":
            kept, values, gates = self._top(scores, width)
            slopes = gates * setup.batches.dropout[batch.windows[:, None] + kept]
            codes = scores.zero_().scatter_(1, kept, (values * slopes).to(self._dtype))
        else:
            sizes = scores.abs() if setup.coder.code == "abs_threshold" else scores
            slopes = setup.batches.dropout_masks(batch).to(self._dtype) * (sizes > setup.coder.cut)
            codes = scores.mul_(slopes)

        log_p = (codes @ head).float().add_(bias).log_softmax(dim=1)
        self._loss -= (log_p * batch.targets).sum() / len(x)
        errors = (log_p.exp() * batch.targets.sum(dim=1, keepdim=True) - batch.targets) / len(x)
        low = errors.to(self._dtype)
        to_weights, to_scores = (codes.T @ low).float(), low @ head.T
        if setup.coder.code == "topk":
            passed = to_scores.gather(1, kept) * slopes
            if setup.soft:
                to_gates = passed * values * (1 - gates) / width
                passed += to_gates - cut_shares(gates) * to_gates.sum(dim=1, keepdim=True)
            to_scores = codes.scatter_(1, kept, passed.to(self._dtype))  # zero everywhere else
        else:
            to_scores.mul_(slopes)
        to_concepts = (to_scores.T @ x).float().mul_(scales)
        to_scales = (to_concepts * concepts).sum(dim=1)

        weights.mul_(1 - factor * (setup.config.lr_head * setup.config.weight_decay))
        self._descend(Parameters(to_concepts, to_weights, errors.sum(0), to_scales), number, factor)
        if setup.rates[0]:
            concepts.copy_(project(concepts, setup.anchors, setup.config.radius))

    def _top(self, scores: Tensor, width: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each image's kept concepts, their scores and their gates."""
        k = int(self._setup.coder.cut)
        if not self._setup.soft:
            values, kept = scores.topk(k, dim=1, sorted=False)
            return kept, values.float(), torch.ones_like(values).float()
        values, kept = scores.topk(min(k + RUNNERS_UP, scores.shape[1]), dim=1)
        return kept, values.float(), ((values - soft_cut(values.float(), k)) / width).sigmoid()

    def _descend(self, gradients: Parameters, number: Tensor, factor: Tensor) -> None:
        state, adam = self._state, self._setup.config.optimizer == "adam"
        if adam:
            factor, bias_correction = factor / (1 - MOMENTUM**number), 1 - SQUARE_DECAY**number
        for parameter, gradient, momentum, square, rate in zip(
            state.parameters,
            gradients,
            state.momenta,
            state.squares,
            self._setup.rates,
            strict=True,
        ):
            if not rate:
                continue
            if adam:
                momentum.lerp_(gradient, 1 - MOMENTUM)
                square.mul_(SQUARE_DECAY).addcmul_(gradient, gradient, value=1 - SQUARE_DECAY)
                direction = momentum / (square / bias_correction).sqrt_().add_(EPSILON)
            else:
                direction = momentum.mul_(MOMENTUM).add_(gradient)
            parameter.addcmul_(direction, factor, value=-rate)


@functools.cache
def _side_stream(device: int) -> torch.cuda.Stream:
    """One for all trainings: cuBLAS keeps a workspace for every stream that it has run on."""
    return torch.cuda.Stream(device)
