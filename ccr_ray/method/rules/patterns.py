"""Patterns: concepts found among the training images' regions, for classes that phrases miss.

Clusters of regions describe the background. So the search starts from the regions that stand out in
their own images, and keeps what recurs in one class and not in the others.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ccr_ray.core.concepts import Concepts, Crop, Pattern
from ccr_ray.method.model import Model
from ccr_ray.method.rules.candidates import responses
from ccr_ray.method.rules.detectors import Detectors, make_detectors
from ccr_ray.method.sample import Sample
from ccr_ray.method.scoring import best_regions
from ccr_ray.method.tensors import as_tensor

NEW = "\n"  # A pattern's name begins with it until a rule keeps the pattern. No phrase does.
_SEEDS, _ROUNDS = 24, 3
_OWN_IMAGES, _OTHER_IMAGES = 64, 192  # that a class's search reads
_LOCAL = 0.5  # the least `locality` of a pattern that is in one part of an image
_CROPS, _SIMILAR_PHRASES = 4, 3
_ALIKE = 0.6  # the correlation with a pattern from which a phrase is offered as a name for it


def with_patterns(detectors: Detectors, sample: Sample, labels: Sequence[int]) -> Detectors:
    """With candidates for these classes, each listed under the class that it was found in."""
    y, found = sample.data.rows.y, []
    others = sample.spread_over_classes(_OTHER_IMAGES)
    x, offsets = sample.read(others), sample.class_means(sample.image_means) - sample.mean
    for label in labels:
        rows = sample.rows[y[sample.rows] == label]
        own = sample.read(rows[:: -(-len(rows) // _OWN_IMAGES)])
        rest = x[as_tensor(y[others] != label)]
        if sample.has_regions and len(rest):
            anchors = _search(own, rest, sample)
            found += [(label, a, False) for a in anchors[locality(own, rest, anchors) > _LOCAL]]
        # The last resort is the class's mean, which fills its images and points at nothing.
        found.append((label, normalize(sample.damped(offsets[label]), dim=0), True))
    found = [entry for entry in found if entry[1].any()]
    if not found:
        return detectors
    model, patterns = detectors.model, {}
    written_for = {name: list(own) for name, own in model.constraints.written_for.items()}
    for number, (label, _, everywhere) in enumerate(found):
        patterns[f"{NEW}{number}"] = Pattern("discovered", everywhere=everywhere)
        written_for.setdefault(sample.classes[label], []).append(f"{NEW}{number}")
    vectors = torch.stack([anchor for _, anchor, _ in found]).cpu().numpy()
    new = Concepts(tuple(patterns), vectors, patterns=patterns)
    both = detectors.extended(make_detectors(sample, new, model.params))
    constraints = replace(model.constraints, written_for=written_for)
    return replace(both, model=replace(both.model, constraints=constraints))


def locality(own: Tensor, others: Tensor, anchors: Tensor) -> Tensor:
    """How much of each pattern's lead over other classes goes when its best regions are left out.

    Without them, an image is as good as its median region. A thing in the image then loses all of
    its lead. A direction that only detects the class, which every region carries, loses none.
    """
    ours, theirs = own @ anchors.T, others @ anchors.T
    lead = best_regions(ours).mean(dim=0) - best_regions(theirs).mean(dim=0)
    rest = ours.median(dim=1).values.mean(dim=0) - theirs.median(dim=1).values.mean(dim=0)
    return torch.where(lead > 0, 1 - rest / lead, 0)


def _search(own: Tensor, others: Tensor, sample: Sample) -> Tensor:
    """Multiple-instance learning: a direction's best regions in the class, less those elsewhere."""
    own, others = (x - x.mean(dim=1, keepdim=True) for x in (own, others))
    oddness = sample.damped(own).norm(dim=2)
    oddest = oddness.topk(min(-(-_SEEDS // len(own)), own.shape[1]), dim=1).indices
    seeds = own[torch.arange(len(own))[:, None], oddest].transpose(0, 1).flatten(0, 1)
    anchors = sample.damped(seeds[torch.linspace(0, len(seeds) - 1, _SEEDS).long().unique()])
    for _ in range(_ROUNDS):
        lead = _peak(own, anchors, len(own)) - _peak(others, anchors, 2 * len(own))
        anchors = sample.damped(lead)
    return normalize(anchors)


def _peak(x: Tensor, anchors: Tensor, count: int) -> Tensor:
    """For each anchor, the mean best region of the `count` images that score highest."""
    scores, regions = (x @ anchors.T).max(dim=1)
    images = scores.topk(min(count, len(x)), dim=0).indices
    return x[images, regions.gather(0, images)].mean(dim=0)


def described(detectors: Detectors, sample: Sample, kept: Sequence[int]) -> dict[str, Pattern]:
    """The new patterns among `kept`, with their most typical regions and the phrases like them."""
    model, present, patterns = detectors.model, detectors.odds > 0, {}
    new = [at for at in kept if model.concepts[at].startswith(NEW)]
    rows = responses(detectors.scores, sample) if new else None
    for at in new:
        assert rows is not None
        images = sample.rows[
            detectors.scores[:, at].topk(min(_CROPS, len(sample))).indices.tolist()
        ]
        regions = (sample.read(images) @ model.anchors[at]).argmax(dim=1).tolist()
        places = zip(sample.data.rows.positions[images].tolist(), regions, strict=True)
        agree = present[present[:, at]].float().mean(dim=0) > 0.5
        likeness = rows @ rows[at] * (agree & detectors.are_phrases)
        near = likeness.topk(min(_SIMILAR_PHRASES, len(likeness)))
        patterns[model.concepts[at]] = replace(
            model.patterns[model.concepts[at]],
            crops=tuple(Crop(*place) for place in places),
            similar_phrases=tuple(model.concepts[i] for i in near.indices[near.values > _ALIKE]),
        )
    return patterns


def numbered(model: Model) -> Model:
    """With its new patterns called "pattern 1" and so on, and no mention of absent concepts."""
    free = (name for n in itertools.count(1) if (name := f"pattern {n}") not in model.concepts)
    names = {name: next(free) if name.startswith(NEW) else name for name in model.concepts}

    def renamed(by_class: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
        left = {c: [names[name] for name in own if name in names] for c, own in by_class.items()}
        return {c: own for c, own in left.items() if own}

    written_for, forbidden = model.constraints.written_for, model.constraints.forbidden
    constraints = replace(
        model.constraints, written_for=renamed(written_for), forbidden=renamed(forbidden)
    )
    patterns = {names[name]: pattern for name, pattern in model.patterns.items()}
    return replace(model, concepts=[*names.values()], patterns=patterns, constraints=constraints)
