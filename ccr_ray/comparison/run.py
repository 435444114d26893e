"""A whole comparison: tune every method, then test each one's choice with several seeds."""

from __future__ import annotations

import dataclasses
import logging
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ccr_ray.cluster.trainings import Shared, run_jobs
from ccr_ray.comparison.fits import Scored, perform, score_baseline, score_ccr, score_model
from ccr_ray.comparison.results import (
    TITLES,
    Attempt,
    Comparison,
    Measured,
    Scores,
    Skipped,
)
from ccr_ray.comparison.tuning import RANDOM, best_attempt, narrowed_spaces, tune_ccr
from ccr_ray.core.errors import CCRError, InputError
from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.bootstrap import paired_difference
from ccr_ray.evaluation.control import judge
from ccr_ray.io.formats import plain
from ccr_ray.method.assessment import assess
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.model import Model
from ccr_ray.sweep.space import Limits, Space

log = logging.getLogger(__name__)

_UNLIMITED = ("label_free_cbm", "linear_probe", "zero_shot")
_NO_CLASS_VECTORS = (
    "There are no embeddings of the class names. Add `class_embeddings` to the data file, or give "
    "the concepts as text so that the encoder is loaded."
)


@dataclass(frozen=True)
class Runs:
    """All that was trained for one method."""

    attempts: Sequence[Attempt]
    chosen: Attempt
    scored: Sequence[Scored]


def run_comparison(
    problem: Problem,
    space: Space,
    *,
    max_concepts: float,
    max_drift: float,
    seeds: Sequence[int],
    trials: int,
    saved: Model | None = None,
) -> tuple[Comparison, dict[str, Runs]]:
    """Call it within `connect`."""
    test_from_val = problem.test is None
    problem = _halved(problem) if test_from_val else problem
    assert problem.test is not None
    found = _train_all(problem, space, Limits.of(max_concepts, max_drift), seeds, trials)
    if saved is not None:
        val = assess(saved, problem.val)[0]
        as_it_is = Attempt(
            params=plain(saved.params), accuracy=val.accuracy, ael=val.ael, trainings=0
        )
        found["model"] = Runs([as_it_is], as_it_is, [score_model(saved, problem, 0.0)])
    runs = {name: result for name in TITLES if isinstance(result := found.get(name), Runs)}
    real, control = ([run.outcome for run in runs[name].scored] for name in ("ccr", RANDOM))
    comparison = Comparison(
        methods={
            name: _measured(name, runs, max_concepts) if name in runs else Skipped(str(found[name]))
            for name in TITLES
            if name in found
        },
        verdict=judge(real, control, balanced=False, split="held-out" if test_from_val else "test"),
        max_concepts=max_concepts,
        max_drift=max_drift,
        seeds=len(seeds),
        trials=trials,
        counts={"train": len(problem.train), "val": len(problem.val), "test": len(problem.test)},
        test_from_val=test_from_val,
        encoder=problem.encoder.spec,
        data_fingerprint=problem.data_fingerprint,
        concepts_fingerprint=problem.concepts_fingerprint,
        key_was_prior=runs["ccr"].scored[0].key_was_prior,
        notice=problem.encoder.notice,
    )
    return comparison, runs


def _train_all(
    problem: Problem, space: Space, limits: Limits, seeds: Sequence[int], trials: int
) -> dict[str, Runs | str]:
    """Each method's runs, or the reason that it has none."""
    most, shared = limits.max_concepts, Shared.of(problem, space.takes_regions)
    assert most is not None
    attempts = tune_ccr(
        narrowed_spaces(space, problem.concepts, limits),
        shared,
        trials=trials,
        seed=seeds[0],
        max_concepts=most,
    )
    chosen = {n: best for n, tried in attempts.items() if (best := best_attempt(tried, most))}
    found: dict[str, Runs | str] = {
        name: f"Every trial failed. {tried[0].error}"
        for name, tried in attempts.items()
        if name not in chosen
    }
    _require_ccr(found)

    # The baselines come first, because each is one long job.
    baselines = ["label_free_cbm", "linear_probe", "ip_omp", "zero_shot"]
    if problem.class_vectors is None:
        found[baselines.pop()] = _NO_CLASS_VECTORS
    k = max(1, round(chosen["ccr"].ael or 0))
    jobs: list[Callable[..., object]] = [
        partial(score_baseline, name=name, k=k, trials=trials, seeds=seeds) for name in baselines
    ]
    jobs += [
        partial(score_ccr, config=TrainConfig(**best.params), random=name == RANDOM, seed=seed)
        for name, best in chosen.items()
        for seed in seeds
    ]
    results: Any = iter(run_jobs(perform, jobs, shared, task="Testing"))
    found |= {name: Runs(*next(results)) for name in baselines}
    for name, best in chosen.items():
        scored = [next(results) for _ in seeds]
        failures = (result for result in scored if isinstance(result, str))
        found[name] = next(failures, None) or Runs(attempts[name], best, scored)
    _require_ccr(found)
    return found


def _require_ccr(found: dict[str, Runs | str]) -> None:
    for name in ("ccr", RANDOM):
        if isinstance(reason := found.get(name), str):
            raise CCRError(f"There is nothing to compare, as `{name}` did not train. {reason}")


def _measured(name: str, runs: dict[str, Runs], max_concepts: float) -> Measured:
    own, limited = runs[name], name not in _UNLIMITED
    scores = [run.scores for run in own.scored]
    ours, ccr = ([run.outcome for run in method.scored] for method in (own, runs["ccr"]))
    return Measured(
        test=_over_seeds(scores, statistics.fmean),
        spread=_over_seeds(scores, statistics.stdev) if len(scores) > 1 else None,
        difference=None if name == "ccr" else paired_difference(ours, ccr),
        limit_applies=limited,
        within_limit=(own.chosen.ael or 0) <= max_concepts if limited else None,
        params=own.chosen.params,
        val_accuracy=own.chosen.accuracy or 0.0,
        trials=len(own.attempts),
    )


def _over_seeds(scores: Sequence[Scores], statistic: Callable[[list[float]], float]) -> Scores:
    values: dict[str, Any] = {}
    for field in dataclasses.fields(Scores):
        column = [getattr(score, field.name) for score in scores]
        values[field.name] = None if None in column else statistic(column)
    return Scores(**values)


def _halved(problem: Problem) -> Problem:
    """Every other validation image of each class becomes a test image."""
    if len(problem.val) < 2:
        raise InputError(
            "The data set has no test split, and too few validation images to hold some out. "
            "Raise --val-fraction, or add images."
        )
    log.warning("There is no test split, so half of validation is held out in its place.")
    by_class = np.argsort(problem.val.y, kind="stable")
    val, test = (problem.val.take(np.sort(by_class[start::2])) for start in (0, 1))
    return dataclasses.replace(problem, val=val, test=test)
