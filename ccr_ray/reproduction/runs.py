"""What the experiments on real data share: their settings, and their trainings."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from ccr_ray.comparison.runner import Method, Run, Runner
from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.intervals import Difference, paired_difference
from ccr_ray.io.formats import plain
from ccr_ray.method.assessment import assess
from ccr_ray.method.config import TrainConfig, recipe
from ccr_ray.method.epochs import DivergedError
from ccr_ray.method.training import start_training
from ccr_ray.method.training_set import TrainingSet
from ccr_ray.reproduction.findings import Claim

Key = TypeVar("Key")

_PAPER_IMAGES = 50_000  # CIFAR's, for which the authors chose η_D
_LENGTH = 10  # at the start; refinement lengthens it towards the 49 that the paper reports


def paper_config(problem: Problem, changes: Mapping[str, Any]) -> TrainConfig:
    """The paper's recipe, fitted to the size of the problem, with the user's `changes` on top.

    On few images, the paper's η_D would hardly move a concept. With few concepts, the paper's
    length would leave no sparsity.
    """
    paper, images = recipe("paper"), len(problem.train) + len(problem.val)
    fitted = {
        "lr_concepts": f"{paper.lr_concepts * max(1, _PAPER_IMAGES / images):.2g}",
        "length": min(_LENGTH, max(1, len(problem.concepts.names) // 8)),
    }
    return paper.updated(fitted).updated(changes)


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


@dataclass
class PaperRuns:
    """Variants of one config. What an earlier experiment trained is not trained again."""

    runner: Runner
    config: TrainConfig
    seeds: Sequence[int]
    _runs: dict[tuple[Method, int], Run] = field(default_factory=dict)

    def varied(self, **changes: Any) -> Watched:
        return Watched(self.config.updated(changes))

    def train(
        self, methods: Mapping[Key, Method], seeds: int | None = None
    ) -> dict[Key, list[Run]]:
        """Each method with every seed, or with the first few `seeds`."""
        wanted = {key: [(m, seed) for seed in self.seeds[:seeds]] for key, m in methods.items()}
        new = {job: job for jobs in wanted.values() for job in jobs if job not in self._runs}
        for job, run in self.runner.train(new).items():  # Only one seed's models are used again.
            self._runs[job] = run if run.seed == self.seeds[0] else replace(run, model=None)
        return {key: [self._runs[job] for job in jobs] for key, jobs in wanted.items()}

    @property
    def full(self) -> list[Run]:
        """The runs of the unchanged config."""
        return self.train({0: self.varied()})[0]


def mean(runs: Sequence[Run], metric: str) -> float:
    """Over the seeds, at the end of training."""
    return statistics.fmean(getattr(run.curve[-1] if run.curve else run, metric) for run in runs)


def gain(first: Sequence[Run], second: Sequence[Run]) -> Difference:
    ours, theirs = ([run.outcome for run in runs if run.outcome] for runs in (first, second))
    return paired_difference(ours, theirs)


def more_accurate(claim: str, first: Sequence[Run], second: Sequence[Run]) -> Claim:
    """The claim holds if `first` is clearly more accurate, and no training diverged."""
    gap, diverged = gain(first, second), sum(bool(run.error) for run in (*first, *second))
    ours, theirs = (
        f"{mean(runs, 'accuracy'):.1%} at {mean(runs, 'ael'):,.1f}" for runs in (first, second)
    )
    evidence = (
        f"{ours} concepts per image, against {theirs}: {gap} points (needs the interval above 0)."
    )
    if diverged:
        evidence += f" Trainings that diverged: {diverged}."
    return Claim(claim, gap.low > 0 and not diverged, evidence)
