"""Suggests phrases for the pairs of classes that a model confuses."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import torch

from ccr_ray.concepts.suggestions import Selection, suggest_phrases
from ccr_ray.core.problem import Problem, Rows
from ccr_ray.inputs.for_model import in_model_classes
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.model import Model
from ccr_ray.method.tensors import as_tensor, chunks
from ccr_ray.method.training_set import TrainingSet

_MOST_PAIRS = 10
_PHRASES_PER_PAIR = 6  # without --count


@dataclass(frozen=True)
class Confusion:
    classes: tuple[str, str]
    mistakes: int  # validation images of either class that were predicted as the other


def suggest_for_model(
    model: Model, problem: Problem, config: TrainConfig, *, count: int | None = None
) -> tuple[Selection, list[Confusion]]:
    """Validation images choose the pairs, and training images choose the phrases for them."""
    most = _MOST_PAIRS if count is None else max(count // _PHRASES_PER_PAIR, 1)
    confusions = confused_pairs(model, in_model_classes(model, problem.classes, problem.val), most)
    selection = suggest_phrases(
        TrainingSet.of(problem),
        problem.concepts,
        config,
        count=count or _PHRASES_PER_PAIR * len(confusions),
        pairs=[[problem.classes.index(name) for name in pair.classes] for pair in confusions],
        existing=model.as_concepts(),
    )
    return selection, confusions


def confused_pairs(model: Model, val: Rows, most: int) -> list[Confusion]:
    """The most confused pairs first. If the model makes no mistake, the closest pair."""
    # For each image, the probability of its strongest rival class against its label.
    doubts: dict[tuple[str, str], list[float]] = defaultdict(list)
    for rows in map(val.take, chunks(len(val))):
        logits, y = model.logits(rows), as_tensor(rows.y)[:, None]
        best, rivals = logits.scatter(1, y, -torch.inf).max(dim=1)
        chances = (best - logits.gather(1, y)[:, 0]).sigmoid().tolist()
        for *pair, chance in zip(rows.y.tolist(), rivals.tolist(), chances, strict=True):
            doubts[model.classes[min(pair)], model.classes[max(pair)]].append(chance)
    pairs = [Confusion(pair, sum(p > 0.5 for p in own)) for pair, own in doubts.items()]
    pairs.sort(key=lambda pair: (pair.mistakes, sum(doubts[pair.classes])), reverse=True)
    return [pair for pair in pairs[:most] if pair.mistakes] or pairs[:1]
