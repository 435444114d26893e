"""Fitting the weights of rules, and refining their concepts, in plain PyTorch on any device.

A concept may move so as to lift or lower whole classes, which is what helps to tell them apart. It
pays for any move that reorders the images within a class, where only the picture can say which show
it. So refinement cannot buy accuracy with truth. A discovered pattern pays nothing, since nobody
has said what it means.
"""

from __future__ import annotations

import time
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from ccr_ray.method.batches import Batch, Batches
from ccr_ray.method.divergence import check_finite
from ccr_ray.method.model import Model
from ccr_ray.method.presence import log_odds, presence_code
from ccr_ray.method.projection import project
from ccr_ray.method.rules.choosing import Choice
from ccr_ray.method.rules.cuts import taught_cuts
from ccr_ray.method.rules.detectors import scores_of, without_erasure
from ccr_ray.method.rules.grounding import grounded_directions, showing
from ccr_ray.method.trainers.state import EPSILON, MOMENTUM, SQUARE_DECAY
from ccr_ray.method.training_set import TrainingSet

_FIRST_TOTAL = 4.0  # of a rule's weights
_MOST_BIAS = 1.0  # enough to settle a tie, and too little to be sure of a picture with no concept
_REORDERING = 1.2  # its price, against cross-entropy
_REACH = 0.01  # a concept's move for each image that shows it, so that it learns none by heart
_LEARNT = ("directions", "log_gains", "bias")


