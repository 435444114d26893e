"""Chooses what the report shows of a model: its rules, its errors, and a page for each concept."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from ccr_ray.core.concepts import Pattern
from ccr_ray.evaluation.audit import ConceptAudit, unrefined
from ccr_ray.evaluation.doubts import Doubt
from ccr_ray.method.metrics import Outcome
from ccr_ray.method.model import Model
from ccr_ray.method.tensors import as_tensor
from ccr_ray.report.gallery import Case, ClassValues, Gallery

LEAST_WEIGHT = 0.005  # A rule's smaller weights would read as 0.00.
_LONGEST_RULE = 20  # With a longer one, the report shows only each class's main concepts.
_MAIN_CONCEPTS = 5
_STRIP = 4  # images in a row
_STRIPS = ("highest", "at_cut", "highest_before", "at_cut_before")
_MOST_ERRORS, _MOST_CROPS, _MOST_ILLUSTRATED = 24, 600, 500
_ERRORS_SHARE, _RULES_SHARE = 0.25, 0.45  # of the gallery's budgets, by the end of that section


@dataclass(frozen=True)
class ClassOverview:
    images: int  # in validation
    right: int
    concepts: list[tuple[int, float]]  # with their weights
    cases: list[int]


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
    strips: dict[str, list[tuple[int, float]]] = field(default_factory=dict)  # cases, with scores


@dataclass(frozen=True, kw_only=True)
class Overview:
    """Classes, concepts and cases are given by their indices."""

    whole: bool  # whether the rules that are shown are the whole model
    classes: list[ClassOverview]
    errors: list[int]
    close_calls: list[int]  # the least sure right predictions, shown if the errors are few
    pages: list[ConceptPage]
    pool: tuple[int, int]  # the numbers of validation and training images that cases come from
    cases: list[Case]
    weights: dict[int, ClassValues]
    bias: list[float]
    temperature: float
    cuts: dict[int, float]
    widths: dict[int, float]


def overview_of(
    model: Model,
    gallery: Gallery,
    outcome: Outcome,
    audits: Sequence[ConceptAudit],
    *,
    may_embed: bool,
) -> Overview:
    """`outcome` holds the model's predictions for the validation images."""
    errors, close_calls = _hard_cases(model, gallery)
    listed = torch.where(model.weights.abs() < LEAST_WEIGHT * model.has_rules, 0, model.weights)
    longest, count = int(listed.count_nonzero(dim=0).max()), len(model.classes)
    whole = model.has_rules and longest <= _LONGEST_RULE and bool((listed >= 0).all())
    merit = listed.T if whole else _usage(gallery, count) * listed.T
    columns = (
        torch.bincount(outcome.labels, minlength=count).tolist(),
        torch.bincount(outcome.labels[outcome.correct], minlength=count).tolist(),
        _top(merit, model.weights.T, longest if whole else _MAIN_CONCEPTS),
        _class_cases(gallery, count),
    )
    pages = _concept_pages(model, gallery, listed, audits)
    _illustrate(pages[:_MOST_ILLUSTRATED], model, gallery)
    maps = [  # If only some images can have maps, those at a cut come first.
        (number, page.concept, not strip.endswith("_before"))
        for strip in sorted(_STRIPS, key=lambda strip: strip != "at_cut")
        for page in pages
        for number, _ in page.strips.get(strip, ())
    ]
    cuts = _cuts(model)
    return Overview(
        whole=whole,
        classes=list(map(ClassOverview, *columns)),
        errors=errors,
        close_calls=close_calls,
        pages=pages,
        pool=(gallery.held_out, len(gallery.pool) - gallery.held_out),
        cases=gallery.cases(maps, may_embed=may_embed),
        weights=gallery.weights(),
        bias=model.bias.tolist(),
        temperature=model.temperature,
        cuts=cuts,
        widths={at: model.widths[at].item() for at in cuts} if model.has_presence else {},
    )


def _hard_cases(model: Model, gallery: Gallery) -> tuple[list[int], list[int]]:
    """Validation errors, with one of every class first, and the least sure right predictions."""
    labels = gallery.pool.y[: gallery.held_out]
    chances, predictions = model.probabilities(gallery.logits[: gallery.held_out]).max(dim=1)
    right = predictions.numpy() == labels
    wrong = np.flatnonzero(~right)
    firsts = wrong[np.sort(np.unique(labels[wrong], return_index=True)[1])]
    errors = list(dict.fromkeys([*firsts.tolist(), *wrong.tolist()]))[:_MOST_ERRORS]
    unsure = [row for row in chances.argsort().tolist() if right[row]]

    def added(rows: list[int]) -> list[int]:
        return [n for row in rows if (n := gallery.add(row, _ERRORS_SHARE)) is not None]

    return added(errors), added(unsure[: max(0, _STRIP - len(errors))])


