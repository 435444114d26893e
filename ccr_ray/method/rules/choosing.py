"""From candidates to each class's rule, before any refinement."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ccr_ray.core.concepts import Concepts
from ccr_ray.core.errors import InputError
from ccr_ray.method.config import TrainConfig, recipe
from ccr_ray.method.initialization import resolve_auto
from ccr_ray.method.rules.detectors import Detectors, make_detectors
from ccr_ray.method.rules.selection import select
from ccr_ray.method.tensors import as_tensor
from ccr_ray.method.training_set import TrainingSet

_LISTED_A_CLASS = 8  # for a recipe without rules


@dataclass(frozen=True)
class Choice:
    detectors: Detectors
    merits: Tensor  # concepts x classes, in (0, 1] for a concept of that class's rule, or else 0


def choose_rules(data: TrainingSet, concepts: Concepts, config: TrainConfig, seed: int) -> Choice:
    assert config.rule_size
    config = resolve_auto(config, data, as_tensor(concepts.vectors))
    if config.discover == "auto":
        config = config.updated({"discover": 0})
    detectors = make_detectors(data, concepts, config)
    merits = select(detectors, data, config.rule_size)
    if not merits.any():
        raise InputError("Every concept is forbidden for every class. Allow some.")
    if concepts.origin == "vocabulary":
        kept = merits.any(dim=1).nonzero()[:, 0]
        detectors, merits = detectors.take(kept.tolist()), merits[kept]
    labels = concepts.labels and concepts.labels.only(data.rows.positions)
    model = replace(detectors.model, taught=labels.by_name() if labels else {})
    return Choice(replace(detectors, model=model), merits)


def shortlist(data: TrainingSet, vocabulary: Concepts) -> Concepts:
    """The phrases of a vocabulary that rules would have, for a recipe that weighs them all."""
    merits = select(make_detectors(data, vocabulary, recipe("rules")), data, _LISTED_A_CLASS)
    return vocabulary.take(torch.nonzero(merits.any(dim=1))[:, 0].tolist())
