"""Fitting the weights of rules, and refining their concepts, in plain PyTorch on any device."""

from __future__ import annotations

import time
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, normalize

from ccr_ray.method.batches import Batch, Batches
from ccr_ray.method.divergence import check_finite
from ccr_ray.method.model import Model
from ccr_ray.method.presence import log_odds, presence_code
from ccr_ray.method.projection import project
from ccr_ray.method.rules.choosing import Choice
from ccr_ray.method.rules.detectors import scores_of, without_erasure
from ccr_ray.method.training_set import TrainingSet

FIRST_TOTAL = 2.0
BIAS = 0.4
KEEP = 1.0
SHARPEN = 2.0
LABEL = 10.0
SOFT = 0.5
INIT = 1.0
SAT = 0.0


class RuleTraining:
    def __init__(self, data: TrainingSet, choice: Choice, seed: int) -> None:
        self._data, self._whole = data, replace(choice.detectors.model, seed=seed)
        self.config = config = self._whole.params
        self._trained = (choice.merits.any(dim=1) | choice.detectors.known.any(dim=0)).nonzero()[
            :, 0
        ]
        self._first = first = choice.detectors.take(self._trained.tolist())
        self._batches = Batches(data, config, len(self._trained), seed)
        self._first_weights = FIRST_TOTAL * normalize(
            choice.merits[self._trained] ** INIT * (choice.merits[self._trained] > 0), p=1, dim=0
        )
        self._targets = torch.where(
            first.known, first.shown.float(), (SHARPEN * first.odds).sigmoid()
        )
        self._trust = 1 + LABEL * first.known * (
            len(data) / 50 / first.known.sum(dim=0).clamp_min(1)
        ).clamp_min(0.1)
        self._counts = (first.odds > 0).sum(dim=0)
        assert first.model.offsets is not None
        self._state = {
            "directions": first.model.anchors.clone().requires_grad_(),
            "log_gains": torch.zeros_like(self._first_weights).requires_grad_(),
            "bias": torch.zeros_like(first.model.bias).requires_grad_(),
            "scales": first.model.scales.clone(),
            "offsets": first.model.offsets.clone(),
        }
        self._refines = config.radius != 0 and config.lr_concepts > 0
        self._rates = {
            "directions": config.lr_concepts * self._refines,
            "log_gains": config.lr_head,
            "bias": config.lr_head,
        }
        groups = [{"params": [self._state[name]]} for name in self._rates]
        self._optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99))
        for (
            name
        ) in self._rates:  # Made now and not at the first step, so that `restore` finds them.
            tensor = self._state[name]
            moments = {key: torch.zeros_like(tensor) for key in ("exp_avg", "exp_avg_sq")}
            self._optimizer.state[tensor] = {"step": torch.zeros(()), **moments}
        self.epochs_done, self._images, self._seconds = 0, 0, 0.0

    @property
    def finished(self) -> bool:
        return self.epochs_done >= self.config.epochs

    @property
    def cut(self) -> float:
        return self._whole.coder.cut

    @property
    def images_per_second(self) -> float:
        return self._images / self._seconds

    def run_epoch(self) -> float:
        started, batches, losses = time.perf_counter(), self._batches, []
        self._before = self._state["directions"].detach().clone()
        for step, draw in enumerate(batches.draws(self.epochs_done)):
            done = (self.epochs_done + step / batches.per_epoch) / self.config.epochs
            losses.append(self._step(batches.batch(draw), done))
        self.epochs_done += 1
        loss = torch.stack(losses).mean().item()
        check_finite(loss, self.epochs_done, self.config)
        if self._refines:
            self._keep_scale()
        self._seconds += time.perf_counter() - started
        self._images += batches.per_epoch * batches.size
        return loss

    def checkpoint(self) -> dict[str, Tensor]:
        tensors = {name: tensor.detach() for name, tensor in self._state.items()}
        for name in self._rates:
            tensors |= {
                f"{name}.{k}": v for k, v in self._optimizer.state[self._state[name]].items()
            }
        return tensors

    def restore(self, tensors: dict[str, Tensor], epochs_done: int) -> None:
        for name, tensor in self.checkpoint().items():
            tensor.copy_(tensors[name])
        self.epochs_done = epochs_done

    def _current(self) -> Model:
        state = self._state
        return replace(
            without_erasure(self._first.model),
            concept_vectors=state["directions"],
            scales=state["scales"],
            offsets=state["offsets"],
            weights=self._first_weights * state["log_gains"].exp(),
            bias=BIAS * state["bias"].sigmoid(),
        )

    def _step(self, batch: Batch, done: float) -> Tensor:
        for group, rate in zip(self._optimizer.param_groups, self._rates.values(), strict=True):
            group["lr"] = rate * (1 - done)
        self._optimizer.zero_grad()
        with torch.enable_grad():
            loss = self._loss(batch, done)
            loss.backward()
        self._optimizer.step()
        with torch.no_grad():
            self._state["log_gains"].mul_(
                1 - self.config.lr_head * (1 - done) * self.config.weight_decay
            )
            if self._refines:
                directions = self._state["directions"]
                directions.copy_(project(directions, self._first.model.anchors, self.config.radius))
        return loss.detach()

    def _loss(self, batch: Batch, done: float) -> Tensor:
        model, data = self._current(), self._data
        x = (
            batch.x + self._batches.mean
            if data.regions is None
            else data.regions[batch.rows].float()
        )
        shift = (
            (model.concept_vectors - self._before)
            @ data.region_mean
            * model.scales
            * (1 - model.contrasts)
        )
        odds = log_odds(model.unit_scores(x) - shift, model.cuts, model.widths)
        codes = presence_code(odds, int(model.coder.cut), self.config.softness * (1 - 0.8 * done))
        loss = cross_entropy(model.head(codes * self._batches.dropout_masks(batch)), batch.targets)
        if len(batch.rows):
            real = odds[len(odds) - len(batch.rows) :]
            each = binary_cross_entropy_with_logits(
                real, self._targets[batch.rows], self._trust[batch.rows], reduction="none"
            )
            loss = loss + KEEP * each.sum(dim=1).mean()
        return loss

    @torch.no_grad()
    def _keep_scale(self) -> None:
        state, first = self._state, self._first
        scores = scores_of(self._current(), self._data)
        stretch = first.scores.std(dim=0, correction=0).clamp_min(1e-6) / scores.std(
            dim=0, correction=0
        ).clamp_min(1e-6)
        state["scales"] *= stretch
        state["offsets"] *= stretch
        state["offsets"] += _at_rank(first.scores, self._counts) - stretch * _at_rank(
            scores, self._counts
        )

    @torch.no_grad()
    def model(self) -> Model:
        part, whole = self._current(), self._whole
        changed = {
            name: getattr(whole, name).index_copy(0, self._trained, getattr(part, name))
            for name in ("concept_vectors", "scales", "offsets", "weights")
        }
        return replace(whole, bias=part.bias - part.bias.min(), **changed)


def _at_rank(scores: Tensor, counts: Tensor) -> Tensor:
    last = len(scores) - 1
    ranked = scores.T.topk(min(int(counts.max()), last) + 1, dim=1).values
    return ranked.gather(1, torch.stack([counts - 1, counts], dim=1).clamp(0, last)).mean(dim=1)
