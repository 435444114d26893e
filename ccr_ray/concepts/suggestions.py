"""A concept list from the candidates that rules would take, with a reason for each phrase."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import torch
from torch import Tensor

from ccr_ray.core.concepts import Concepts
from ccr_ray.core.errors import InputError, some
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.rules import candidates
from ccr_ray.method.rules.detectors import Detectors, make_detectors
from ccr_ray.method.sample import Sample
from ccr_ray.method.training_set import TrainingSet

log = logging.getLogger(__name__)

_LEAST_WORTH = 0.02  # of a class's best phrase. Less is what a class shares with its rivals.
_ADVICE = (
    "Give a --vocabulary for your field, try --llm, or train with `--recipe grounded` and no list, "
    "which finds patterns in the images."
)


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
    sample = Sample.of(data, config.regions)
    detectors = make_detectors(sample, replace(offered, origin="vocabulary"), config)
    repeats = (
        _repeated(detectors, make_detectors(sample, existing, config), sample) if existing else {}
    )
    is_new = detectors.scores.new_tensor([[name not in repeats] for name in offered.names])
    fits = [candidates.fit_to_classes(detectors, sample, pair) for pair in pairs or [()]]
    worth = torch.stack([fit.worth for fit in fits]).amax(dim=0) * is_new
    worth *= worth >= _LEAST_WORTH * worth.amax(dim=0)
    size = max(count or 0, candidates.LISTED_A_CLASS)
    worth = _most_useful(candidates.distinct(worth, size, detectors, sample), count)
    by_class = {
        name: [offered.names[i] for i in column.argsort(descending=True)[: column.count_nonzero()]]
        for name, column in zip(data.classes, worth.T, strict=True)
        if column.any()
    }
    dropped = {name: f"repeats the model's concept {other!r}" for name, other in repeats.items()}
    if by_class:
        twins = _repeated(
            detectors, detectors.take(worth.any(dim=1).nonzero()[:, 0].tolist()), sample
        )
        dropped = {name: f"nearly duplicates {other!r}" for name, other in twins.items()} | dropped
    decisions = _decisions(detectors, sample, fits[0], worth, dropped)
    if all(decision.reason.startswith("restates") for decision in decisions):
        first = decisions[0]
        raise InputError(
            f"Every phrase is dropped: {first.phrase!r}, for one, {first.reason}. {_ADVICE}"
        )
    if not pairs and (wanting := candidates.unexplained(worth, detectors, sample)).any():
        log.warning(
            "The vocabulary does not cover %s: no phrase describes them well. %s",
            some(compress(data.classes, wanting.tolist())),
            _ADVICE,
        )
    return Selection(by_class, decisions)


def _most_useful(worth: Tensor, count: int | None) -> Tensor:
    """`worth` of at most `count` phrases: every class's first, then every second, and so on."""
    places = worth.argsort(dim=0, descending=True, stable=True).argsort(dim=0)
    earliest = places.masked_fill(worth == 0, len(worth)).amin(dim=1)
    order = (earliest - (worth > 0).sum(dim=1) / (1 + worth.shape[1])).argsort(stable=True)
    return worth.index_fill(0, order[count:], 0) if count else worth


def _repeated(detectors: Detectors, others: Detectors, sample: Sample) -> dict[str, str]:
    """Each candidate that detects what one of `others` does, with the name of that one."""
    ours, theirs = (candidates.responses(side.scores, sample) for side in (detectors, others))
    likeness, nearest = (ours @ theirs.T).max(dim=1)
    alike = (likeness >= candidates.DUPLICATE).nonzero()[:, 0].tolist()
    return {detectors.model.concepts[at]: others.model.concepts[int(nearest[at])] for at in alike}


def _decisions(
    detectors: Detectors,
    sample: Sample,
    fit: candidates.Fit,
    worth: Tensor,
    dropped: dict[str, str],
) -> list[Decision]:
    model, classes, means = detectors.model, sample.classes, sample.class_means(detectors.scores).T
    spreads = sample.balanced_mean(sample.within_classes(detectors.scores).square()).sqrt()
    leads = means - candidates.elsewhere(means, sample.counts > 0)
    separations = leads / spreads.clamp_min(1e-6)[:, None]
    best = torch.where(
        worth.any(dim=1), worth.argmax(dim=1), (fit.shown + separations / 1e3).argmax(1)
    )
    circular = candidates.class_mask(model.constraints.forbidden, model)
    decisions = []
    for at, (phrase, label) in enumerate(zip(model.concepts, best.tolist(), strict=True)):
        kept, share = bool(worth[at, label]), float(fit.shown[at, label])
        if kept:
            reason = f"separates {classes[label]!r} from the other classes"
        elif circular[at, label]:
            reason = f"restates the class {classes[label]!r}"
        elif not fit.is_shown[at, label]:
            reason = "too few images show it" if share else "no image shows it"
        else:
            reason = dropped.get(phrase, "other phrases separate its classes better")
        figures = round(share, 2), round(float(separations[at, label]), 2)
        decisions.append(Decision(phrase, kept, reason, classes[label], *figures))
    return sorted(decisions, key=lambda decision: not decision.kept)
