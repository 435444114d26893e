"""Where the next trial goes."""

from __future__ import annotations

import statistics
import warnings
from collections.abc import Sequence

import optuna
from optuna.samplers import BaseSampler, PartialFixedSampler, RandomSampler, TPESampler

from ccr_ray.sweep.front import is_candidate
from ccr_ray.sweep.narrowing import NarrowedSpace
from ccr_ray.sweep.trial_record import TrialRecord

_RANDOM_TRIALS = 4  # after the starting points, which all share the recipe's learning rates


def sampler_for(
    number: int,
    space: NarrowedSpace,
    records: Sequence[TrialRecord],
    seed: int,
    *,
    random: bool = False,
) -> BaseSampler:
    """Starting points, then TPE. With limits, every other trial uses all that they allow.

    Each trial has a sampler seeded by its number, so a resumed sweep never repeats a draw.
    """
    seed = hash((seed, number)) % 2**32
    if random:
        return RandomSampler(seed)
    starts = space.starting_points()
    if number < len(starts):
        fixed = starts[number]
    else:
        fixed = space.at_limits(_growth(records)) if number % 2 else {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        tpe = TPESampler(n_startup_trials=len(starts) + _RANDOM_TRIALS, seed=seed)
        return PartialFixedSampler(fixed, tpe) if fixed else tpe


def _growth(records: Sequence[TrialRecord]) -> float:
    """Under a fixed λ, explanations lengthen in training. Three trials in four grow no more."""
    ratios = [r.val.ael / r.params.length for r in records if is_candidate(r) and r.params.length]
    return statistics.quantiles(ratios, method="inclusive")[2] if len(ratios) > 1 else 1.0
