"""Why a model decided as it did. The logits are linear in the code, so the account is exact."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import Tensor

from ccr_ray.core.concepts import Source
from ccr_ray.core.errors import InputError, suggest
from ccr_ray.method.model import Embeddings, Model
from ccr_ray.method.novelty import familiarity


@dataclass(frozen=True)
class Contribution:
    name: str
    score: float
    weight: float
    contribution: float  # score x weight
    source: Source = field(default="phrase", kw_only=True)
    # The probability that the image shows it, under `rules` and `grounded`.
    presence: float | None = field(default=None, kw_only=True)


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


@dataclass(frozen=True)
class Assuming:
    """The same image with some concepts present, as clearly as in a typical image that has them."""

    concepts: list[str]
    already_active: list[str]  # those of them that keep their own scores
    prediction: str
    probability: float
    logit: float  # of the original prediction


@dataclass(frozen=True, kw_only=True)
class Explanation:
    image: str
    label: str | None = None
    prediction: str | None  # None: withheld, as its probability is too low
    probability: float  # calibrated
    logit: float  # the contributions plus the bias
    bias: float
    concepts: list[Contribution]  # every active one, the most supporting first
    versus: Versus | None = None
    without: Without | None = None
    assuming: Assuming | None = None
    likeliest: str = ""  # the class that the contributions are for, even if it is withheld
    bias_decides: bool = False  # the concepts alone would give another class, or none
    novelty: float | None = None  # higher is less like the training set
    unfamiliar: bool = False


def explain_embeddings(
    model: Model,
    embeddings: Embeddings,
    names: Sequence[str],
    labels: Sequence[str | None] | None = None,
    *,
    versus: str | None = None,
    without: Sequence[str] = (),
    assume: Sequence[str] = (),
    abstain_below: float = 0.0,
) -> list[Explanation]:
    check_probability(abstain_below)
    assumed = [index_of(name, model.concepts, "concept") for name in assume]
    other = None if versus is None else index_of(versus, model.classes, "class")
    removed = [index_of(name, model.concepts, "concept") for name in without]
    scores = model.scores(embeddings)
    codes = model.codes_of(scores)
    presences = model.presence_of(scores) if model.has_presence else [None] * len(codes)
    novelties, unfamiliar = familiarity(model, embeddings)
    explanations = []
    for row, (code, logits) in enumerate(zip(codes, model.head(codes), strict=True)):
        chosen, presence = int(logits.argmax()), presences[row]
        probability = model.probabilities(logits)[chosen].item()
        explanations.append(
            Explanation(
                image=names[row],
                label=labels[row] if labels else None,
                prediction=model.classes[chosen] if probability >= abstain_below else None,
                likeliest=model.classes[chosen],
                probability=probability,
                bias_decides=bool(model.bias_decides(code[None])),
                novelty=novelties[row],
                unfamiliar=unfamiliar[row],
                assuming=_assuming(model, code, chosen, assumed) if assumed else None,
                logit=logits[chosen].item(),
                bias=model.bias[chosen].item(),
                concepts=_contributions(model, code, presence, model.weights[:, chosen]),
                versus=None if other is None else _versus(model, code, presence, logits, other),
                without=_without(model, code, chosen, removed) if removed else None,
            )
        )
    return explanations


def check_probability(abstain_below: float) -> None:
    if not 0 <= abstain_below <= 1:
        raise InputError(f"--abstain-below is a probability from 0 to 1, not {abstain_below}.")


def index_of(name: str, names: Sequence[str], kind: str) -> int:
    """The exact name, or else the only one that differs in letter case or spacing alone."""
    if name in names:
        return names.index(name)
    loose = [i for i, n in enumerate(names) if n.casefold().split() == name.casefold().split()]
    if len(loose) != 1:
        raise InputError(f"The model has no {kind} {name!r}. {suggest(name, names)}")
    return loose[0]


def _contributions(
    model: Model, code: Tensor, presence: Tensor | None, weights: Tensor
) -> list[Contribution]:
    active = code.nonzero()[:, 0]
    terms = zip(active.tolist(), code[active].tolist(), weights[active].tolist(), strict=True)
    parts = [
        Contribution(
            *(model.concepts[i], s, w, s * w),
            source=model.source(model.concepts[i]),
            presence=None if presence is None else presence[i].item(),
        )
        for i, s, w in terms
    ]
    return sorted(parts, key=lambda part: -part.contribution)


def _versus(
    model: Model, code: Tensor, presence: Tensor | None, logits: Tensor, other: int
) -> Versus:
    chosen = int(logits.argmax())
    return Versus(
        other=model.classes[other],
        logit=logits[other].item(),
        margin=(logits[chosen] - logits[other]).item(),
        bias=(model.bias[chosen] - model.bias[other]).item(),
        concepts=_contributions(
            model, code, presence, model.weights[:, chosen] - model.weights[:, other]
        ),
    )


def _without(model: Model, code: Tensor, chosen: int, removed: list[int]) -> Without:
    reduced = code.clone()
    reduced[removed] = 0
    logits = model.head(reduced[None])[0]
    return Without(
        concepts=[model.concepts[i] for i in removed],
        inactive=[model.concepts[i] for i in removed if code[i] == 0],
        prediction=model.classes[int(logits.argmax())],
        probability=model.probabilities(logits).max().item(),
        logit=logits[chosen].item(),
    )


def _assuming(model: Model, code: Tensor, chosen: int, assumed: list[int]) -> Assuming:
    extended = code.clone()
    for concept in assumed:
        if code[concept] == 0:
            extended[concept] = _typical_score(model, code, concept)
    logits = model.head(extended[None])[0]
    return Assuming(
        concepts=[model.concepts[i] for i in assumed],
        already_active=[model.concepts[i] for i in assumed if code[i] != 0],
        prediction=model.classes[int(logits.argmax())],
        probability=model.probabilities(logits).max().item(),
        logit=logits[chosen].item(),
    )


def _typical_score(model: Model, code: Tensor, concept: int) -> float:
    """From training where the model knows it, or else as high as this image's active concepts."""
    if model.typical_scores is not None:
        return model.typical_scores[concept].item()
    if code.any():
        return code[code != 0].abs().mean().item()
    return 0.0 if model.coder.code == "topk" else model.coder.cut
