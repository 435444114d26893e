"""The strongest concepts of the same images, refined and unrefined (Figures 3 and 9 to 28)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch
from matplotlib.figure import Figure
from torch import Tensor

from ccr_ray.core.problem import Problem, Rows
from ccr_ray.io.writing import Row
from ccr_ray.method.model import Model
from ccr_ray.method.tensors import as_tensor, chunks
from ccr_ray.report import style
from ccr_ray.reproduction.findings import Claim, Findings
from ccr_ray.reproduction.runs import PaperRuns

STRONGEST = 10
_RIGHT, _WRONG = 3, 1  # images shown
_SHARED = 0.5  # of an explanation, for it to be recognisably the same
_USUAL = 0.5  # of a class's training images, for a concept to belong to the class
_DISCOUNT = 0.5


@dataclass(frozen=True)
class StrongestConcepts:
    """A model's strongest concepts for each image (images x STRONGEST), and its predictions."""

    concepts: Tensor
    scores: Tensor  # zero past an image's last active concept
    weights: Tensor  # for the predicted class
    predictions: Tensor

    @classmethod
    def of(cls, model: Model, rows: Rows) -> StrongestConcepts:
        parts = []
        for part in chunks(len(rows)):
            codes = model.codes(rows.x[part])
            predictions = model.head(codes).argmax(dim=1)
            concepts = codes.abs().topk(min(STRONGEST, codes.shape[1]), dim=1).indices
            weights = model.weights[concepts, predictions[:, None]]
            parts.append((concepts, codes.gather(1, concepts), weights, predictions))
        return cls(*map(torch.cat, zip(*parts, strict=True)))


def cases(paper: PaperRuns) -> Findings:
    problem, seed = paper.runner.problem, paper.seeds[0]
    variants = {"refined": paper.varied(), "unrefined": paper.varied(lr_concepts=0)}
    models = [cast(Model, runs[0].model) for runs in paper.train(variants, seeds=1).values()]
    told = {n: StrongestConcepts.of(m, problem.val) for n, m in zip(variants, models, strict=True)}
    refined, labels = told["refined"], as_tensor(problem.val.y)
    claims = [
        same_explanations(refined, told["unrefined"]),
        unusual_concepts_discounted(refined, labels, _firing_by_class(models[0], problem.train)),
    ]
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
    right = (refined.predictions == labels)[order]
    shown = [*order[right][:_RIGHT].tolist(), *order[~right][:_WRONG].tolist()]
    rows: list[Row] = [
        {
            "image": problem.images.name(int(problem.val.positions[row])),
            "label": problem.classes[labels[row]],
            "model": name,
            "prediction": problem.classes[own.predictions[row]],
            "concept": concept,
            "score": score,
            "weight": weight,
        }
        for row in shown
        for name, own in told.items()
        for concept, score, weight in _active(own, row, problem) or [(None, None, None)]
    ]
    return Findings(claims, rows, _plot(problem, told, shown))


def same_explanations(refined: StrongestConcepts, unrefined: StrongestConcepts) -> Claim:
    active = refined.scores != 0
    matches = refined.concepts[:, :, None] == unrefined.concepts[:, None, :]
    shared = (matches & (unrefined.scores != 0)[:, None, :]).any(dim=2) & active
    share = (shared.sum() / active.sum().clamp_min(1)).item()
    return Claim(
        "Refinement leaves an image's explanation recognisable.",
        share >= _SHARED,
        f"{share:.0%} of the refined model's strongest concepts are also among the unrefined "
        f"one's, over {len(active):,} images (needs {_SHARED:.0%}).",
    )


def unusual_concepts_discounted(told: StrongestConcepts, labels: Tensor, firing: Tensor) -> Claim:
    """`firing` is the share of each class's training images on which each concept is active."""
    counted = (told.scores != 0) & (told.predictions == labels)[:, None]
    usual = firing[labels[:, None], told.concepts] >= _USUAL
    # Signed, so that a weight counts by how far it pushes towards the class.
    pushes = told.weights * told.scores.sign()
    own, stray = pushes[counted & usual], pushes[counted & ~usual]
    claim = "The head gives little weight to concepts that are present but not usual for the class."
    if not len(own) or not len(stray):
        return Claim(claim, False, "The right predictions do not list concepts of both kinds.")
    return Claim(
        claim,
        bool(own.mean() > 0 and stray.mean() < _DISCOUNT * own.mean()),
        f"In right predictions their mean weight is {stray.mean():.2f}, against {own.mean():.2f} "
        f"for concepts active in {_USUAL:.0%} of the class (needs under {_DISCOUNT:.0%} of that).",
    )


def _firing_by_class(model: Model, rows: Rows) -> Tensor:
    labels, counts = as_tensor(rows.y), torch.zeros(len(model.classes), len(model.concepts))
    for part in chunks(len(rows)):
        counts.index_add_(0, labels[part], (model.codes(rows.x[part]) != 0).float())
    return counts / torch.bincount(labels, minlength=len(counts)).clamp_min(1)[:, None]


def _active(told: StrongestConcepts, row: int, problem: Problem) -> list[tuple[Any, Any, Any]]:
    columns = (values[row].tolist() for values in (told.concepts, told.scores, told.weights))
    names = problem.concepts.names
    return [(names[at], score, weight) for at, score, weight in zip(*columns, strict=True) if score]


def _plot(problem: Problem, told: Mapping[str, StrongestConcepts], shown: Sequence[int]) -> Figure:
    positions = [int(problem.val.positions[row]) for row in shown]
    images = [problem.images.open(position) for position in positions]
    columns = 2 * len(told) + any(image is not None for image in images)
    whole, panels = style.figure(len(shown), columns, size=(2.7, 2.5))
    for at, (row, position, image) in enumerate(zip(shown, positions, images, strict=True)):
        line = panels[at * columns : (at + 1) * columns]
        if columns % 2:
            frame = line.pop(0)
            frame.set_axis_off()
            if image is not None:
                image.thumbnail((320, 320))
                frame.imshow(image)
        name, label = problem.images.name(position), problem.classes[problem.val.y[row]]
        line[0].set_ylabel(f"{style.literal(name, 28)}\nis {style.literal(label, 28)}", size=9)
        for (model, own), scores, weights in zip(told.items(), line[::2], line[1::2], strict=True):
            guess = style.literal(problem.classes[own.predictions[row]], 20)
            scores.set_title(f"{model.capitalize()}: scores", size=9)
            weights.set_title(f"Weights for {guess}", size=9)
            colour = style.BLUE if model == "refined" else style.ORANGE
            _bars(scores, weights, _active(own, row, problem), colour)
    return whole


def _bars(scores: Any, weights: Any, active: Sequence[tuple[Any, Any, Any]], colour: str) -> None:
    places = range(len(active))
    for column, panel in enumerate((scores, weights), 1):
        panel.barh(places, [concept[column] for concept in active], color=colour)
        panel.set_ylim(STRONGEST - 0.5, -0.5)
        panel.tick_params(labelsize=8)
    scores.set_yticks(places, [style.literal(name, 24) for name, _, _ in active])
    weights.set_yticks(places, [])
    if not active:
        scores.text(0.5, 0.5, "No active concept", ha="center", transform=scores.transAxes)
