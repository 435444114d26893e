"""Discovered patterns as concepts: among the candidates first, and then named and described."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch

from ccr_ray.core.concepts import Concepts, Crop, Pattern
from ccr_ray.method.rules.detectors import Detectors, make_detectors, without_erasure
from ccr_ray.method.rules.discovery import Found
from ccr_ray.method.training_set import TrainingSet

_CROPS, _SIMILAR_PHRASES = 4, 3
_ALIKE = 0.6  # the correlation with a pattern from which a phrase is offered as a name for it
_UNNAMED = "\n"  # No phrase begins with it.


def with_found(detectors: Detectors, found: Sequence[Found], data: TrainingSet) -> Detectors:
    """Each is listed under the class that it was found in, which alone may have it in its rule."""
    if not found:
        return detectors
    model, names = detectors.model, tuple(f"{_UNNAMED}{n}" for n in range(len(found)))
    patterns, written_for = {}, {c: list(own) for c, own in model.constraints.written_for.items()}
    for name, pattern in zip(names, found, strict=True):
        patterns[name] = Pattern("discovered", everywhere=pattern.everywhere)
        written_for.setdefault(data.classes[pattern.label], []).append(name)
    vectors = torch.stack([pattern.anchor for pattern in found]).cpu().numpy()
    config = model.params.updated({"dispersion": 1.0})
    both = detectors.extended(
        make_detectors(data, Concepts(names, vectors, patterns=patterns), config)
    )
    constraints = replace(model.constraints, written_for=written_for)
    return replace(both, model=replace(both.model, hints=constraints))


def keeping(candidates: Detectors, kept: list[int], data: TrainingSet) -> Detectors:
    """Only these candidates, with the new patterns among them numbered and described."""
    chosen = candidates.take(kept)
    model = chosen.model
    free = (name for n in itertools.count(1) if (name := f"pattern {n}") not in model.concepts)
    names = {name: next(free) if name.startswith(_UNNAMED) else name for name in model.concepts}
    patterns = {
        new: model.patterns[old] if new == old else _described(candidates, at, data)
        for at, (old, new) in zip(kept, names.items(), strict=True)
        if old in model.patterns
    }

    def renamed(by_class: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
        left = {c: [names[name] for name in own if name in names] for c, own in by_class.items()}
        return {c: own for c, own in left.items() if own}

    said = model.constraints
    said = replace(said, written_for=renamed(said.written_for), forbidden=renamed(said.forbidden))
    return replace(
        chosen, model=replace(model, concepts=[*names.values()], patterns=patterns, hints=said)
    )


def _described(candidates: Detectors, at: int, data: TrainingSet) -> Pattern:
    """With its most typical regions, and the phrases that are present where it is."""
    model, present = without_erasure(candidates.model), candidates.odds > 0
    images = candidates.scores[:, at].topk(min(_CROPS, len(data))).indices
    regions = model.take([at]).unit_region_scores(data.inputs[images].float())[..., 0].argmax(dim=1)
    places = zip(data.rows.positions[images.tolist()].tolist(), regions.tolist(), strict=True)
    likeness = candidates.responses @ candidates.responses[at]
    agree = present[present[:, at]].float().mean(dim=0) > 0.5
    near = (likeness * (agree & candidates.are_phrases)).topk(min(_SIMILAR_PHRASES, len(likeness)))
    return replace(
        model.patterns[model.concepts[at]],
        crops=tuple(Crop(*place) for place in places),
        similar_phrases=tuple(model.concepts[i] for i in near.indices[near.values > _ALIKE]),
    )
