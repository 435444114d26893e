"""A whole comparison: tune every method, then test each one's choice with several seeds."""

from __future__ import annotations

import logging
import statistics
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import optuna

from ccr_ray.baselines.supervised_cbm import learnable
from ccr_ray.comparison.results import TITLES, Comparison, Measured, Scores, Skipped, Tested, score
from ccr_ray.comparison.runner import Ccr, Rival, Run, Runner
from ccr_ray.core.errors import CCRError, InputError
from ccr_ray.core.problem import Problem, Rows
from ccr_ray.data.splits import make_splits
from ccr_ray.evaluation.control import judge
from ccr_ray.evaluation.intervals import paired_difference, share_interval
from ccr_ray.inputs.for_model import is_own_data, without_training_images
from ccr_ray.inputs.references import with_labels
from ccr_ray.io.formats import plain
from ccr_ray.method.assessment import assess
from ccr_ray.method.model import Model
from ccr_ray.sweep.sampling import NarrowedSpace, tpe_sampler
from ccr_ray.sweep.space import Limits, Space, load_space

log = logging.getLogger(__name__)

_RANDOM = "random_concepts"
_UNLIMITED = ("label_free_cbm", "supervised_cbm", "linear_probe", "zero_shot")
_ROUND = 6  # Trials run in rounds of a fixed size, so the result does not depend on the cluster's.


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
    chosen = _tune_ccr(runner, space, max_concepts, max_drift, trials, seeds[0])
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
            elif name in ("ccr", _RANDOM):
                raise CCRError(f"Cannot compare: `{name}` failed with seed {seed}. {run.error}")
            else:
                skipped[name] = Skipped(f"It failed with seed {seed}. {run.error}")
                del tested[name]
    if saved is not None:
        (val, outcome), params = assess(saved, problem.val), plain(saved.params)
        run = Run(method=Ccr(saved.params), seed=saved.seed, params=params, trainings=0)
        chosen["model"] = replace(run, model=saved, outcome=outcome, ael=val.ael)
        tested["model"] = [score("model", chosen["model"], problem)]

    found = skipped | {n: _measured(n, chosen[n], tested, max_concepts) for n in tested}
    real, control = ([each.outcome for each in tested[name]] for name in ("ccr", _RANDOM))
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


def with_test(problem: Problem, saved: Model | None) -> Problem:
    """The problem with test images that no method, and not `saved`, was trained or chosen on."""
    test = problem.test
    if saved is not None:
        if test is not None and not is_own_data(saved, problem.train, problem.val, problem.encoder):
            unseen = without_training_images(saved, test, problem.encoder)
            # If the model trained on most of them, the rest were its validation images.
            test = unseen if 2 * len(unseen) > len(test) else None
        if test is None:
            raise InputError(
                "The data has no test images that are new to --model. Add a test split of new "
                "images, or leave out --model."
            )
    if test is not None:
        return replace(problem, test=test)
    log.warning("The data has no test split, so %d images are held out as one.", len(problem.val))
    rest = replace(problem, val=problem.val.take(slice(0)), test=problem.val)
    return split_again(rest, problem.split_config.seed)


def split_again(problem: Problem, seed: int) -> Problem:
    """Draw validation again, as `ccr train --seed` does. Groups and duplicates stay together."""
    config, groups = problem.split_config, None
    pool = Rows.joined([problem.train, problem.val])
    if problem.train_groups is not None and problem.val_groups is not None:
        groups = np.empty(pool.positions.max() + 1, problem.train_groups.dtype)
        groups[problem.train.positions] = problem.train_groups
        groups[problem.val.positions] = problem.val_groups[: len(problem.val)]
    thinned = config.train_fraction < 1 and len(problem.val)  # Train must keep its size.
    train, val, _ = make_splits(
        {"train": pool.take(np.argsort(pool.positions))},
        groups=groups,
        val_fraction=len(problem.val) / len(pool) if thinned else config.val_fraction,
        seed=seed,
        group_duplicates=config.group_duplicates,
        group_folders=config.group_folders,
    )
    problem = replace(problem, train=train, val=val)
    if groups is not None:
        problem = replace(
            problem, train_groups=groups[train.positions], val_groups=groups[val.positions]
        )
    return with_labels(problem, problem.references.labels)


def _tune_ccr(
    runner: Runner, space: Space, most: float, drift: float, trials: int, seed: int
) -> dict[str, Run]:
    """The best trial of each kind of CCR. It tries the recipe, random settings, and then TPE's."""
    spaces = {"ccr": space, "ccr_paper": load_space("paper")}
    spaces |= {"unrefined": space.with_fixed({"lr_concepts": 0.0}), _RANDOM: space}
    limits, studies = Limits.of(most, drift), {}
    plans = {n: NarrowedSpace(s, runner.problem.concepts, limits) for n, s in spaces.items()}
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    for name, plan in plans.items():
        sampler = tpe_sampler(plan.at_limits(), _ROUND, seed)
        studies[name] = optuna.create_study(direction="maximize", sampler=sampler)
        studies[name].enqueue_trial(plan.starting_points()[0])
    tried: dict[str, list[Run]] = {name: [] for name in plans}
    best: dict[str, Run] = {}
    for done in range(0, trials, _ROUND):
        asked = [(n, studies[n].ask()) for n in plans for _ in range(min(_ROUND, trials - done))]
        methods = {(n, t): (Ccr(plans[n].suggest(t), n == _RANDOM, most), seed) for n, t in asked}
        for (name, trial), run in runner.train(methods, "Tuning").items():
            if run.accuracy is None:
                studies[name].tell(trial, state=optuna.trial.TrialState.FAIL)
            else:
                studies[name].tell(trial, run.accuracy - _excess(run, most))
            tried[name].append(replace(run, model=None))
            best[name] = best_run([best.get(name, run), run], most)
    return {name: replace(run, tried=tried[name]) for name, run in best.items()}


def best_run(runs: Sequence[Run], max_concepts: float) -> Run:
    """The most accurate within the limit, or else the nearest to it. Failures come last."""
    return min(runs, key=lambda r: (bool(r.error), _excess(r, max_concepts), -(r.accuracy or 0)))


def _excess(run: Run, max_concepts: float) -> float:
    return max(0.0, (run.ael or 0) / max_concepts - 1)


def _baselines(problem: Problem) -> tuple[list[str], dict[str, Measured | Skipped]]:
    """The baselines that can run, the slowest first, and why the others cannot."""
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
