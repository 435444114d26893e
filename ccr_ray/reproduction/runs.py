"""What the experiments on real data share: their settings, and their trainings."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from ccr_ray.comparison.runner import Method, Run, Runner, Watched
from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.intervals import Difference, paired_difference
from ccr_ray.io.writing import Row
from ccr_ray.method.config import TrainConfig, recipe
from ccr_ray.reproduction.findings import Claim

Key = TypeVar("Key")

_PAPER_IMAGES = 50_000  # CIFAR's, for which the authors chose η_D
_LENGTH = 10  # at the start; refinement lengthens it towards the 49 that the paper reports


def paper_config(problem: Problem, changes: Mapping[str, Any]) -> TrainConfig:
    """The paper's recipe, fitted to the size of the problem, with the user's `changes` on top.

    On few images it takes too few steps for its η_D to move a concept at all, and on few concepts
    its length would leave no sparsity.
    """
    paper, images = recipe("paper"), len(problem.train) + len(problem.val)
    fitted = {
        "lr_concepts": f"{paper.lr_concepts * max(1, _PAPER_IMAGES / images):.2g}",
        "length": min(_LENGTH, max(1, len(problem.concepts.names) // 8)),
    }
    return paper.updated(fitted).updated(changes)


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
        """The config as it is."""
        return self.train({0: self.varied()})[0]


def mean(runs: Sequence[Run], metric: str) -> float:
    """Over the seeds, at the end of training."""
    return statistics.fmean(getattr(run.curve[-1] if run.curve else run, metric) for run in runs)


def gain(first: Sequence[Run], second: Sequence[Run]) -> Difference:
    ours, theirs = ([run.outcome for run in runs if run.outcome] for runs in (first, second))
    return paired_difference(ours, theirs)


def more_accurate(claim: str, first: Sequence[Run], second: Sequence[Run]) -> Claim:
    """Held if `first` is clearly the more accurate, and no training of either diverged."""
    gap, diverged = gain(first, second), sum(bool(run.error) for run in (*first, *second))
    ours, theirs = (
        f"{mean(runs, 'accuracy'):.1%} at {mean(runs, 'ael'):,.1f}" for runs in (first, second)
    )
    evidence = (
        f"{ours} concepts an image, against {theirs}: {gap} points (needs the interval above 0)."
    )
    if diverged:
        evidence += f" Trainings that diverged: {diverged}."
    return Claim(claim, gap.low > 0 and not diverged, evidence)


def curve_rows(column: str, runs: Mapping[Any, Sequence[Run]], *, last: bool = False) -> list[Row]:
    """A row for each epoch of each run, or for its `last` epoch only."""
    return [
        {column: key, "seed": run.seed, "epoch": epoch, "diverged": bool(run.error)} | vars(metrics)
        for key, seeds in runs.items()
        for run in seeds
        for epoch, metrics in enumerate(run.curve)
        if not last or epoch == len(run.curve) - 1
    ]
