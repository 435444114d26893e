"""From candidates to each class's rule, before any refinement: words first, then patterns."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from ccr_ray.core.concepts import Concepts
from ccr_ray.core.errors import InputError
from ccr_ray.method.config import DISCOVER, TrainConfig, recipe
from ccr_ray.method.initialization import resolve_auto
from ccr_ray.method.rules.advice import advice
from ccr_ray.method.rules.cuts import first_cuts
from ccr_ray.method.rules.detectors import Detectors, make_detectors
from ccr_ray.method.rules.discovery import discover
from ccr_ray.method.rules.patterns import keeping, with_found
from ccr_ray.method.rules.selection import class_mask, elsewhere, select
from ccr_ray.method.tensors import as_tensor
from ccr_ray.method.training_set import TrainingSet

LISTED_A_CLASS = 8  # phrases, for a list that no rule limits
_EXPLAINED = 0.75  # the F-score of a class's phrases from which it gets no pattern


@dataclass(frozen=True)
class Choice:
    detectors: Detectors
    weights: Tensor  # concepts x classes, before training: see `first_weights`


def choose_rules(data: TrainingSet, concepts: Concepts, config: TrainConfig) -> Choice:
    offered = concepts.origin == "vocabulary"
    config = resolve_auto(config, data, as_tensor(concepts.vectors))
    if config.discover == "auto":
        config = config.updated({"discover": DISCOVER if offered else 0})
    size, patterns = config.rule_size, config.discover
    assert size
    assert isinstance(patterns, int)

    candidates = make_detectors(data, concepts, config)
    merits = select(candidates, data, size, offered=offered)
    shortfalls = unexplained(candidates, merits, data)
    wanting = shortfalls > 0
    if patterns or not candidates.are_named.all():
        if patterns and concepts.origin != "model" and wanting.any():
            found = discover(data, wanting.nonzero()[:, 0].tolist())
            candidates = with_found(candidates, found, data)
        model = candidates.model
        own = class_mask(model.constraints.written_for, model.concepts, data.classes).to(
            data.device
        )
        # The less its phrases explain, the more patterns a class may have. A refit keeps its own.
        room = (patterns * (shortfalls + (concepts.origin == "model")).clamp_max(1)).ceil()
        allowed = candidates.are_named[:, None] | own
        merits = select(
            candidates, data, size, offered=offered, allowed=allowed, patterns=room.tolist()
        )
    if offered:
        merits = _with_stand_ins(merits, candidates, data)
    if not merits.any():
        raise InputError("Every concept is forbidden for every class. Allow some.")

    listed = 0 if offered else len(concepts.names)
    kept = [at for at, used in enumerate(merits.any(dim=1).tolist()) if used or at < listed]
    chosen, merits = keeping(candidates, kept, data), merits[kept]
    chosen, lowered = _with_reachable_cuts(chosen, merits, data)
    labels = concepts.labels and concepts.labels.only(data.rows.positions)
    model = replace(
        chosen.model,
        taught=labels.by_name() if labels else {},
        warnings=advice(chosen, merits, wanting, lowered, data, offered=offered),
    )
    return Choice(replace(chosen, model=model), first_weights(merits))


def first_weights(merits: Tensor) -> Tensor:
    """A class's sum to one. A root evens them, since a rare concept says as much when present."""
    return normalize(merits ** (1 / 3), p=1, dim=0)


def unexplained(detectors: Detectors, merits: Tensor, data: TrainingSet) -> Tensor:
    """For each class, from 0 to 1: how far its untrained rule is from picking out its images."""
    # A class that others leave over would be picked out by any concept that fires at random.
    shares = data.class_means(detectors.presence).T
    telling = shares > 1.5 * elsewhere(shares, data.labels)
    support = detectors.odds.clamp_min(0) @ first_weights(merits * telling)
    answers = one_hot(support.argmax(dim=1), len(data.classes)) * support.any(dim=1, keepdim=True)
    confusion = data.class_means(answers.float())
    f_scores = 2 * confusion.diagonal() / (1 + confusion.sum(dim=0))
    return (1 - f_scores / _EXPLAINED).clamp_min(0) * (data.counts > 0)


def for_a_list(config: TrainConfig) -> TrainConfig:
    """A list has room for weaker concepts than a rule."""
    return config.updated({"min_gain": 0.02})


def shortlist(data: TrainingSet, vocabulary: Concepts) -> Concepts:
    """What rules would take of a vocabulary, under their classes, for a method that has none."""
    detectors = make_detectors(data, vocabulary, for_a_list(recipe("rules")))
    merits = select(detectors, data, LISTED_A_CLASS, offered=True, short=LISTED_A_CLASS)
    merits = _with_stand_ins(merits, detectors, data)
    by_class = {
        name: [vocabulary.names[at] for at in column.nonzero()[:, 0].tolist()]
        for name, column in zip(data.classes, merits.T, strict=True)
    }
    constraints = replace(vocabulary.constraints, written_for=by_class, forbidden={})
    chosen = vocabulary.take(torch.nonzero(merits.any(dim=1))[:, 0].tolist())
    return replace(chosen, constraints=constraints)


def _with_reachable_cuts(
    chosen: Detectors, merits: Tensor, data: TrainingSet
) -> tuple[Detectors, Tensor]:
    """Where no image shows any concept of a rule, those get the cuts of their own scores.

    Otherwise the class could never be the answer. It also gives which concepts those are.
    """
    model, ruled, never = chosen.model, merits > 0, ~(chosen.odds > 0).any(dim=0)
    assert model.cuts is not None
    assert model.widths is not None
    dead = ~(ruled & ~never[:, None]).any(dim=0)
    refuted = chosen.known.any(dim=0) & ~chosen.shown.any(dim=0)
    said = refuted | never.new_tensor([n in model.constraints.cuts for n in model.concepts])
    own = first_cuts(chosen.scores, model.widths, data, chosen.are_phrases, None)
    lowered = (ruled & dead).any(dim=1) & ~said & (own < model.cuts)
    return replace(
        chosen, model=replace(model, cuts=torch.where(lowered, own, model.cuts))
    ), lowered


def _with_stand_ins(merits: Tensor, candidates: Detectors, data: TrainingSet) -> Tensor:
    """A class with no rule at all could never be the answer, so it gets the nearest phrase."""
    empty = ~merits.any(dim=0) & (data.counts > 0)
    return torch.where(empty, select(candidates, data, 1), merits) if empty.any() else merits
