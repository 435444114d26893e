"""The work that a comparison sends to workers. Only `score_*` reads the test images."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ccr_ray.baselines.classifier import Baseline, Classifier, at_effective_concepts, classify
from ccr_ray.baselines.ip_omp import IpOmp
from ccr_ray.baselines.label_free_cbm import LabelFreeCbm
from ccr_ray.baselines.linear_probe import LinearProbe
from ccr_ray.baselines.zero_shot import ZeroShot
from ccr_ray.comparison.results import Attempt, Scores
from ccr_ray.comparison.timing import timed
from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.control import random_concepts
from ccr_ray.evaluation.validation import validate
from ccr_ray.io.formats import plain
from ccr_ray.method.assessment import assess
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.divergence import DivergedError
from ccr_ray.method.meaning import readability, relevance
from ccr_ray.method.metrics import Outcome
from ccr_ray.method.model import Model
from ccr_ray.method.rules.choosing import shortlist
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet

SHORTENINGS = 2  # further trainings of a trial whose explanations came out too long
_EFFECTIVE_CONCEPTS = 5
_OF_CONCEPTS = (
    *("true_reasons", "true_reasons_by_class", "true_concepts", "true_concepts_by_class"),
    *("within_class_auroc", "named_share"),
)


@dataclass(frozen=True)
class Scored:
    seed: int
    scores: Scores
    outcome: Outcome
    key_was_prior: bool = False


@dataclass(frozen=True)
class Tuned:
    """A baseline's trials, and the best of them as fitted."""

    attempts: list[Attempt]
    chosen: Attempt
    classifier: Classifier
    outcome: Outcome  # on validation


def perform(data: TrainingSet, problem: Problem, job: Callable[..., object]) -> object:
    """For `run_jobs`, so that jobs of several kinds share one round of the cluster."""
    return job(data, problem)


def try_ccr(
    data: TrainingSet,
    problem: Problem,
    *,
    config: TrainConfig,
    random: bool,
    seed: int,
    max_concepts: float,
) -> Attempt:
    """Under a fixed λ explanations lengthen in training, so one that ends too long starts again."""
    started, trainings = time.perf_counter(), 0
    while True:
        trainings += 1
        try:
            model = _fit(data, problem, config, random, seed)
        except DivergedError as error:
            return Attempt(params=plain(config), trainings=trainings, error=str(error))
        val, length = assess(model, problem.val)[0], config.length or 1
        if val.ael <= max_concepts or length == 1 or trainings > SHORTENINGS:
            return Attempt(
                params=plain(model.params),
                accuracy=val.accuracy,
                ael=val.ael,
                trainings=trainings,
                seconds=time.perf_counter() - started,
            )
        config = config.updated({"length": max(1, math.floor(length * max_concepts / val.ael))})


def score_ccr(
    data: TrainingSet, problem: Problem, *, config: TrainConfig, random: bool, seed: int
) -> Scored | str:
    """One seed of a chosen config on the test images, or why it failed."""
    assert problem.test is not None
    started = time.perf_counter()
    try:
        model = _fit(data, problem, config, random, seed)
    except DivergedError as error:
        return f"With seed {seed}: {error}"
    seconds = time.perf_counter() - started
    return score_model(validate(model, data, problem).model, problem, seconds, random=random)


def score_model(model: Model, problem: Problem, seconds: float, *, random: bool = False) -> Scored:
    """On the test images. Random directions have no words to drift from or to be true to."""
    assert problem.test is not None
    metrics, outcome = assess(model, problem.test, problem.references)
    weights = model.weights.count_nonzero().item() / len(model.classes)
    drift = None if random else metrics.text_drift
    scores = _scores(outcome, problem, metrics.ael, weights, drift, seconds)
    if not random:
        scores = replace(scores, **{name: getattr(metrics, name) for name in _OF_CONCEPTS})
    return Scored(model.seed, scores, outcome, bool(metrics.key_was_prior))


def make_baseline(name: str, data: TrainingSet, problem: Problem, k: int) -> Baseline:
    """`k` is IP-OMP's."""
    if name == "ip_omp":
        return IpOmp(data, problem.concepts, k)
    if name == "label_free_cbm":
        return LabelFreeCbm(data, problem.concepts)
    if name == "linear_probe":
        return LinearProbe(data)
    assert problem.class_vectors is not None
    return ZeroShot(problem.class_vectors, data.device)


def tune_baseline(baseline: Baseline, problem: Problem, *, trials: int, seed: int) -> Tuned:
    candidates = baseline.candidates(trials)
    fits = [timed(baseline.fit, settings, seed) for settings in candidates]
    results = classify([classifier for classifier, _ in fits], problem.val)
    attempts = [
        Attempt(params=settings, accuracy=outcome.accuracy, ael=ael, seconds=seconds)
        for settings, (_, seconds), (outcome, ael) in zip(candidates, fits, results, strict=True)
    ]
    best = max(range(len(attempts)), key=lambda at: results[at][0].accuracy)
    return Tuned(attempts, attempts[best], fits[best][0], results[best][0])


def score_baseline(
    data: TrainingSet, problem: Problem, *, name: str, k: int, trials: int, seeds: Sequence[int]
) -> tuple[list[Attempt], Attempt, list[Scored]]:
    """Tuning and every seed in one job, since they share the encoding of the training images."""
    if problem.concepts.origin == "vocabulary" and name in ("ip_omp", "label_free_cbm"):
        chosen, references = shortlist(data, problem.concepts), problem.references
        problem = replace(problem, concepts=chosen, references=references.of(chosen.names))
    assert problem.test is not None
    baseline, preparing = timed(make_baseline, name, data, problem, k)
    tuned = tune_baseline(baseline, problem, trials=trials, seed=seeds[0])
    fits = [(tuned.classifier, tuned.chosen.seconds)]
    fits += [timed(baseline.fit, tuned.chosen.params, seed) for seed in seeds[1:]]
    results = classify([classifier for classifier, _ in fits], problem.test)
    scored, at_5 = [], None
    if tuned.classifier.concepts is not None:
        short = at_effective_concepts(baseline, tuned.chosen.params, seeds[0], _EFFECTIVE_CONCEPTS)
        at_5 = classify([short], problem.test)[0][0].accuracy
    for seed, (classifier, seconds), (outcome, ael) in zip(seeds, fits, results, strict=True):
        drift = None if classifier.concepts is None else 0.0
        weights = classifier.head.weights_per_class
        scored.append(
            Scored(
                seed,
                _scores(outcome, problem, ael, weights, drift, preparing + seconds, at_5),
                outcome,
            )
        )
    return tuned.attempts, tuned.chosen, scored


def _fit(
    data: TrainingSet, problem: Problem, config: TrainConfig, random: bool, seed: int
) -> Model:
    concepts = random_concepts(problem.concepts, seed) if random else problem.concepts
    return fit(data, concepts, config, seed=seed)


def _scores(
    outcome: Outcome,
    problem: Problem,
    ael: float | None,
    weights: float,
    drift: float | None,
    seconds: float,
    at_5: float | None = None,
) -> Scores:
    return Scores(
        accuracy=outcome.accuracy,
        balanced_accuracy=outcome.balanced_accuracy,
        top5_accuracy=outcome.top5_accuracy,
        ael=ael,
        weights_per_class=weights,
        text_drift=drift,
        effective_concepts=None if ael is None else weights,
        relevance=relevance(outcome, problem.references),
        readability=readability(outcome, problem.references),
        calibration_error=outcome.calibration_error,
        accuracy_at_5_concepts=at_5,
        train_seconds=seconds,
    )
