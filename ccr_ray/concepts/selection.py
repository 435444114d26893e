"""Choosing among candidate phrases, with a reason for each one kept or dropped."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ccr_ray.concepts.candidates import Candidates
from ccr_ray.concepts.evidence import Evidence, Floats, gather_evidence
from ccr_ray.concepts.synonyms import DuplicateFinder
from ccr_ray.core.concepts import Concepts
from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import Problem
from ccr_ray.data.class_names import restates_class
from ccr_ray.data.names import some

log = logging.getLogger(__name__)

_LEAST_SHOWN = 0.25  # of a class's images
_LEAST_SEPARATION = 0.5  # Cohen's d
_STANDARD_ERRORS = 2.5  # Few images need a larger separation, which chance would not give.
# Without a count. Further down a class's ranking, phrases name what its images only resemble.
_TURNS, _FEWEST_TURNS_IN_ALL, _MOST_PHRASES = 8, 48, 5_000


@dataclass(frozen=True)
class Contrast:
    """A class, to be told from one rival or else from all others."""

    label: int
    rival: int | None = None


@dataclass(frozen=True)
class Decision:
    phrase: str
    kept: bool
    reason: str
    best_class: str  # the class that the phrase serves best, which the figures are for
    shown: float  # the share of its images that show the phrase
    separation: float  # Cohen's d


@dataclass(frozen=True)
class Selection:
    by_class: dict[str, list[str]]  # the best first; a phrase may serve several classes
    decisions: list[Decision]  # one for each candidate, those kept first

    @property
    def phrases(self) -> list[str]:
        return list(dict.fromkeys(phrase for own in self.by_class.values() for phrase in own))


def select_phrases(
    problem: Problem,
    candidates: Candidates,
    *,
    count: int | None = None,
    contrasts: Sequence[Contrast] | None = None,
    existing: Concepts | None = None,
) -> Selection:
    """The contrasts take turns to name their best phrase, until `count` are kept or turns run out.

    They are by default each class against all others. Nothing that repeats one of `existing` is
    kept. Of the images, only the training split is read.
    """
    evidence = gather_evidence(problem.train, len(problem.classes), candidates)
    if contrasts is None:
        contrasts = [Contrast(label) for label in np.flatnonzero(evidence.counts).tolist()]
    rounds = math.inf if count else max(_TURNS, _FEWEST_TURNS_IN_ALL / len(contrasts))
    count = count or _MOST_PHRASES
    duplicates = DuplicateFinder(candidates, evidence)
    duplicates.add_all(candidates.class_names, "restates the class {!r}")
    if existing is not None:
        duplicates.add_all(existing, "repeats the model's concept {!r}")

    chooser = _Chooser(problem.classes, candidates.phrases.names, contrasts, evidence, duplicates)
    if count < len(contrasts):
        chooser.share(count)
    chooser.take_turns(count, rounds)
    if not chooser.kept:
        raise InputError(
            f"Every candidate phrase is dropped: {chooser.names[0]!r}, for one, "
            f"{chooser.dropped[0]}. Give a --vocabulary of other things that the images show."
        )
    if chooser.undescribed:
        log.warning(
            "No phrase on the list describes %s well, so the nearest stands in. Edit the list, "
            "or try `ccr suggest` with --llm, a --vocabulary for your field or a larger --count.",
            some(dict.fromkeys(chooser.undescribed)),
        )
    return chooser.selection()


class _Chooser:
    """One selection under way. Its arrays are contrasts x phrases, and a phrase is its index."""

    def __init__(
        self,
        classes: Sequence[str],
        names: Sequence[str],
        contrasts: Sequence[Contrast],
        evidence: Evidence,
        duplicates: DuplicateFinder,
    ) -> None:
        self.classes, self.names, self.contrasts = classes, names, contrasts
        self.duplicates = duplicates
        self.shown = evidence.shown[[contrast.label for contrast in contrasts]]
        self.separation = np.stack([evidence.separation(c.label, c.rival) for c in contrasts])
        errors = np.array([[evidence.standard_error(c.label, c.rival)] for c in contrasts])
        least = np.maximum(_STANDARD_ERRORS * errors, _LEAST_SEPARATION)
        good = (self.shown >= _LEAST_SHOWN) & (self.separation >= least)
        self.merit = np.where(good, self.shown * self.separation, 0)
        self.kept: dict[int, tuple[int, str]] = {}  # phrase -> the contrast that chose it, and why
        self.dropped = {
            phrase: f"restates the class {name!r}"
            for phrase, text in enumerate(names)
            if (name := restates_class(text, classes)) is not None
        }
        self.listed: dict[int, dict[int, None]] = {}  # label -> its phrases, in order
        self.undescribed: list[str] = []

    def share(self, count: int) -> None:
        """With fewer phrases than classes, keep those that add the most merit over all classes."""
        served = np.zeros((len(self.merit), 1), np.float32)
        while len(self.kept) < count:
            gains = np.maximum(self.merit - served, 0).sum(axis=0)
            if (phrase := next(self._usable(_best_first(gains), count), None)) is None:
                return
            self._keep(phrase, int(self.merit[:, phrase].argmax()))
            served = np.maximum(served, self.merit[:, [phrase]])

    def take_turns(self, count: int, rounds: float) -> None:
        """Every contrast gets at least one turn, in which it may name a phrase already kept."""
        turns = {row: self._usable(self._varied(row), count) for row in range(len(self.merit))}
        while turns and rounds > 0:
            rounds -= 1
            for row, ranking in list(turns.items()):
                if (phrase := next(ranking, None)) is not None:
                    self._keep(phrase, row)
                    continue
                del turns[row]
                if self.contrasts[row].label not in self.listed:
                    self._stand_in(row, count)
            if len(self.kept) >= count:
                return

    def selection(self) -> Selection:
        by_class = {
            self.classes[label]: [self.names[phrase] for phrase in self.listed[label]]
            for label in sorted(self.listed)
        }
        others = (phrase for phrase in range(len(self.names)) if phrase not in self.kept)
        return Selection(by_class, [self._decision(phrase) for phrase in (*self.kept, *others)])

    def _varied(self, row: int) -> Iterator[int]:
        """The phrases of any merit, each discounted by its likeness to those kept before it."""
        phrases = _best_first(self.merit[row])
        merit, directions = self.merit[row, phrases], self.duplicates.directions(phrases)
        likeness = np.zeros(len(phrases))
        waiting = np.ones(len(phrases), bool)
        while waiting.any():
            best = np.where(waiting, merit * (1 - likeness) ** 2, -1).argmax()
            waiting[best] = False
            yield phrases[best]
            if phrases[best] in self.kept:
                likeness = np.maximum(likeness, directions @ directions[best])

    def _usable(self, ranking: Iterable[int], count: int) -> Iterator[int]:
        """Those that are kept already, or still can be."""
        for phrase in ranking:
            if phrase in self.kept:
                yield phrase
            elif phrase not in self.dropped and len(self.kept) < count:
                if reason := self.duplicates.find(phrase):
                    self.dropped[phrase] = reason
                else:
                    yield phrase

    def _keep(self, phrase: int, row: int, reason: str | None = None) -> None:
        label, rival = self.contrasts[row].label, self.contrasts[row].rival
        if phrase not in self.kept:
            others = "the other classes" if rival is None else repr(self.classes[rival])
            self.kept[phrase] = row, reason or f"separates {self.classes[label]!r} from {others}"
            self.duplicates.add(phrase, "nearly duplicates {!r}")
        self.listed.setdefault(label, {})[phrase] = None

    def _stand_in(self, row: int, count: int) -> None:
        name = self.classes[self.contrasts[row].label]
        self.undescribed.append(name)
        nearest = np.argsort(-(self.shown[row] + 0.01) * self.separation[row]).tolist()
        if (phrase := next(self._usable(nearest, count), None)) is not None:
            self._keep(phrase, row, f"the nearest for {name!r}, which no phrase describes well")

    def _decision(self, phrase: int) -> Decision:
        shown, merit = self.shown[:, phrase], self.merit[:, phrase]
        row = int(merit.argmax() if merit.any() else shown.argmax())
        if phrase in self.kept:
            row, reason = self.kept[phrase]
        elif phrase in self.dropped:
            reason = self.dropped[phrase]
        elif merit.any():
            reason = self.duplicates.find(phrase) or "better phrases filled the list"
        elif shown[row] >= _LEAST_SHOWN:
            reason = "does not separate the classes that show it"
        else:
            reason = "too few images show it" if shown.any() else "no image shows it"
        return Decision(
            phrase=self.names[phrase],
            kept=phrase in self.kept,
            reason=reason,
            best_class=self.classes[self.contrasts[row].label],
            shown=round(float(shown[row]), 2),
            separation=round(float(self.separation[row, phrase]), 2),
        )


def _best_first(merits: Floats) -> list[int]:
    """The phrases of any merit."""
    order = np.argsort(-merits, kind="stable")
    return list(order[merits[order] > 0].tolist())
