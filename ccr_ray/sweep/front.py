"""The Pareto front of a sweep's trials, its hypervolume, and the choice from it."""

from __future__ import annotations

from collections.abc import Sequence

import moocore
import numpy as np

from ccr_ray.method.metrics import Metrics
from ccr_ray.sweep.objectives import Objectives, bounded_by
from ccr_ray.sweep.space import Limits
from ccr_ray.sweep.trial import TrialRecord


def _costs(metrics: Metrics, objectives: Objectives) -> tuple[float, ...]:
    return tuple(objective.cost(metrics) for objective in objectives)


def excess(metrics: Metrics, objectives: Objectives, limits: Limits) -> float:
    """How far a model exceeds the limits, as a share of each. It is 0 within them."""
    over = 0.0
    for limit, most in limits.model_dump(exclude_none=True).items():
        objective = bounded_by(limit, objectives)
        over += max(0, objective.of(metrics) - most) / max(most, 1e-3)
    return over


def is_candidate(trial: TrialRecord) -> bool:
    """A model with no active concept explains nothing, however short its explanations."""
    return trial.state == "complete" and trial.val.ael > 0


def varying(trials: Sequence[TrialRecord], objectives: Objectives) -> Objectives:
    """The objectives whose printed value differs between trials, or all if none does."""
    measured = [trial.val for trial in trials if is_candidate(trial)]
    return tuple(o for o in objectives if len(set(map(o.shown, measured))) > 1) or objectives


def pareto_front(trials: Sequence[TrialRecord], objectives: Objectives) -> list[TrialRecord]:
    """Shortest explanations first. Of equal trials the earliest stays, as its model was saved."""
    points: dict[tuple[float, ...], TrialRecord] = {}
    for trial in sorted(filter(is_candidate, trials), key=lambda trial: trial.ended):
        points.setdefault(_costs(trial.val, objectives), trial)
    kept = moocore.is_nondominated(np.array(list(points), float)) if points else []
    front = [trial for trial, keep in zip(points.values(), kept, strict=True) if keep]
    return sorted(front, key=lambda trial: (trial.val.ael, trial.number))


def choose(front: Sequence[TrialRecord], objectives: Objectives, limits: Limits) -> TrialRecord:
    """The best on the first objective within the limits, or else the one nearest to them."""
    return min(front, key=lambda t: (excess(t.val, objectives, limits), _costs(t.val, objectives)))


def hypervolume(trials: Sequence[TrialRecord], objectives: Objectives) -> float:
    """Of the normalised objectives, from the reference point at which each is 1."""
    return (hypervolumes(trials, objectives) or [0.0])[-1]


def hypervolumes(trials: Sequence[TrialRecord], objectives: Objectives) -> list[float]:
    """The hypervolume of the first one, two, ... of `trials`."""
    points, volume, volumes = np.empty((0, len(objectives))), 0.0, []
    for trial in trials:
        if is_candidate(trial):
            point = [objective.normalised(trial.val) for objective in objectives]
            if not (points <= point).all(axis=1).any():
                points = np.vstack([points[~(points >= point).all(axis=1)], point])
                volume = float(moocore.hypervolume(points, ref=np.ones(len(objectives))))
        volumes.append(volume)
    return volumes
