"""Training methods with seeds across the cluster, for `ccr compare` and `ccr reproduce`.

Workers get no test images. They return each fitted model, judged on validation.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, TypeVar

import torch

from ccr_ray.baselines.classifier import Baseline, Classifier, at_effective_concepts, classify
from ccr_ray.baselines.ip_omp import IpOmp
from ccr_ray.baselines.label_free_cbm import LabelFreeCbm
from ccr_ray.baselines.supervised_cbm import SupervisedCbm
from ccr_ray.baselines.without_concepts import LinearProbe, ZeroShot
from ccr_ray.cluster.trainings import Cluster, Job, plan_slots
from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.control import random_concepts
from ccr_ray.evaluation.validation import validate
from ccr_ray.io.formats import plain
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.epochs import DivergedError
from ccr_ray.method.metrics import Metrics, Outcome
from ccr_ray.method.model import Model
from ccr_ray.method.rules.candidates import shortlist
from ccr_ray.method.sample import Sample
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet

Key = TypeVar("Key")
Result = TypeVar("Result")

_SHORTENINGS = 2  # further trainings of a trial whose explanations came out too long
_EFFECTIVE_CONCEPTS = 5


class Method(Protocol):
    def train(self, data: TrainingSet, problem: Problem, seed: int) -> Run: ...


@dataclass(frozen=True, kw_only=True, eq=False)
class Run:
    """One method trained with one seed, and judged on validation."""

    method: Method  # with the settings that tuning chose, so that other seeds can repeat it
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
    curve: Sequence[Metrics] = ()  # for `ccr reproduce`: before training, and after each epoch
    cut: float = math.nan  # for `ccr reproduce`: its λ, or its k

    @property
    def accuracy(self) -> float | None:
        return self.outcome.accuracy if self.outcome else None


@dataclass(frozen=True)
class Ccr:
    """A calibrated model, as `ccr train` makes it."""

    config: TrainConfig
    random: bool = False  # random directions in place of the phrases
    # Under a fixed λ explanations lengthen in training, so a model over this is trained again.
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


@dataclass
class Runner:
    """Runs jobs on one problem. It starts Ray and shares the problem when the first job comes."""

    problem: Problem
    start_ray: Callable[[], object]
    cluster: Cluster | None = None

    def run(self, jobs: Sequence[Job[Result]], task: str = "Training") -> list[Result]:
        if not jobs:
            return []
        self.start_ray()
        slots = plan_slots(len(jobs))
        self.cluster = self.cluster or Cluster.of(self.problem, slots)
        return replace(self.cluster, slots=slots).run(jobs, task)

    def train(
        self, methods: Mapping[Key, tuple[Method, int]], task: str = "Training"
    ) -> dict[Key, Run]:
        """Each method with its seed."""
        jobs = [partial(method.train, seed=seed) for method, seed in methods.values()]
        return dict(zip(methods, self.run(jobs, task), strict=True))


def timed(function: Callable[..., Result], *args: Any, **kwargs: Any) -> tuple[Result, float]:
    """The result, and the seconds that it took, including any work queued on a GPU."""
    started = time.perf_counter()
    result = function(*args, **kwargs)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result, time.perf_counter() - started
