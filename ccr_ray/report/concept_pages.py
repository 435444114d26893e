"""What each concept responds to: its highest images, and those at its cut."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from ccr_ray.core.concepts import Pattern
from ccr_ray.evaluation.audit import ConceptAudit, unrefined
from ccr_ray.evaluation.doubts import Doubt
from ccr_ray.method.model import Model
from ccr_ray.report.gallery import Gallery

LEAST_WEIGHT = 0.005  # A rule's smaller weights would read as 0.00.
_MOST_CROPS = 600  # of all patterns together
_MOST_ILLUSTRATED = 500  # concepts
_MOST_CLASSES = 8
_STRIP = 4  # images
# Where a budget is short, a page's places are filled in this order: (strip, place in the strip).
_PLACES = [("highest", 0), ("highest", 1), ("at_cut", 0), ("highest_before", 0)]
_PLACES += [
    (strip, place)
    for place in range(_STRIP)
    for strip in ("highest", "at_cut", "highest_before", "at_cut_before")
    if (strip, place) not in _PLACES
]


@dataclass(frozen=True, kw_only=True)
class ConceptPage:
    concept: int
    present: int  # in how many images of the gallery's pool
    pattern: Pattern | None  # None for a phrase
    classes: list[tuple[int, float]]  # those that weigh it most, with their weights
    doubts: list[Doubt]
    restates: int | None  # a class
    drift: float
    aurocs: tuple[float | None, float | None, int | None]  # before, after, and of how many images
    # Each is a list of images with their scores. A phrase has no cut of its own, so the one
    # `_before` refinement is where it would be present as often as the refined concept is.
    strips: dict[str, list[tuple[int, float]]] = field(default_factory=dict)


def listed_weights(model: Model) -> Tensor:
    """The weights that a report lists, and zero elsewhere."""
    return torch.where(model.weights.abs() < LEAST_WEIGHT * model.has_rules, 0, model.weights)


def concept_pages(
    model: Model, gallery: Gallery, audits: Sequence[ConceptAudit]
) -> list[ConceptPage]:
    """A page for each concept in use, the most used first."""
    active, listed = gallery.codes > 0, listed_weights(model)
    counts = active.sum(dim=0)
    by_use = counts.argsort(descending=True, stable=True)
    used = by_use[listed.any(dim=1)[by_use]].tolist()
    # A dense model has thousands of pages, and weights of every size for each.
    most = _MOST_CLASSES if model.has_rules or len(used) <= _MOST_ILLUSTRATED else 3
    top = listed.topk(min(most, len(model.classes)), dim=1)
    classes, weights = top.indices.tolist(), top.values.tolist()
    patterns, numbers = _patterns(model), {name: at for at, name in enumerate(model.classes)}
    pages = [
        ConceptPage(
            concept=i,
            present=int(counts[i]),
            pattern=patterns.get(model.concepts[i]),
            classes=[pair for pair in zip(classes[i], weights[i], strict=True) if pair[1] > 0],
            doubts=audits[i].doubts,
            restates=numbers.get(audits[i].class_name or ""),
            drift=audits[i].text_drift,
            aurocs=(audits[i].auroc_before, audits[i].auroc_after, audits[i].labelled_images),
        )
        for i in used
    ]

    illustrated = used[:_MOST_ILLUSTRATED]
    after = gallery.scores[:, illustrated].T
    before = unrefined(model).scores(gallery.pool)[:, illustrated].T
    wanted = []
    for rank, page in enumerate(pages[:_MOST_ILLUSTRATED]):
        order, old_order = (scores[rank].argsort(descending=True) for scores in (after, before))
        present = order[active[order, page.concept]]
        strips = {
            "highest": order[:_STRIP],
            "at_cut": present[-_STRIP:].flip(0),
            "highest_before": old_order[:_STRIP],
            "at_cut_before": old_order[: len(present)][-_STRIP:].flip(0),
        }
        if torch.equal(after[rank], before[rank]):
            strips |= {"highest_before": order[:0], "at_cut_before": order[:0]}
        for turn, (strip, place) in enumerate(_PLACES, 1):
            if place < len(strips[strip]):
                row = int(strips[strip][place])
                score = (before if strip.endswith("_before") else after)[rank, row].item()
                wanted.append((turn * (rank + 8), rank, strip, row, score))

    cut_short = set()
    for _, rank, strip, row, score in sorted(wanted):
        # A strip never skips an image, or its later ones would pass for the highest.
        if (rank, strip) in cut_short or (number := gallery.add(row)) is None:
            cut_short.add((rank, strip))
        else:
            pages[rank].strips.setdefault(strip, []).append((number, score))
    return pages


def _patterns(model: Model) -> dict[str, Pattern]:
    """With only the crops that there is room for, and an image for."""
    most = max(1, _MOST_CROPS // max(1, len(model.patterns)))
    return {
        name: replace(pattern, crops=tuple(crop for crop in pattern.crops if crop.jpeg)[:most])
        for name, pattern in model.patterns.items()
    }
