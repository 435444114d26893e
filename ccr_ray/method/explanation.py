"""Why a model decided as it did. The logits are linear in the code, so the account is exact."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from numpy.typing import ArrayLike
from torch import Tensor

from ccr_ray.core.errors import InputError, suggest
from ccr_ray.method.model import Model


@dataclass(frozen=True)
class Contribution:
    name: str
    score: float
    weight: float
    contribution: float  # score x weight


@dataclass(frozen=True)
class Versus:
    """Why the prediction and not `other`. Weights and bias are the first's less the second's."""

    other: str
    logit: float  # of `other`
    margin: float  # the contributions plus the bias
    bias: float
    concepts: list[Contribution]


@dataclass(frozen=True)
class Without:
    """The same image with some concepts' codes set to zero. No other concept takes their place."""

    concepts: list[str]
    inactive: list[str]  # those of them that were not in the code anyway
    prediction: str
    probability: float
    logit: float  # of the original prediction


@dataclass(frozen=True, kw_only=True)
class Explanation:
    image: str
    label: str | None = None
    prediction: str
    probability: float
    logit: float  # the contributions plus the bias
    bias: float
    concepts: list[Contribution]  # every active one, the most supporting first
    versus: Versus | None = None
    without: Without | None = None


def explain_embeddings(
    model: Model,
    embeddings: ArrayLike | Tensor,
    names: Sequence[str],
    labels: Sequence[str | None] | None = None,
    *,
    versus: str | None = None,
    without: Sequence[str] = (),
) -> list[Explanation]:
    other = None if versus is None else index_of(versus, model.classes, "class")
    removed = [index_of(name, model.concepts, "concept") for name in without]
    codes = model.codes(embeddings)
    explanations = []
    for row, (code, logits) in enumerate(zip(codes, model.head(codes), strict=True)):
        chosen = int(logits.argmax())
        explanations.append(
            Explanation(
                image=names[row],
                label=labels[row] if labels else None,
                prediction=model.classes[chosen],
                probability=logits.softmax(dim=0)[chosen].item(),
                logit=logits[chosen].item(),
                bias=model.bias[chosen].item(),
                concepts=_contributions(model, code, model.weights[:, chosen]),
                versus=None if other is None else _versus(model, code, logits, chosen, other),
                without=_without(model, code, chosen, removed) if removed else None,
            )
        )
    return explanations


def index_of(name: str, names: Sequence[str], kind: str) -> int:
    """The exact name, or else the only one that differs in letter case or spacing alone."""
    if name in names:
        return names.index(name)
    loose = [i for i, n in enumerate(names) if n.casefold().split() == name.casefold().split()]
    if len(loose) != 1:
        raise InputError(f"The model has no {kind} {name!r}. {suggest(name, names)}")
    return loose[0]


def _contributions(model: Model, code: Tensor, weights: Tensor) -> list[Contribution]:
    active = code.nonzero()[:, 0]
    terms = zip(active.tolist(), code[active].tolist(), weights[active].tolist(), strict=True)
    parts = [Contribution(model.concepts[i], s, w, s * w) for i, s, w in terms]
    return sorted(parts, key=lambda part: -part.contribution)


def _versus(model: Model, code: Tensor, logits: Tensor, chosen: int, other: int) -> Versus:
    return Versus(
        other=model.classes[other],
        logit=logits[other].item(),
        margin=(logits[chosen] - logits[other]).item(),
        bias=(model.bias[chosen] - model.bias[other]).item(),
        concepts=_contributions(model, code, model.weights[:, chosen] - model.weights[:, other]),
    )


def _without(model: Model, code: Tensor, chosen: int, removed: list[int]) -> Without:
    reduced = code.clone()
    reduced[removed] = 0
    logits = model.head(reduced[None])[0]
    return Without(
        concepts=[model.concepts[i] for i in removed],
        inactive=[model.concepts[i] for i in removed if code[i] == 0],
        prediction=model.classes[int(logits.argmax())],
        probability=logits.softmax(dim=0).max().item(),
        logit=logits[chosen].item(),
    )
