"""The strongest concepts of the same images, refined and unrefined (Figures 3 and 9 to 28)."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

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
class Strongest:
    """A model's strongest concepts for each image (images x STRONGEST), and its predictions."""

    concepts: Tensor
    scores: Tensor  # zero past an image's last active concept
    weights: Tensor  # for the predicted class
    predictions: Tensor

    @classmethod
    def of(cls, model: Model, rows: Rows) -> Strongest:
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
    strongest = {n: Strongest.of(m, problem.val) for n, m in zip(variants, models, strict=True)}
    refined, labels = strongest["refined"], as_tensor(problem.val.y)
    claims = [
        same_explanations(refined, strongest["unrefined"]),
        unusual_concepts_discounted(refined, labels, _firing_by_class(models[0], problem.train)),
    ]
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
    right = (refined.predictions == labels)[order]
    shown = [*order[right][:_RIGHT].tolist(), *order[~right][:_WRONG].tolist()]
    rows: list[Row] = []
    for row, (name, own) in itertools.product(shown, strongest.items()):
        case = {
            "image": problem.images.name(int(problem.val.positions[row])),
            "label": problem.classes[labels[row]],
            "model": name,
            "prediction": problem.classes[own.predictions[row]],
        }
        values = (column[row].tolist() for column in (own.concepts, own.scores, own.weights))
        rows += [
            case | {"concept": problem.concepts.names[at], "score": score, "weight": weight}
            for at, score, weight in zip(*values, strict=True)
            if score
        ] or [case | dict.fromkeys(("concept", "score", "weight"))]
    return Findings(claims, rows, _plot(problem, rows, problem.val.positions[shown].tolist()))


def same_explanations(refined: Strongest, unrefined: Strongest) -> Claim:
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


def unusual_concepts_discounted(strongest: Strongest, labels: Tensor, firing: Tensor) -> Claim:
    """`firing` is the share of each class's training images on which each concept is active."""
    counted = (strongest.scores != 0) & (strongest.predictions == labels)[:, None]
    usual = firing[labels[:, None], strongest.concepts] >= _USUAL
    # Signed, so that a weight counts by how far it pushes towards the class.
    pushes = strongest.weights * strongest.scores.sign()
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


def _plot(problem: Problem, rows: Sequence[Row], positions: list[int]) -> Figure:
    """A line for each image: the image if it can be read, then each model's scores and weights."""
    images = [problem.images.open(position) for position in positions]
    whole, panels = style.figure(len(images), 4 + any(images), size=(2.7, 2.5))
    free = iter(panels)
    for position, image in zip(positions, images, strict=True):
        if any(images):
            (frame := next(free)).set_axis_off()
            if image:
                image.thumbnail((320, 320))
                frame.imshow(image)
        name = problem.images.name(position)
        for model, colour in (("refined", style.BLUE), ("unrefined", style.ORANGE)):
            own = [row for row in rows if (row["image"], row["model"]) == (name, model)]
            active = [row for row in own if row["concept"] is not None]
            label, prediction = (style.literal(own[0][key], 24) for key in ("label", "prediction"))
            scores, weights = next(free), next(free)
            for panel, key in ((scores, "score"), (weights, "weight")):
                panel.barh(range(len(active)), [row[key] for row in active], color=colour)
                panel.set(ylim=(STRONGEST - 0.5, -0.5), yticks=[])
            names = [style.literal(row["concept"], 24) for row in active]
            scores.set_yticks(range(len(active)), names, size=8)
            scores.set_title(f"{model.capitalize()}: scores" if active else "No concept", size=9)
            scores.set_ylabel(f"{style.literal(name, 28)}\nis {label}", size=9)
            weights.set_title(f"Weights for {prediction}", size=9)
    return whole
