"""A concept list from the one selector, with a reason for each phrase kept or dropped."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ccr_ray.core.concepts import Concepts
from ccr_ray.core.errors import InputError, some
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.rules.choosing import LISTED_A_CLASS, for_a_list, unexplained
from ccr_ray.method.rules.detectors import Detectors, make_detectors, response_directions
from ccr_ray.method.rules.selection import DUPLICATE, class_mask, elsewhere, select
from ccr_ray.method.rules.shown_phrases import LEAST_SHOWING
from ccr_ray.method.training_set import TrainingSet

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Decision:
    phrase: str
    kept: bool
    reason: str
    best_class: str  # the class that the phrase serves best, which the figures are for
    shown: float  # the share of its images that show the phrase
    separation: float  # Cohen's d, against the other classes


@dataclass(frozen=True)
class Selection:
    by_class: dict[str, list[str]]  # the best first; a phrase may serve several classes
    decisions: list[Decision]  # one for each candidate, those kept first

    @property
    def phrases(self) -> list[str]:
        return list(dict.fromkeys(phrase for own in self.by_class.values() for phrase in own))


def suggest_phrases(
    data: TrainingSet,
    offered: Concepts,
    config: TrainConfig,
    *,
    count: int | None = None,
    pairs: Sequence[Sequence[int]] | None = None,
    existing: Concepts | None = None,
) -> Selection:
    """Up to `count` phrases for each class against all others, or for each of `pairs` of classes.

    Nothing that repeats one of `existing` is kept.
    """
    data = data.as_seen_by(config)
    detectors = make_detectors(data, offered, for_a_list(config))
    repeats = _repeated(detectors, existing, data) if existing else {}
    allowed = torch.tensor([[name not in repeats] for name in offered.names], device=data.device)
    size = max(count or 0, LISTED_A_CLASS)
    each = [
        select(detectors, data, size, offered=True, allowed=allowed, labels=labels, short=size)
        for labels in pairs or [data.labels]
    ]
    merits = _most_useful(torch.stack(each).amax(dim=0), count)
    by_class = {
        name: [offered.names[i] for i in column.argsort(descending=True)[: column.count_nonzero()]]
        for name, column in zip(data.classes, merits.T, strict=True)
        if column.any()
    }
    dropped = {name: f"repeats the model's concept {other!r}" for name, other in repeats.items()}
    if by_class:
        kept = offered.take(merits.any(dim=1).nonzero()[:, 0].tolist())
        twins = _repeated(detectors, kept, data)
        dropped = {name: f"nearly duplicates {other!r}" for name, other in twins.items()} | dropped
    decisions = _decisions(detectors, data, merits, dropped)
    advice = (
        "Give a --vocabulary for your field, try --llm, or train with `--recipe grounded` and no "
        "list, which finds patterns in the pictures."
    )
    if all(decision.reason.startswith("restates") for decision in decisions):
        first = decisions[0]
        raise InputError(
            f"Every phrase is dropped: {first.phrase!r}, for one, {first.reason}. {advice}"
        )
    if not pairs and (wanting := unexplained(detectors, merits, data) > 0).any():
        names = [name for name, wants in zip(data.classes, wanting, strict=True) if wants]
        log.warning(
            "The vocabulary does not cover %s: no phrase describes them well. %s",
            some(names),
            advice,
        )
    return Selection(by_class, decisions)


def _most_useful(merits: Tensor, count: int | None) -> Tensor:
    """`merits` of at most `count` phrases: every class's first, then every second, and so on."""
    places = merits.argsort(dim=0, descending=True, stable=True).argsort(dim=0)
    earliest = places.masked_fill(merits == 0, len(merits)).amin(dim=1)
    order = (earliest - merits.sum(dim=1) / (1 + merits.shape[1])).argsort(stable=True)
    return merits.index_fill(0, order[count:], 0) if count else merits


def _repeated(detectors: Detectors, others: Concepts, data: TrainingSet) -> dict[str, str]:
    """Each candidate that detects what one of `others` does, with the name of that one."""
    model = detectors.model
    theirs = model.mean.new_tensor(others.vectors) - model.baselines[:1]
    likeness, nearest = (detectors.responses @ response_directions(theirs, data).T).max(dim=1)
    alike = (likeness >= DUPLICATE).nonzero()[:, 0].tolist()
    return {model.concepts[at]: others.names[int(nearest[at])] for at in alike}


def _decisions(
    detectors: Detectors, data: TrainingSet, merits: Tensor, dropped: dict[str, str]
) -> list[Decision]:
    model, scores, classes = detectors.model, detectors.scores, data.classes
    shown, means = data.class_means(detectors.clearly_present.float()).T, data.class_means(scores).T
    spreads = data.balanced_mean((scores - means.T[data.y]).square()).sqrt().clamp_min(1e-6)
    separations = (means - elsewhere(means, data.labels)) / spreads[:, None]
    best = torch.where(
        merits.any(dim=1), merits.argmax(dim=1), (shown + separations / 1e3).argmax(1)
    )
    circular = class_mask(model.constraints.forbidden, model.concepts, classes)
    decisions = []
    for at, (phrase, label) in enumerate(zip(model.concepts, best.tolist(), strict=True)):
        kept, share = bool(merits[at, label]), float(shown[at, label])
        if kept:
            reason = f"separates {classes[label]!r} from the other classes"
        elif circular[at, label]:
            reason = f"restates the class {classes[label]!r}"
        elif share < LEAST_SHOWING:
            reason = "too few images show it" if share else "no image shows it"
        else:
            reason = dropped.get(phrase, "other phrases separate its classes better")
        figures = round(share, 2), round(float(separations[at, label]), 2)
        decisions.append(Decision(phrase, kept, reason, classes[label], *figures))
    return sorted(decisions, key=lambda decision: not decision.kept)
