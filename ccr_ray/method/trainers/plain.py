"""The method as its formulas read, with autograd and PyTorch's optimizers, on any device.

The fast trainers are tested against this one.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ccr_ray.method.batches import Batch
from ccr_ray.method.codes import soft_topk
from ccr_ray.method.projection import project
from ccr_ray.method.trainers.state import EPSILON, MOMENTUM, SQUARE_DECAY, Parameters, Setup, State


class PlainTrainer:
    def __init__(self, setup: Setup, state: State) -> None:
        self._setup = setup
        self._parameters = Parameters(*(p.detach().requires_grad_() for p in state.parameters))
        groups = [{"params": [parameter]} for parameter in self._parameters]
        self._optimizer: torch.optim.Optimizer
        if setup.config.optimizer == "sgd":
            self._optimizer = torch.optim.SGD(groups, momentum=MOMENTUM)
        else:
            self._optimizer = torch.optim.Adam(groups, betas=(MOMENTUM, SQUARE_DECAY), eps=EPSILON)
        # The optimizer keeps its moments in `state`, so that a checkpoint holds them.
        self._steps = [torch.zeros(()) for _ in groups]
        for p, m, v, step in zip(
            self._parameters, state.momenta, state.squares, self._steps, strict=True
        ):
            self._optimizer.state[p] = dict(momentum_buffer=m, exp_avg=m, exp_avg_sq=v, step=step)  # noqa: C408

    def run(self, draws: Tensor, schedule: Tensor) -> Tensor:
        for step in self._steps:
            step.fill_(schedule[0, 0].item() - 1)
        losses = [
            self._step(self._setup.batches.batch(draw), factor, width)
            for draw, (_, factor, width) in zip(draws, schedule.tolist(), strict=True)
        ]
        return torch.stack(losses).mean()

    def _loss(self, batch: Batch, width: float) -> Tensor:
        setup, (concepts, weights, bias, log_scales) = self._setup, self._parameters
        with torch.autocast(
            batch.x.device.type, torch.bfloat16, setup.config.precision != "float32"
        ):
            scores = batch.x @ concepts.T
        scores = scores.float() * log_scales.exp() if setup.config.scale_scores else scores.float()
        k = int(setup.coder.cut)
        codes = soft_topk(scores, k, width) if setup.soft else setup.coder(scores)
        logits = (codes * setup.batches.dropout_masks(batch)) @ weights + bias
        return cross_entropy(logits, batch.targets)

    def _step(self, batch: Batch, factor: float, width: float) -> Tensor:
        setup, (concepts, weights, _, _) = self._setup, self._parameters
        for group, rate in zip(self._optimizer.param_groups, setup.rates, strict=True):
            group["lr"] = rate * factor
        self._optimizer.zero_grad()
        with torch.enable_grad():
            loss = self._loss(batch, width)
            loss.backward()
        with torch.no_grad():
            if setup.config.weight_decay:
                weights.mul_(1 - setup.config.lr_head * factor * setup.config.weight_decay)
            self._optimizer.step()
            if setup.rates[0]:
                concepts.copy_(project(concepts, setup.anchors, setup.config.radius))
        return loss.detach()
