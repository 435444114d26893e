"""A whole comparison: tune every method, then test each one's choice with several seeds."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

from ccr_ray.baselines.supervised_cbm import learnable
from ccr_ray.comparison.results import TITLES, Comparison, Measured, Scores, Skipped, Tested, score
from ccr_ray.comparison.runner import Ccr, Rival, Run, Runner
from ccr_ray.comparison.splits import split_again, with_test
from ccr_ray.comparison.tuning import RANDOM, tune_ccr
from ccr_ray.core.errors import CCRError
from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.control import judge
from ccr_ray.evaluation.intervals import paired_difference, share_interval
from ccr_ray.io.formats import plain
from ccr_ray.method.assessment import assess
from ccr_ray.method.model import Model
from ccr_ray.sweep.space import Limits, Space

_UNLIMITED = ("label_free_cbm", "supervised_cbm", "linear_probe", "zero_shot")


def run_comparison(
    problem: Problem,
    space: Space,
    start_ray: Callable[[], object],
    *,
    max_concepts: float,
    max_drift: float,
    seeds: Sequence[int],
    trials: int,
    saved: Model | None = None,
) -> tuple[Comparison, dict[str, Run], dict[str, list[Tested]]]:
    """The comparison, each method's chosen trial, and its test with each seed."""
    test_from_val, problem = problem.test is None, with_test(problem, saved)
    assert problem.test is not None
    runner = Runner(problem, start_ray)
    limits = Limits.of(max_concepts, max_drift)
    chosen = tune_ccr(runner, space, limits, trials=trials, seed=seeds[0])
    names, skipped = _baselines(problem)
    k = max(1, round(chosen["ccr"].ael or 0))
    rivals = {name: (Rival(name, k, trials, at_5=True), seeds[0]) for name in names}
    chosen |= runner.train(rivals, "Baselines")

    tested: dict[str, list[Tested]] = {name: [] for name in chosen}
    for seed in seeds:
        runs = chosen
        if seed != seeds[0]:
            if not problem.has_own_val:
                runner = Runner(split_again(problem, seed), start_ray)
            runs = runner.train({n: (chosen[n].method, seed) for n in tested}, f"Seed {seed}")
        for name, run in runs.items():
            if run.error is None:
                tested[name].append(score(name, run, runner.problem))
            elif name in ("ccr", RANDOM):
                raise CCRError(f"Cannot compare: `{name}` failed with seed {seed}. {run.error}")
            else:
                skipped[name] = Skipped(f"It failed with seed {seed}. {run.error}")
                del tested[name]
    if saved is not None:
        chosen["model"] = _as_it_is(saved, problem)
        tested["model"] = [score("model", chosen["model"], problem)]

    found = skipped | {n: _measured(n, chosen[n], tested, max_concepts) for n in tested}
    real, control = ([each.outcome for each in tested[name]] for name in ("ccr", RANDOM))
    comparison = Comparison(
        methods={name: found[name] for name in TITLES if name in found},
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
        key_was_prior=tested["ccr"][0].key_was_prior,
        notice=problem.encoder.notice,
    )
    return comparison, chosen, tested


def _baselines(problem: Problem) -> tuple[list[str], dict[str, Measured | Skipped]]:
    """Those that can run, the slowest first, and why the others cannot."""
    names = ["label_free_cbm", "ip_omp", "linear_probe", "zero_shot"]
    skipped: dict[str, Measured | Skipped] = {}
    if problem.class_vectors is None:
        skipped[names.pop()] = Skipped(
            "The class names have no embeddings. Add `class_embeddings` to the data file, or give "
            "the concepts as text so that the encoder is loaded."
        )
    if learnable(problem.concepts):
        names.append("supervised_cbm")
    elif problem.references.labels:
        skipped["supervised_cbm"] = Skipped(
            "No concept has both a yes and a no among the training images. Label some of those."
        )
    return names, skipped


def _as_it_is(model: Model, problem: Problem) -> Run:
    metrics, outcome = assess(model, problem.val)
    return Run(
        method=Ccr(model.params),
        seed=model.seed,
        params=plain(model.params),
        model=model,
        outcome=outcome,
        ael=metrics.ael,
        trainings=0,
    )


def _measured(
    name: str, chosen: Run, tested: dict[str, list[Tested]], max_concepts: float
) -> Measured:
    scores, limited = [each.scores for each in tested[name]], name not in _UNLIMITED
    ours, ccr = ([each.outcome for each in tested[method]] for method in (name, "ccr"))
    reasons = [each.reasons for each in tested[name] if each.reasons is not None]
    return Measured(
        test=_over_seeds(scores, statistics.fmean, 1),
        spread=_over_seeds(scores, statistics.stdev, 2) if len(scores) > 1 else None,
        difference=None if name == "ccr" else paired_difference(ours, ccr),
        true_reasons_interval=share_interval(reasons),
        limit_applies=limited,
        within_limit=(chosen.ael or 0) <= max_concepts if limited else None,
        params=chosen.params,
        val_accuracy=chosen.accuracy or 0.0,
        trials=len(chosen.tried) or 1,
    )


def _over_seeds(
    scores: Sequence[Scores], statistic: Callable[[list[float]], float], fewest: int
) -> Scores:
    """Each figure's `statistic` over the seeds that have it, if `fewest` do."""
    values: dict[str, Any] = {}
    for field in fields(Scores):
        column = [value for each in scores if (value := getattr(each, field.name)) is not None]
        values[field.name] = statistic(column) if len(column) >= fewest else None
    return Scores(**values)
