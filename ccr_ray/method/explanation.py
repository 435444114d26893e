"""Why a model predicts what it does. A logit is exactly its contributions plus the bias.

The terminal, JSON, plots, `ccr predict`, the report, the review page, the estimator and the served
model all show an `Explanation`. Only the report's script repeats the head, to switch concepts off.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from ccr_ray.core.concepts import Source
from ccr_ray.core.errors import InputError, suggest
from ccr_ray.method.interventions import corrected_codes
from ccr_ray.method.metrics import reasons_of
from ccr_ray.method.model import Embeddings, Model
from ccr_ray.method.novelty import familiarity

# `reason`: among the three present concepts that add most. `support`: any other that adds.
# `absent`: its score is below zero, so whatever it adds is not something that the image shows.
# `unused`: present, with no weight for this class.
Role = Literal["reason", "support", "against", "absent", "unused"]

UNCONFIRMED = "An unconfirmed concept may not detect what its name says."
NAMES_DOUBTFUL = (
    "The concept names cannot be trusted: the encoder does not seem to know the words for these "
    "images, so a concept may detect something else. Next, run `ccr ask` and label about 20 "
    "images per concept. Then train again with --concept-labels and --recipe grounded or rules."
)
CAUTIONS = {
    "unfamiliar": "Unfamiliar: this is unlike the training images, so do not trust the prediction.",
    "no_concept": "Only a guess: no concept is present.",
    "bias_decides": "The class's bias decides: the concepts alone would give another class.",
}


@dataclass(frozen=True)
class Contribution:
    name: str
    score: float
    weight: float
    contribution: float  # score x weight
    _: KW_ONLY
    role: Role
    source: Source = "phrase"
    presence: float | None = None  # the probability that the image shows it, if the model has one
    unconfirmed: bool = False  # Its name is not evidence of what it detects.


@dataclass(frozen=True)
class Versus:
    """Why the prediction and not `other`. Weights and bias are the first's less the second's."""

    other: str
    logit: float  # of `other`
    margin: float  # the contributions plus the bias
    bias: float
    concepts: list[Contribution]


@dataclass(frozen=True)
class Correction:
    """The prediction with some concepts set to absent or present. No other takes their place."""

    concepts: list[str]
    inactive: list[str]  # of those set to absent, the ones that were not in the code anyway
    already_active: list[str]  # of those set to present, the ones that were found anyway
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
    concepts: list[Contribution]  # every active one, the largest contribution first
    versus: Versus | None = None
    corrected: Correction | None = None  # `without` and `assume` together
    without: Correction | None = None  # each of those alone
    assuming: Correction | None = None
    likeliest: str = ""  # the class that the contributions are for, even if it is withheld
    bias_decides: bool = False  # the concepts alone would give another class, or none
    no_concept: bool = False  # None is present, so the prediction is a guess.
    novelty: float | None = None  # higher is less like the training set
    unfamiliar: bool = False

    @property
    def reasons(self) -> list[Contribution]:
        return [part for part in self.concepts if part.role == "reason"]

    @property
    def cautions(self) -> list[str]:
        """What a reader must know before trusting the prediction."""
        skipped = "bias_decides" if self.no_concept else None
        return [words for key, words in CAUTIONS.items() if getattr(self, key) and key != skipped]

    @property
    def after_correction(self) -> str | None:
        """`corrected`, as a sentence."""
        if not (change := self.corrected):
            return None
        given = {"without": self.without, "assuming": self.assuming}
        what = " and ".join(f"{word} {', '.join(c.concepts)}" for word, c in given.items() if c)
        verb = "stays" if change.prediction == self.likeliest else "becomes"
        outcome = f"the prediction {verb} {change.prediction} ({change.probability:.1%})"
        return f"{what[0].upper()}{what[1:]}, {outcome}."


def strongest(parts: Sequence[Contribution], most: int) -> list[Contribution]:
    """The present concepts that count most, for or against, in their order."""
    counted = [part for part in parts if part.role not in ("absent", "unused")]
    largest = sorted(counted, key=lambda part: -abs(part.contribution))[:most]
    return [part for part in counted if part in largest]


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
    only_reasons: bool = False,
) -> list[Explanation]:
    """`only_reasons` leaves the other concepts out, which is quicker for a whole data set."""
    check_probability(abstain_below)
    other = None if versus is None else index_of(versus, model.classes, "class")
    removed, assumed = (
        [index_of(name, model.concepts, "concept") for name in given] for given in (without, assume)
    )
    if both := [model.concepts[concept] for concept in removed if concept in assumed]:
        raise InputError(f"{both[0]!r} is given to both --without and --assume. Choose one.")
    scores = model.scores(embeddings)
    codes = model.codes_of(scores)
    logits = model.head(codes)
    top, chosen = logits.max(dim=1)
    chances = model.probabilities(logits).amax(dim=1).tolist()
    likeliest = [model.classes[number] for number in chosen.tolist()]
    columns = {
        "image": names,
        "label": labels,
        "likeliest": likeliest,
        "prediction": [
            name if chance >= abstain_below else None
            for name, chance in zip(likeliest, chances, strict=True)
        ],
        "probability": chances,
        "logit": top.tolist(),
        "bias": model.bias[chosen].tolist(),
        "concepts": _contributions(model, scores, codes, model.weights.T[chosen], only_reasons),
        "bias_decides": model.bias_decides(codes).tolist(),
        "no_concept": (codes <= 0).all(dim=1).tolist(),
        **dict(zip(("novelty", "unfamiliar"), familiarity(model, embeddings), strict=True)),
        "versus": None if other is None else _versus(model, scores, codes, other),
        "corrected": _corrections(model, scores, chosen, removed, assumed),
        "without": _corrections(model, scores, chosen, removed, []),
        "assuming": _corrections(model, scores, chosen, [], assumed),
    }
    given: dict[str, Any] = {key: values for key, values in columns.items() if values}
    return [
        Explanation(**{key: values[row] for key, values in given.items()})
        for row in range(len(codes))
    ]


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
    model: Model, scores: Tensor, codes: Tensor, weights: Tensor, only_reasons: bool = False
) -> list[list[Contribution]]:
    """Each image's active concepts. The tensors are images x concepts."""
    reasons = reasons_of(codes.clamp_min(0) * weights)
    are_reasons = codes.new_zeros(len(codes), codes.shape[1] + 1, dtype=torch.bool)
    are_reasons = are_reasons.scatter_(1, reasons + 1, True)[:, 1:]  # −1 marks no reason.
    at = (are_reasons if only_reasons else codes).nonzero(as_tuple=True)
    presences = model.presence_of(scores)[at].tolist() if model.has_presence else None
    unconfirmed = set(model.unconfirmed)
    by_image: list[list[Contribution]] = [[] for _ in range(len(codes))]
    terms = zip(*(t.tolist() for t in (*at, codes[at], weights[at], are_reasons[at])), strict=True)
    for number, (row, concept, code, weight, is_reason) in enumerate(terms):
        name = model.concepts[concept]
        by_image[row].append(
            Contribution(
                *(name, code, weight, code * weight),
                role="reason" if is_reason else _lesser_role(code, weight),
                source=model.source(name),
                presence=presences[number] if presences else None,
                unconfirmed=name in unconfirmed,
            )
        )
    return [sorted(parts, key=lambda part: -part.contribution) for parts in by_image]


