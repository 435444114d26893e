"""What the experiments on real data share: their settings, and trainings watched on validation."""

from __future__ import annotations

import dataclasses
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, TypeVar, cast

import numpy as np

from ccr_ray.cluster.trainings import Shared, run_jobs
from ccr_ray.comparison.fits import perform
from ccr_ray.core.concepts import Concepts
from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.bootstrap import Difference, paired_difference
from ccr_ray.io.writing import Row
from ccr_ray.method.assessment import assess
from ccr_ray.method.config import TrainConfig, recipe
from ccr_ray.method.dense_training import DenseTraining
from ccr_ray.method.divergence import DivergedError
from ccr_ray.method.metrics import Metrics, Outcome
from ccr_ray.method.training_set import TrainingSet
from ccr_ray.reproduction.findings import Claim

Key = TypeVar("Key")
Result = TypeVar("Result")

_PAPER_IMAGES = 50_000  # CIFAR's, for which the authors chose η_D
_LENGTH = 10  # at the start; refinement lengthens it towards the 49 that the paper reports


def paper_config(problem: Problem, changes: Mapping[str, Any]) -> TrainConfig:
    """The paper's recipe, fitted to the size of the problem, with the user's `changes` on top.

    On few images it takes too few steps for its η_D to move a concept at all, and on few concepts
    its length would leave no sparsity.
    """
    paper = recipe("paper")
    fitted = {
        "lr_concepts": f"{paper.lr_concepts * max(1, _PAPER_IMAGES / len(problem.train)):.2g}",
        "length": min(_LENGTH, max(1, len(problem.concepts.names) // 8)),
    }
    return paper.updated(fitted).updated(changes)


@dataclass(frozen=True)
class Run:
    """One training. After a divergence it holds the last state that was finite."""

    seed: int
    curve: dict[int, Metrics]  # on validation, by epoch
    outcome: Outcome
    diverged: bool

    @property
    def last(self) -> Metrics:
        return self.curve[max(self.curve)]


@dataclass(frozen=True)
class Variant:
    config: TrainConfig
    concepts: int | None = None  # learn from a random subset of this many


@dataclass
class PaperRuns:
    """The problem holds no test images, so that no experiment can read them."""

    problem: Problem
    config: TrainConfig
    seeds: Sequence[int]
    start_ray: Callable[[], object]
    _runs: dict[tuple[Variant, int], Run] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.problem = dataclasses.replace(self.problem, test=None)

    @cached_property
    def _shared(self) -> Shared:
        self.start_ray()
        return Shared.of(self.problem)

    @cached_property
    def data(self) -> TrainingSet:
        """The training set, in this process."""
        return TrainingSet.of(self.problem, "cpu")

    def perform(self, jobs: Sequence[Callable[[TrainingSet, Problem], Result]]) -> list[Result]:
        return cast(list[Result], run_jobs(perform, jobs, self._shared))

    def train(self, variants: Mapping[Key, Variant]) -> dict[Key, list[Run]]:
        """Each variant with each seed. What an earlier experiment trained is not trained again."""
        wanted = {(variant, seed): None for variant in variants.values() for seed in self.seeds}
        new = [key for key in wanted if key not in self._runs]
        runs = self.perform([partial(_watched, variant=v, seed=seed) for v, seed in new])
        self._runs.update(zip(new, runs, strict=True))
        return {key: [self._runs[v, seed] for seed in self.seeds] for key, v in variants.items()}

    def varied(self, **changes: Any) -> Variant:
        return Variant(self.config.updated(changes))

    def cut(self, config: TrainConfig) -> float:
        """The λ, or the k, that a training with `config` would use."""
        light = config.updated({"trainer": "plain"})
        return DenseTraining(self.data, self.problem.concepts, light).setup.coder.cut


def mean(runs: Sequence[Run], metric: str) -> float:
    """Over the seeds, at the end of training."""
    return statistics.fmean(getattr(run.last, metric) for run in runs)


def gain(first: Sequence[Run], second: Sequence[Run]) -> Difference:
    return paired_difference([run.outcome for run in first], [run.outcome for run in second])


def more_accurate(claim: str, first: Sequence[Run], second: Sequence[Run]) -> Claim:
    """Held if `first` is clearly the more accurate, and no training of either diverged."""
    gap, diverged = gain(first, second), sum(run.diverged for run in (*first, *second))
    evidence = (
        f"{mean(first, 'accuracy'):.1%} against {mean(second, 'accuracy'):.1%}: {gap} points "
        "(needs the interval above 0)."
    )
    if diverged:
        evidence += f" Trainings that diverged: {diverged}."
    return Claim(claim, gap.low > 0 and not diverged, evidence)


def curve_rows(column: str, runs: Mapping[Any, Sequence[Run]], *, last: bool = False) -> list[Row]:
    """A row for each epoch of each run, or for its `last` epoch only."""
    return [
        {column: key, "seed": run.seed, "epoch": epoch, "diverged": run.diverged}
        | dataclasses.asdict(run.curve[epoch])
        for key, seeds in runs.items()
        for run in seeds
        for epoch in ([max(run.curve)] if last else run.curve)
    ]


def _watched(data: TrainingSet, problem: Problem, *, variant: Variant, seed: int) -> Run:
    concepts = problem.concepts
    if variant.concepts is not None:
        kept = np.random.default_rng(seed).permutation(len(concepts.names))[: variant.concepts]
        concepts = Concepts(tuple(concepts.names[at] for at in kept), concepts.vectors[kept])
    training, curve = DenseTraining(data, concepts, variant.config, seed=seed), {}
    while True:
        curve[training.epochs_done], outcome = assess(training.model(), problem.val)
        if training.finished:
            return Run(seed, curve, outcome, diverged=False)
        try:
            training.run_epoch()
        except DivergedError:
            return Run(seed, curve, outcome, diverged=True)
