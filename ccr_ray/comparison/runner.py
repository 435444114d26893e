"""Training methods with seeds across the cluster, for `ccr compare` and `ccr reproduce`.

Workers get no test images. They return each fitted model, judged on validation.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np
import torch

from ccr_ray.baselines.classifier import Baseline, Classifier, at_effective_concepts, classify
from ccr_ray.baselines.ip_omp import IpOmp
from ccr_ray.baselines.label_free_cbm import LabelFreeCbm
from ccr_ray.baselines.supervised_cbm import SupervisedCbm
from ccr_ray.baselines.without_concepts import LinearProbe, ZeroShot
from ccr_ray.cluster.trainings import Shared, run_jobs
from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.control import random_concepts
from ccr_ray.evaluation.validation import validate
from ccr_ray.io.formats import plain
from ccr_ray.method.assessment import assess
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.epochs import DivergedError
from ccr_ray.method.metrics import Metrics, Outcome
from ccr_ray.method.model import Model
from ccr_ray.method.rules.candidates import shortlist
from ccr_ray.method.sample import Sample
from ccr_ray.method.training import fit, start_training
from ccr_ray.method.training_set import TrainingSet

Arguments = ParamSpec("Arguments")
Key = TypeVar("Key")
Result = TypeVar("Result")

_SHORTENINGS = 2  # further trainings of a trial whose explanations came out too long
_EFFECTIVE_CONCEPTS = 5


@dataclass(frozen=True, kw_only=True, eq=False)
class Run:
    """One method trained with one seed, and judged on validation."""

    method: Method  # with what tuning chose, so that other seeds can repeat it
    seed: int
    params: Mapping[str, Any]
    model: Model | Classifier | None = None
    outcome: Outcome | None = None
    ael: float | None = None
    seconds: float = 0.0
    trainings: int = 1
    error: str | None = None  # why it diverged
    tried: Sequence[Run] = ()  # every trial, where it is the best of several
    at_5: Classifier | None = None  # a baseline, with its head cut to five concepts a class
    curve: Sequence[Metrics] = ()  # of `Watched`: before training, and after each epoch
    cut: float = math.nan  # of `Watched`: its λ, or its k

    @property
    def accuracy(self) -> float | None:
        return self.outcome.accuracy if self.outcome else None


@dataclass(frozen=True)
class Ccr:
    """A calibrated model, as `ccr train` makes it."""

    config: TrainConfig
    random: bool = False  # random directions in place of the phrases
    # Under a fixed λ explanations lengthen in training, so one that ends longer starts again.
    max_concepts: float = math.inf

    def train(self, data: TrainingSet, problem: Problem, seed: int) -> Run:
        concepts = random_concepts(problem.concepts, seed) if self.random else problem.concepts
        config, trainings = self.config, 0
        while True:
            trainings += 1
            run = partial(Run, method=Ccr(config, self.random), seed=seed, trainings=trainings)
            try:
                model, seconds = timed(fit, data, concepts, config, seed=seed)
            except DivergedError as error:
                return run(params=plain(config), error=str(error))
            judged = validate(model, data, problem)
            ael, length = judged.metrics.ael, config.length or 1
            if ael <= self.max_concepts or length == 1 or trainings > _SHORTENINGS:
                model, params = judged.model.to("cpu"), plain(model.params)
                return run(
                    params=params, model=model, outcome=judged.outcome, ael=ael, seconds=seconds
                )
            config = config.updated({"length": max(1, int(length * self.max_concepts / ael))})


@dataclass(frozen=True)
class Watched:
    """CCR, measured after every epoch. If it diverges, its last finite state is kept."""

    config: TrainConfig
    concepts: int | None = None  # learn from a random subset of this many

    def train(self, data: TrainingSet, problem: Problem, seed: int) -> Run:
        concepts, curve, error = problem.concepts, [], None
        if self.concepts is not None:
            order = np.random.default_rng(seed).permutation(len(concepts.names))
            concepts = concepts.take(order[: self.concepts].tolist())
        training = start_training(data, concepts, self.config, seed=seed)
        while error is None:
            model = training.model()
            metrics, outcome = assess(model, problem.val)
            curve.append(metrics)
            if training.finished:
                break
            try:
                training.run_epoch()
            except DivergedError as cause:
                error = str(cause)
        run = Run(method=self, seed=seed, params=plain(model.params), model=model.to("cpu"))
        return replace(
            run, outcome=outcome, ael=metrics.ael, error=error, curve=curve, cut=training.cut
        )


@dataclass(frozen=True)
class Rival:
    """A baseline. Its trials are one job, since they share the encoding of the training images."""

    name: str
    k: int = 1  # IP-OMP's
    trials: int = 1
    settings: tuple[tuple[str, float | None], ...] | None = None  # in place of the trials
    at_5: bool = False  # also fit `Run.at_5`

    def train(self, data: TrainingSet, problem: Problem, seed: int) -> Run:
        baseline, preparing = timed(self._prepare, data, problem)
        candidates = [dict(self.settings)] if self.settings else baseline.candidates(self.trials)
        fits = [timed(baseline.fit, settings, seed) for settings in candidates]
        results = classify([classifier for classifier, _ in fits], problem.val)
        tried = [
            Run(
                method=Rival(self.name, self.k, settings=tuple(settings.items())),
                seed=seed,
                params=settings,
                outcome=outcome,
                ael=ael,
                seconds=preparing + seconds,
            )
            for settings, (_, seconds), (outcome, ael) in zip(
                candidates, fits, results, strict=True
            )
        ]
        best = max(range(len(tried)), key=lambda at: results[at][0].accuracy)
        model, at_5 = fits[best][0], None
        if self.at_5 and model.concepts is not None:
            at_5 = at_effective_concepts(baseline, candidates[best], seed, _EFFECTIVE_CONCEPTS)
        return replace(tried[best], model=model.cpu(), tried=tried, at_5=at_5 and at_5.cpu())

    def _prepare(self, data: TrainingSet, problem: Problem) -> Baseline:
        concepts = problem.concepts
        if self.name == "linear_probe":
            return LinearProbe(data)
        if self.name == "zero_shot":
            assert problem.class_vectors is not None
            return ZeroShot(problem.class_vectors, data.device)
        if self.name == "supervised_cbm":
            return SupervisedCbm(data, concepts)
        if concepts.origin == "vocabulary":
            concepts = shortlist(Sample.of(data, regions=False), concepts)
        if self.name == "ip_omp":
            return IpOmp(data, concepts, self.k)
        return LabelFreeCbm(data, concepts)


Method = Ccr | Watched | Rival


@dataclass
class Runner:
    """One problem on the cluster. `start_ray` is called before the first job."""

    problem: Problem
    start_ray: Callable[[], object]

    @cached_property
    def _shared(self) -> Shared:
        self.start_ray()
        return Shared.of(replace(self.problem, test=None))

    def perform(
        self, jobs: Sequence[Callable[[TrainingSet, Problem], Result]], task: str = "Training"
    ) -> list[Result]:
        return cast(list[Result], run_jobs(_perform, jobs, self._shared, task=task))

    def train(
        self, methods: Mapping[Key, tuple[Method, int]], task: str = "Training"
    ) -> dict[Key, Run]:
        """Each method with its seed."""
        jobs = [partial(method.train, seed=seed) for method, seed in methods.values()]
        return dict(zip(methods, self.perform(jobs, task), strict=True))


def timed(
    function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> tuple[Result, float]:
    """The result, and the seconds until a GPU too has finished it."""
    started = time.perf_counter()
    result = function(*args, **kwargs)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result, time.perf_counter() - started


def _perform(data: TrainingSet, problem: Problem, job: Callable[..., object]) -> object:
    return job(data, problem)