def _lesser_role(code: float, weight: float) -> Role:
    if code < 0:
        return "absent"
    return "support" if weight > 0 else "against" if weight < 0 else "unused"


def _versus(model: Model, scores: Tensor, codes: Tensor, other: int) -> list[Versus]:
    logits = model.head(codes)
    top, chosen = logits.max(dim=1)
    numbers = (logits[:, other], top - logits[:, other], model.bias[chosen] - model.bias[other])
    weights = model.weights.T[chosen] - model.weights[:, other]
    by_image = _contributions(model, scores, codes, weights)
    rows = zip(*(column.tolist() for column in numbers), by_image, strict=True)
    return [Versus(model.classes[other], *row) for row in rows]


def _corrections(
    model: Model, scores: Tensor, chosen: Tensor, removed: list[int], assumed: list[int]
) -> list[Correction]:
    if not (removed or assumed):
        return []
    shown, known = torch.zeros(2, *scores.shape, dtype=torch.bool, device=scores.device)
    shown[:, assumed] = known[:, removed + assumed] = True
    after = model.head(corrected_codes(model, scores, shown, known))
    return [
        Correction(
            concepts=[model.concepts[i] for i in removed + assumed],
            inactive=[model.concepts[i] for i in removed if code[i] == 0],
            already_active=[model.concepts[i] for i in assumed if code[i] > 0],
            prediction=model.classes[int(logits.argmax())],
            probability=model.probabilities(logits).max().item(),
            logit=logits[original].item(),
        )
        for code, logits, original in zip(model.codes_of(scores), after, chosen, strict=True)
    ]