def _cuts(model: Model) -> dict[int, float]:
    """The cuts of the concepts that can enter a code. Without presence, unused ones can too."""
    if model.activation.kind == "topk":
        return {}
    listable = model.in_use | (model.has_rules and not model.has_presence)
    listable &= model.cuts.isfinite()
    return {at: model.cuts[at].item() for at in listable.nonzero()[:, 0].tolist()}


def _usage(gallery: Gallery, classes: int) -> Tensor:
    """Classes x concepts: the sum of the codes of a class's images, or 1 if the pool has none."""
    labels = as_tensor(gallery.pool.y)
    sums = torch.zeros(classes, gallery.codes.shape[1]).index_add_(0, labels, gallery.codes)
    sums[torch.bincount(labels, minlength=classes) == 0] = 1
    return sums.clamp_min_(0)


def _top(merit: Tensor, weights: Tensor, most: int) -> list[list[tuple[int, float]]]:
    """For each row, the columns with the highest positive `merit`, and their weights."""
    top = merit.topk(min(most, merit.shape[1]), dim=1)
    columns = (top.indices, weights.gather(1, top.indices), top.values)
    return [
        [(column, weight) for column, weight, value in zip(*row, strict=True) if value > 0]
        for row in zip(*(column.tolist() for column in columns), strict=True)
    ]


def _class_cases(gallery: Gallery, classes: int) -> list[list[int]]:
    """Random images of each class, from validation first. The classes take turns."""
    rows = [np.flatnonzero(gallery.pool.y == label).tolist() for label in range(classes)]
    shown: list[list[int]] = [[] for _ in rows]
    for turn in range(_STRIP):
        for own, numbers in zip(rows, shown, strict=True):
            if turn < len(own) and (number := gallery.add(own[turn], _RULES_SHARE)) is not None:
                numbers.append(number)
    return shown


def _concept_pages(
    model: Model, gallery: Gallery, listed: Tensor, audits: Sequence[ConceptAudit]
) -> list[ConceptPage]:
    """A page for each concept with a `listed` weight, the most often found first."""
    counts = (gallery.codes > 0).sum(dim=0)
    by_use = counts.argsort(descending=True, stable=True)
    used = by_use[listed.any(dim=1)[by_use]].tolist()
    # A dense model can have thousands of pages, so each lists fewer classes.
    classes = _top(listed, listed, 8 if model.has_rules or len(used) <= _MOST_ILLUSTRATED else 3)
    most_crops = max(1, _MOST_CROPS // max(1, len(model.patterns)))
    patterns = {
        name: replace(pattern, crops=tuple(c for c in pattern.crops if c.jpeg)[:most_crops])
        for name, pattern in model.patterns.items()
    }
    numbers = {name: at for at, name in enumerate(model.classes)}
    return [
        ConceptPage(
            concept=i,
            present=int(counts[i]),
            pattern=patterns.get(model.concepts[i]),
            classes=classes[i],
            doubts=audits[i].doubts,
            restates=numbers.get(audits[i].class_name or ""),
            drift=audits[i].text_drift,
            aurocs=(audits[i].auroc_before, audits[i].auroc_after, audits[i].labelled_images),
        )
        for i in used
    ]


def _illustrate(pages: list[ConceptPage], model: Model, gallery: Gallery) -> None:
    """Fill the pages' strips: the highest-scoring images, and the lowest that are still found.

    An untrained phrase has no cut, so its lowest are those if it were found equally often.
    """
    old_scores, wanted = unrefined(model).scores(gallery.pool), []
    for rank, page in enumerate(pages):
        after, before = gallery.scores[:, page.concept], old_scores[:, page.concept]
        order, old_order = after.argsort(descending=True), before.argsort(descending=True)
        found = order[gallery.codes[order, page.concept] > 0]
        strips = [(order, after), (found.flip(0), after)]
        if not torch.equal(after, before):
            strips += [(old_order, before), (old_order[: len(found)].flip(0), before)]
        for kind, (rows, scores) in enumerate(strips):
            for place, row in enumerate(rows[:_STRIP].tolist()):
                turn = (len(_STRIPS) * place + kind + 1) * (rank + _STRIP)
                wanted.append((turn, place, kind, page, row, scores[row].item()))
    # The gallery is limited, so the most used concepts fill up sooner. A strip skips no image.
    for _, place, kind, page, row, score in sorted(wanted, key=lambda entry: entry[0]):
        strip = page.strips.get(_STRIPS[kind], [])
        if len(strip) == place and (number := gallery.add(row)) is not None:
            page.strips[_STRIPS[kind]] = [*strip, (number, score)]
