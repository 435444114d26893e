"""What the report shows of a model: its rules, its errors and its concepts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.audit import ConceptAudit
from ccr_ray.method.metrics import Outcome
from ccr_ray.method.model import Model
from ccr_ray.method.tensors import as_tensor
from ccr_ray.report.concept_pages import ConceptPage, concept_pages, listed_weights
from ccr_ray.report.gallery import Case, ClassValues, Gallery

_MAIN_CONCEPTS = 5  # of a class of a dense model
_LONGEST_RULE = 20  # that is shown whole
_IMAGES_A_CLASS = 4
_ERRORS, _FEWEST_CASES = 24, 4
_ERRORS_SHARE, _RULES_SHARE = 0.25, 0.45  # of the gallery's budgets, by the end of that section


@dataclass(frozen=True, kw_only=True)
class ClassOverview:
    images: int  # in validation
    right: int
    concepts: list[tuple[int, float]]  # with their weights
    cases: list[int]


@dataclass(frozen=True, kw_only=True)
class Overview:
    """Classes, concepts and cases are named by their indices."""

    whole: bool  # whether the classes' concepts are all that the model weighs
    classes: list[ClassOverview]
    errors: list[int]
    close_calls: list[int]  # right with the lowest probability, where the errors are few
    pages: list[ConceptPage]
    pool: tuple[int, int]  # the validation and training images that cases are picked from
    cases: list[Case]
    weights: dict[int, ClassValues]
    bias: list[float]
    temperature: float
    cuts: dict[int, float]  # their own, or the threshold that all share
    widths: dict[int, float]  # of their models of presence


def overview_of(
    model: Model,
    problem: Problem,
    outcome: Outcome,
    audits: Sequence[ConceptAudit],
    *,
    may_embed: bool,
) -> Overview:
    """`outcome` is what the model does with the validation images."""
    gallery = Gallery(model, problem)
    errors, close_calls = _hard_cases(model, gallery)
    listed, cuts = listed_weights(model), _cuts(model)
    longest = int(listed.count_nonzero(dim=0).max())
    whole = model.has_rules and longest <= _LONGEST_RULE and bool((listed >= 0).all())
    count, wrong = len(model.classes), ~outcome.correct
    columns = (
        torch.bincount(outcome.labels, minlength=count).tolist(),
        torch.bincount(outcome.labels[~wrong], minlength=count).tolist(),
        _top_concepts(model, listed.T, longest) if whole else _main_concepts(model, gallery),
        _class_cases(gallery, count),
    )
    pages = concept_pages(model, gallery, audits)
    strips = [  # Where only some images get maps, those at a cut come first.
        (number, page.concept, not strip.endswith("_before"))
        for strip in ("at_cut", "highest", "highest_before", "at_cut_before")
        for page in pages
        for number, _ in page.strips.get(strip, ())
    ]
    return Overview(
        whole=whole,
        classes=[
            ClassOverview(images=size, right=right, concepts=concepts, cases=shown)
            for size, right, concepts, shown in zip(*columns, strict=True)
        ],
        errors=errors,
        close_calls=close_calls,
        pages=pages,
        pool=(gallery.held_out, len(gallery.pool) - gallery.held_out),
        cases=gallery.cases(strips, may_embed=may_embed),
        weights=gallery.weights(),
        bias=model.bias.tolist(),
        temperature=model.temperature,
        cuts=cuts,
        widths={at: model.widths[at].item() for at in cuts} if model.has_presence else {},
    )


def _hard_cases(model: Model, gallery: Gallery) -> tuple[list[int], list[int]]:
    """Validation errors in random order, every class's first before any second. And close calls."""
    labels = gallery.pool.y[: gallery.held_out]
    chances, predictions = model.probabilities(gallery.logits[: gallery.held_out]).max(dim=1)
    right = predictions.numpy() == labels
    wrong = np.flatnonzero(~right)
    firsts = wrong[np.sort(np.unique(labels[wrong], return_index=True)[1])]
    errors = list(dict.fromkeys([*firsts.tolist(), *wrong.tolist()]))[:_ERRORS]
    unsure = [row for row in chances.argsort().tolist() if right[row]]

    def added(rows: list[int]) -> list[int]:
        return [n for row in rows if (n := gallery.add(row, _ERRORS_SHARE)) is not None]

    return added(errors), added(unsure[: max(0, _FEWEST_CASES - len(errors))])


def _cuts(model: Model) -> dict[int, float]:
    """Of the concepts that can enter a code. Without presence, one that no class weighs can too."""
    if model.activation.kind == "topk":
        return {}
    cuts = model.cuts
    listable = cuts.isfinite() & (model.in_use | (model.has_rules and not model.has_presence))
    return {at: cuts[at].item() for at in listable.nonzero()[:, 0].tolist()}


def _main_concepts(model: Model, gallery: Gallery) -> list[list[tuple[int, float]]]:
    """By their contributions on the class's own images, or by weight where the pool has none."""
    labels, weights = as_tensor(gallery.pool.y), listed_weights(model).T
    sums = torch.zeros_like(weights).index_add_(0, labels, gallery.codes).clamp_min_(0)
    sums[torch.bincount(labels, minlength=len(weights)) == 0] = 1
    return _top_concepts(model, sums.mul_(weights), _MAIN_CONCEPTS)


def _top_concepts(model: Model, merit: torch.Tensor, most: int) -> list[list[tuple[int, float]]]:
    """Each class's concepts of the highest positive `merit` (classes x concepts), with weights."""
    top = merit.topk(min(most, len(model.concepts)), dim=1)
    columns = (top.indices, model.weights.T.gather(1, top.indices), top.values)
    return [
        [(concept, weight) for concept, weight, value in zip(*row, strict=True) if value > 0]
        for row in zip(*(column.tolist() for column in columns), strict=True)
    ]


def _class_cases(gallery: Gallery, classes: int) -> list[list[int]]:
    """Drawn at random, right or wrong, from validation first. The classes take turns."""
    rows = [np.flatnonzero(gallery.pool.y == label).tolist() for label in range(classes)]
    shown: list[list[int]] = [[] for _ in rows]
    for turn in range(_IMAGES_A_CLASS):
        for own, numbers in zip(rows, shown, strict=True):
            if turn < len(own) and (number := gallery.add(own[turn], _RULES_SHARE)) is not None:
                numbers.append(number)
    return shown
