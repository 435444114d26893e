"""Phrases for the pairs of classes that a model mistakes for each other."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from ccr_ray.concepts.suggestions import Selection, suggest_phrases
from ccr_ray.core.errors import InputError, some
from ccr_ray.core.problem import Problem, Rows
from ccr_ray.inputs.for_model import in_model_classes, warn_of_other_val
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.model import Model
from ccr_ray.method.tensors import as_tensor, chunks
from ccr_ray.method.training_set import TrainingSet

_MOST_PAIRS = 10
_PHRASES_A_PAIR = 6  # without --count


@dataclass(frozen=True)
class Confusion:
    classes: tuple[str, str]
    mistakes: int  # validation images of either that the model took for the other


def suggest_for_model(
    model: Model, problem: Problem, config: TrainConfig, *, count: int | None = None
) -> tuple[Selection, list[Confusion]]:
    """New phrases for each class of each pair. The validation images only name the pairs."""
    if odd := sorted(set(problem.classes) ^ set(model.classes)):
        raise InputError(f"The data and the model differ in their classes: {some(odd)}.")
    warn_of_other_val(model, problem.val)
    most = _MOST_PAIRS if count is None else max(count // _PHRASES_A_PAIR, 1)
    confusions = confused_pairs(model, in_model_classes(model, problem.classes, problem.val), most)
    selection = suggest_phrases(
        TrainingSet.of(problem),
        problem.concepts,
        config,
        count=count or _PHRASES_A_PAIR * len(confusions),
        pairs=[[problem.classes.index(name) for name in pair.classes] for pair in confusions],
        existing=model.as_concepts(),
    )
    return selection, confusions


def confused_pairs(model: Model, val: Rows, most: int) -> list[Confusion]:
    """The worst first. Only where the model makes no mistake is it the pair that comes nearest."""
    count = len(model.classes)
    pairs, margins = [], []
    for part in chunks(len(val)):
        logits, y = model.logits(val.take(part)), as_tensor(val.y[part])[:, None]
        rival_logit, rival = logits.scatter(1, y, -torch.inf).max(dim=1, keepdim=True)
        pairs.append(torch.minimum(y, rival) * count + torch.maximum(y, rival))
        margins.append(logits.gather(1, y) - rival_logit)
    codes, pair = torch.cat(pairs).flatten().unique(return_inverse=True)
    margin = torch.cat(margins).flatten()
    mistakes = torch.bincount(pair[margin < 0], minlength=len(codes)).tolist()
    doubts = torch.bincount(pair, weights=torch.sigmoid(-margin)).tolist()
    order = sorted(range(len(codes)), key=lambda at: (-mistakes[at], -doubts[at]))
    worst = [at for at in order[:most] if mistakes[at]] or order[:1]
    indices = (divmod(int(codes[at]), count) for at in worst)
    return [
        Confusion((model.classes[a], model.classes[b]), mistakes[at])
        for at, (a, b) in zip(worst, indices, strict=True)
    ]
