"""Pareto fronts of accuracy, explanation length and deviation, and the choice from one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import moocore
import numpy as np

from ccr_ray.method.metrics import Metrics
from ccr_ray.sweep.space import Limits
from ccr_ray.sweep.trial_record import TrialRecord

Objectives = tuple[str, str, str]  # the names of the accuracy, length and deviation metrics
_LONGEST = 128  # the explanation length at the reference point


class Point(NamedTuple):
    accuracy: float
    ael: float
    deviation: float

    @classmethod
    def of(cls, metrics: Metrics, objectives: Objectives) -> Point:
        return cls(*(getattr(metrics, name) for name in objectives))

    def covers(self, other: Point, *, margin: float = 0.0) -> bool:
        """Whether it is no longer, no farther, and at least `margin` more accurate."""
        no_worse = self.ael <= other.ael and self.deviation <= other.deviation
        return no_worse and self.accuracy >= other.accuracy + margin

    def excess(self, limits: Limits) -> float:
        """How far it is past the limits, in shares of them. 0 is within."""
        pairs = ((self.ael, limits.max_concepts), (self.deviation, limits.max_drift))
        return sum(max(0, v - most) / max(most, 1e-3) for v, most in pairs if most is not None)


def is_candidate(trial: TrialRecord) -> bool:
    """A model with no active concept explains nothing, however short its explanations."""
    return trial.state == "complete" and trial.val.ael > 0


def pareto_front(trials: Sequence[TrialRecord], objectives: Objectives) -> list[TrialRecord]:
    """Shortest first. Of equal trials it keeps the first to end, so that none ever comes back."""
    candidates = sorted(filter(is_candidate, trials), key=lambda trial: trial.ended)
    points: dict[Point, TrialRecord] = {}
    for trial in candidates:
        points.setdefault(Point.of(trial.val, objectives), trial)
    if not points:
        return []
    kept = moocore.is_nondominated(np.array(list(points)), maximise=[True, False, False])
    front = [trial for trial, keep in zip(points.values(), kept, strict=True) if keep]
    return sorted(front, key=lambda trial: (trial.val.ael, trial.number))


def choose(front: Sequence[TrialRecord], objectives: Objectives, limits: Limits) -> TrialRecord:
    """The most accurate trial within the limits, or else the one nearest to them."""

    def rank(trial: TrialRecord) -> tuple[float, ...]:
        point = Point.of(trial.val, objectives)
        return point.excess(limits), -point.accuracy, point.ael, point.deviation

    return min(front, key=rank)


def hypervolume(trials: Sequence[TrialRecord], objectives: Objectives) -> float:
    """Of (1 − accuracy, log ael / log 128, deviation), from the reference point (1, 1, 1)."""
    return (hypervolumes(trials, objectives) or [0.0])[-1]


def hypervolumes(trials: Sequence[TrialRecord], objectives: Objectives) -> list[float]:
    """The hypervolume of the first one, two, ... of `trials`."""
    points, volume, volumes = np.empty((0, 3)), 0.0, []
    for trial in trials:
        if is_candidate(trial):
            accuracy, ael, deviation = Point.of(trial.val, objectives)
            point = (1 - accuracy, math.log(max(ael, 1), _LONGEST), deviation)
            if not (points <= point).all(axis=1).any():
                points = np.vstack([points[~(points >= point).all(axis=1)], point])
                volume = float(moocore.hypervolume(points, ref=[1, 1, 1]))
        volumes.append(volume)
    return volumes