class RuleTraining:
    """Only the concepts that a rule has, or that people have labelled, are trained."""

    def __init__(self, data: TrainingSet, choice: Choice, seed: int) -> None:
        self._data, self._whole = data, replace(choice.detectors.model, seed=seed)
        self.config = config = self._whole.params
        wanted = choice.weights.any(dim=1) | choice.detectors.known.any(dim=0)
        self._trained = wanted.nonzero()[:, 0]
        self._first = first = choice.detectors.take(self._trained.tolist())
        self._batches = Batches(data, config, len(self._trained), seed)
        self._first_weights = _FIRST_TOTAL * choice.weights[wanted]
        self._reach = _REACH * showing(first).sum(dim=0)
        sources = map(first.model.source, first.model.concepts)
        self._prices = _REORDERING * self._reach.new_tensor([s != "discovered" for s in sources])
        self._refines = config.radius != 0 and config.lr_concepts > 0
        assert first.model.offsets is not None
        self._state = state = {
            "directions": first.model.anchors.clone(),
            "log_gains": torch.zeros_like(self._first_weights),  # on the first weights
            "bias": torch.zeros_like(first.model.bias),
            "scales": first.model.scales.clone(),
            "offsets": first.model.offsets.clone(),
        }
        for name in _LEARNT:
            state[f"{name}.momentum"], state[f"{name}.square"] = state[name].new_zeros(
                2, *state[name].shape
            )
        if self._refines:
            self._move(grounded_directions(first, data))
            self._keep_scale()
        self._grounded = state["directions"].clone()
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
        started, batches = time.perf_counter(), self._batches
        draws = enumerate(batches.draws(self.epochs_done), self.epochs_done * batches.per_epoch)
        loss = torch.stack([self._step(batches.batch(draw), step) for step, draw in draws]).mean()
        self.epochs_done += 1
        check_finite((loss + self._current().weights.sum()).item(), self.epochs_done, self.config)
        if self._refines:
            self._keep_scale()
        self._seconds += time.perf_counter() - started
        self._images += batches.per_epoch * batches.size
        return loss.item()

    def model(self) -> Model:
        part, whole = self._current(), self._whole
        changed = {
            name: getattr(whole, name).index_copy(0, self._trained, getattr(part, name))
            for name in ("concept_vectors", "scales", "offsets", "weights")
        }
        return replace(whole, bias=part.bias - part.bias.min(), **changed)

    def checkpoint(self) -> dict[str, Tensor]:
        return {name: tensor.clone() for name, tensor in self._state.items()}

    def restore(self, tensors: dict[str, Tensor], epochs_done: int) -> None:
        for name, tensor in self._state.items():
            tensor.copy_(tensors[name])
        self.epochs_done = epochs_done

    def _current(self, **changed: Tensor) -> Model:
        """The model of the trained concepts, for images from which any erasure is already out."""
        state = self._state | changed
        # A direction's move leaves its mean score alone, or it would act as a move of the cut.
        moved = state["directions"] - self._first.model.anchors
        assert self._first.model.contrasts is not None
        raised = moved @ self._data.region_mean * (1 - self._first.model.contrasts)
        return replace(
            without_erasure(self._first.model),
            concept_vectors=state["directions"],
            scales=state["scales"],
            offsets=state["offsets"] - raised * state["scales"],
            weights=self._first_weights * state["log_gains"].exp(),
            bias=_MOST_BIAS * state["bias"].sigmoid(),
        )

    def _loss(self, model: Model, batch: Batch, softness: float) -> Tensor:
        data, cuts, widths = self._data, model.cuts, model.widths
        assert cuts is not None
        assert widths is not None
        x = batch.x + self._batches.mean if data.regions is None else data.regions[batch.rows]
        odds = log_odds(model.unit_scores(x.float()), cuts, widths)
        codes = presence_code(odds, int(model.coder.cut), softness)
        logits = model.head(codes * self._batches.dropout_masks(batch))
        # The variance, within a class, of what the move adds to each concept's log odds.
        moves = (model.concept_vectors - self._grounded) * (model.scales / widths)[:, None]
        reordering = (moves @ data.within_class_axes).square().sum(dim=1) / len(data.classes)
        return cross_entropy(logits, batch.targets) + self._prices @ reordering

    def _step(self, batch: Batch, step: int) -> Tensor:
        """Adam, with rates that fall to zero."""
        config, state = self.config, self._state
        left = 1 - step / (self._batches.per_epoch * config.epochs)
        learnt = {
            name: state[name].detach().requires_grad_() for name in _LEARNT[not self._refines :]
        }
        with torch.enable_grad():
            loss = self._loss(self._current(**learnt), batch, config.softness * (0.2 + 0.8 * left))
            gradients = torch.autograd.grad(loss, list(learnt.values()))
        state["log_gains"] *= 1 - config.lr_head * left * config.weight_decay
        for name, gradient in zip(learnt, gradients, strict=True):
            momentum = state[f"{name}.momentum"].lerp_(gradient, 1 - MOMENTUM)
            square = state[f"{name}.square"].lerp_(gradient.square(), 1 - SQUARE_DECAY)
            size = (square / (1 - SQUARE_DECAY ** (step + 1))).sqrt() + EPSILON
            change = left * momentum / (1 - MOMENTUM ** (step + 1)) / size
            if name == "directions":
                self._move(state[name] - config.lr_concepts * change)
            else:
                state[name] -= config.lr_head * change
        return loss.detach()

    def _move(self, directions: Tensor) -> None:
        anchors = self._first.model.anchors
        moves = normalize(directions) - anchors
        moves *= (self._reach / moves.norm(dim=1).clamp_min(1e-9)).clamp_max(1)[:, None]
        self._state["directions"] = project(anchors + moves, anchors, self.config.radius)

    def _keep_scale(self) -> None:
        """Give each concept's scores their first spread, and its cut its first count of images.

        Refinement may change which images show a concept, but not how many. So it cannot stretch a
        concept over a whole class, and a cut keeps its meaning.
        """
        state, first, now = self._state, self._first, scores_of(self._current(), self._data)
        before, after = (s.std(dim=0, correction=0).clamp_min(1e-6) for s in (first.scores, now))
        stretch, counts = before / after, (first.odds > 0).sum(dim=0)
        state["scales"] *= stretch
        state["offsets"] *= stretch
        shift = _at_rank(first.scores, counts) - stretch * _at_rank(now, counts)
        model, cuts = first.model, first.model.cuts
        assert cuts is not None
        assert model.widths is not None
        # Labels may now tell apart what the anchor could not, and they have the last word.
        known = first.known & first.known.new_tensor(
            [n not in model.constraints.cuts for n in model.concepts]
        )
        taught = taught_cuts(
            stretch * now + shift, cuts, model.widths, first.shown, known, again=True
        )
        state["offsets"] += shift + cuts - taught


def _at_rank(scores: Tensor, counts: Tensor) -> Tensor:
    """For each concept, the score that `counts` images are above."""
    last = len(scores) - 1
    ranked = scores.T.topk(min(int(counts.max()), last) + 1, dim=1).values
    return ranked.gather(1, torch.stack([counts - 1, counts], dim=1).clamp(0, last)).mean(dim=1)
