"""Rules from one loss: the class's cross-entropy, plus each concept's agreement with its meaning.

Directions, cuts and weights learn together, and a class's rule is what pruning leaves of its
candidates. Batches are read from the store as they are drawn, so any training image can be.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torch.optim.adamw import adamw

from ccr_ray.core.concepts import Concepts
from ccr_ray.method.codes import presence_code
from ccr_ray.method.config import DISCOVER, TrainConfig
from ccr_ray.method.epochs import Training
from ccr_ray.method.model import Model
from ccr_ray.method.names import with_verdict
from ccr_ray.method.projection import project
from ccr_ray.method.rules.advice import advice_on_rules
from ccr_ray.method.rules.candidates import best, class_mask
from ccr_ray.method.rules.patterns import NEW, numbered
from ccr_ray.method.rules.start import SURPLUS, Start, make_start
from ccr_ray.method.sample import Labels, Sample, more_steps
from ccr_ray.method.scoring import image_scores
from ccr_ray.method.tensors import REGION_CHUNK, as_tensor, chunks

_BATCHES = 40  # in an epoch of a small training set
_FIRST_WEIGHT, _LEAST_WEIGHT = 0.5, 0.01
_FIDELITY = 10.0  # at `fidelity` 1, where the two terms of the loss pull about equally
_ANCHOR_LABELS = 10.0  # A labelled concept's other images together count as this many labels.
_FEW = 20  # images a class, up to which synthetic differences have their full size
_ADAM: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "amsgrad": False,
    "maximize": False,
}

Batch = NDArray[np.int64]


class RuleTraining(Training):
    """All random numbers come from NumPy, so every device draws the same batches."""

    def __init__(self, sample: Sample, concepts: Concepts, config: TrainConfig, seed: int) -> None:
        self.config = config = _without_auto(config, sample, concepts)
        self._sample, self._given_labels, self._seed = sample, concepts.labels, seed % 2**32
        self._per_epoch = max(config.min_batches, more_steps(_BATCHES, len(sample.data)))
        self._begin(make_start(sample, concepts, config, seed))
        self.cut = config.length or 0
        self.images_per_epoch = self._per_epoch * int(config.batch_size)

    def _begin(self, start: Start) -> None:
        self._start = start
        self._first = first = start.model.take(start.trained.tolist())
        self._labels = labels = Labels.of(self._given_labels, self._sample, first.concepts)
        self._in_rule, self._fixed = start.worth > 0, class_mask(first.constraints.fixed, first)
        self._unnamed = first.cuts.new_tensor([[not first.has_name(n)] for n in first.concepts]) > 0
        self._cut_moves = first.cuts.new_tensor(
            [n not in first.constraints.cuts for n in first.concepts]
        )
        self._target_differences = self._sample.within_classes(start.targets.float())
        self._mean_differences = self._sample.within_classes(self._sample.image_means)

        # Each concept's labels and its anchor share one vote, of which more labels take more.
        counts = torch.zeros_like(first.cuts)
        counts[labels.columns] = counts.new_tensor(labels.known.sum(axis=0))
        votes = _ANCHOR_LABELS * start.holds
        self._label_weights = self._cut_moves / (counts + votes)
        self._anchor_weights = torch.where(counts > 0, votes / (counts + votes), start.holds)
        self._anchor_weights = self._anchor_weights.where(self._cut_moves > 0, 1)

        self._parameters = {
            "directions": first.anchors.clone().requires_grad_(),
            "shifts": torch.zeros_like(first.cuts, requires_grad=True),  # of cuts, in widths
            "bias": torch.zeros_like(first.bias, requires_grad=True),
            "head": (_FIRST_WEIGHT * self._in_rule).requires_grad_(),
        }
        self._moments = {
            f"{name}.{moment}": parameter.new_zeros(() if moment == "step" else parameter.shape)
            for name, parameter in self._parameters.items()
            for moment in ("exp_avg", "exp_avg_sq", "step")
        }

    def _train_epoch(self) -> tuple[float, list[Tensor]]:
        steps = self._per_epoch * self.config.epochs
        batches, rng = self._draw(self.epochs_done)
        labelled = self._labels.batches(rng, *batches.shape)
        losses = []
        for step, rows in enumerate(batches, self.epochs_done * self._per_epoch):
            live = self._in_rule.any(dim=1).nonzero()[:, 0]
            with torch.enable_grad():
                loss = self._loss(rows, next(labelled), live, rng)
            gradients = torch.autograd.grad(loss, list(self._parameters.values()))
            with torch.no_grad():
                self._descend(gradients, 1 - step / steps)
                directions, anchors = self._parameters["directions"], self._first.anchors
                directions[live] = project(directions[live], anchors[live], self.config.radius)
                self._parameters["head"].clamp_(min=0)
                if 2 * step < steps:
                    self._prune(min(2 * (step + 1) / steps, 1))
            losses.append(loss.detach())
        return torch.stack(losses).mean().item(), list(self._parameters.values())

    def _descend(self, gradients: tuple[Tensor, ...], pace: float) -> None:
        """One step of AdamW. The class of that name would cost each process a second of imports."""
        config = self.config
        for (name, parameter), gradient in zip(self._parameters.items(), gradients, strict=True):
            adamw(
                [parameter],
                [gradient.contiguous()],
                [self._moments[f"{name}.exp_avg"]],
                [self._moments[f"{name}.exp_avg_sq"]],
                [],
                [self._moments[f"{name}.step"]],
                lr=pace * (config.lr_concepts if name == "directions" else config.lr_head),
                weight_decay=config.weight_decay * (name == "head"),
                fused=True,
                **_ADAM,
            )

    def _loss(
        self,
        rows: Batch,
        labelled: tuple[Batch, NDArray[np.float64]],
        live: Tensor,
        rng: np.random.Generator,
    ) -> Tensor:
        config, sample = self.config, self._sample
        odds = self._odds(rows, live)
        # Another image's difference from its class makes this one into a new image of its own.
        others = rng.integers(len(sample), size=len(rows))
        noisy = odds + float(config.synthetic) * self._differences(others, live)
        codes = presence_code(noisy, config.length or len(live), config.softness)
        if config.dropout:
            codes = codes * odds.new_tensor(rng.random(codes.shape) >= config.dropout)
            codes = codes / (1 - config.dropout)
        logits = codes @ self._weights()[live] + self._parameters["bias"].sigmoid()
        wrong_class = cross_entropy(logits, sample.data.y[as_tensor(rows)])

        if len(sample) < len(sample.data):  # Only the sampled images have targets.
            rows = others[:REGION_CHUNK]
            odds = self._odds(sample.rows[rows], live)
        targets = self._start.targets[rows][:, live].float().sigmoid()
        weights = self._anchor_weights[live] / len(rows)
        misfit = binary_cross_entropy_with_logits(odds, targets, weights, reduction="sum")

        misfit = misfit + self._label_misfit(*labelled, live)
        return wrong_class + config.fidelity * _FIDELITY * misfit / len(live)

    def _label_misfit(
        self, numbers: Batch, stands_for: NDArray[np.float64], live: Tensor
    ) -> Tensor:
        labels = self._labels
        columns = np.isin(labels.columns, live.cpu().numpy())
        if not columns.any():
            return self._label_weights.new_zeros(())
        taught = live.new_tensor(labels.columns[columns])
        odds = self._odds(labels.rows[numbers], taught)
        shown = odds.new_tensor(labels.shown[numbers][:, columns])
        weights = odds.new_tensor(labels.known[numbers][:, columns] * stands_for[:, None])
        weights *= self._label_weights[taught]
        return binary_cross_entropy_with_logits(odds, shown, weights, reduction="sum")

    def _odds(self, rows: Batch, some: Tensor) -> Tensor:
        """Those of `some` candidates, as `model` would give them."""
        first, directions = self._first, self._parameters["directions"][some]
        scores = image_scores(self._sample.read(rows), directions, first.contrasts[some])
        offsets, cuts = self._offsets_and_cuts(directions, some)
        return (scores * first.scales[some] + offsets - cuts) / first.widths[some]

    def _differences(self, images: Batch, some: Tensor) -> Tensor:
        """How these sampled images differ from their classes, in log odds."""
        first = self._first
        moves = self._parameters["directions"][some] - first.anchors[some]
        moved = (
            self._mean_differences[images]
            @ moves.T
            * ((1 - first.contrasts) * first.scales / first.widths)[some]
        )
        return self._target_differences[images][:, some] + moved

    def _offsets_and_cuts(self, directions: Tensor, some: Tensor) -> tuple[Tensor, Tensor]:
        """A direction's move leaves its mean score alone, or it would also move the cut."""
        first, shifts = self._first, self._parameters["shifts"] * self._cut_moves
        raised = (directions - first.anchors[some]) @ self._sample.mean
        offsets = first.offsets[some] - raised * ((1 - first.contrasts) * first.scales)[some]
        return offsets, (first.cuts + shifts * first.widths)[some]

    def _weights(self) -> Tensor:
        """A concept that a person has put in a rule keeps some weight, whatever training finds."""
        return self._parameters["head"] * self._in_rule + _LEAST_WEIGHT * self._fixed

    def _prune(self, done: float) -> None:
        """Rules shrink evenly to `rule_size`, and keep the concepts that contribute most."""
        config, room = self.config, SURPLUS - (SURPLUS - 1) * done
        worth = (self._parameters["head"] + _LEAST_WEIGHT) * self._in_rule * self._start.worth
        patterns = best(worth * self._unnamed, math.ceil(room * int(config.discover)))
        worth *= ~self._unnamed | patterns
        kept = best(worth, math.ceil(room * (config.rule_size or 0)))
        if done == 1:
            kept &= worth >= config.min_gain * worth.amax(dim=0)
        self._in_rule = kept | self._fixed

    def _draw(self, epoch: int) -> tuple[Batch, np.random.Generator]:
        """The epoch's batches of rows, and the generator for its other random numbers."""
        rng, y = np.random.default_rng([self._seed, epoch]), self._sample.data.rows.y
        balanced = self.config.class_weights == "balanced"
        chances = 1 / np.bincount(y)[y] if balanced else np.ones(len(y))
        shape = self._per_epoch, int(self.config.batch_size)
        return rng.choice(len(y), shape, p=chances / chances.sum()), rng

    @torch.no_grad()
    def model(self) -> Model:
        whole, weights, sample = self._start.model, self._weights(), self._sample
        if self.finished:
            # The soft cut of training can weigh a concept that no image of the class has.
            live, found = weights.any(dim=1).nonzero()[:, 0], torch.zeros_like(self._start.targets)
            for part in chunks(len(sample), REGION_CHUNK):
                found[part, live] = (self._odds(sample.rows[part], live) > 0).to(found.dtype)
            weights = weights * ((sample.class_means(found.float()).T > 0) | self._fixed)
        used = weights.any(dim=1).nonzero()[:, 0]  # The others go back to where they started.
        directions, bias = self._parameters["directions"][used], self._parameters["bias"].sigmoid()
        offsets, cuts = self._offsets_and_cuts(directions, used)
        learnt = {"concept_vectors": directions, "offsets": offsets, "cuts": cuts}
        changed = {
            name: getattr(whole, name).index_copy(0, self._start.trained[used], values)
            for name, values in (learnt | {"weights": weights[used]}).items()
        }
        model = replace(whole, bias=bias - bias.min(), **changed)
        is_offered = whole.origin == "vocabulary"
        uses = enumerate(zip(model.concepts, model.in_use.tolist(), strict=True))
        kept = [at for at, (name, use) in uses if use or not (is_offered or name.startswith(NEW))]
        model = with_verdict(numbered(model.take(kept or [int(self._start.trained[0])])))
        if not self.finished:
            return model
        drawn = (self._draw(epoch)[0].ravel() for epoch in range(self.epochs_done))
        seen = len(np.unique(np.concatenate([sample.rows, *drawn])))
        warnings = [*model.warnings, *advice_on_rules(model, sample, found[:, used] > 0)]
        return replace(model, images_seen=seen, warnings=warnings)

    def checkpoint(self) -> dict[str, Tensor]:
        tensors = self._start.tensors() | {"in_rule": self._in_rule}
        tensors |= self._parameters | self._moments
        return {name: tensor.detach().clone() for name, tensor in tensors.items()}

    def restore(self, tensors: dict[str, Tensor], epochs_done: int) -> None:
        self._begin(Start.of(tensors, self._sample.device))
        self._in_rule, self.epochs_done = tensors["in_rule"].to(self._sample.device), epochs_done
        for name, tensor in (self._parameters | self._moments).items():
            tensor.detach().copy_(tensors[name])


def _without_auto(config: TrainConfig, sample: Sample, concepts: Concepts) -> TrainConfig:
    """`config` with a value in the place of each `auto` that rules use."""
    # A batch should hold most classes. Pooled images cost so little that it may as well be large.
    size = min(max(2 ** round(math.log2(len(sample.classes))), 64), 256) if config.regions else 256
    discover = DISCOVER if concepts.origin == "vocabulary" else 0
    synthetic = round(min(_FEW * int((sample.counts > 0).sum()) / len(sample.data), 1), 2)
    values = {"batch_size": size, "discover": discover, "dispersion": 1.0, "synthetic": synthetic}
    return config.updated({n: value for n, value in values.items() if getattr(config, n) == "auto"})
