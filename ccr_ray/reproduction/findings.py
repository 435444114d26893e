"""What an experiment finds, and the plots of training curves that several experiments share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ccr_ray.comparison.runner import Run
from ccr_ray.io.writing import Row
from ccr_ray.method.metrics import Metrics
from ccr_ray.report import style

Runs = Mapping[Any, Sequence[Run]]  # a variant, or a setting's value -> a run for each seed

_LABELS = {
    "accuracy": "Validation accuracy, %",
    "ael": "Concepts per image (ael)",
    "aced": "Mean deviation (aced)",
    "max_deviation": "Largest deviation",
}


@dataclass(frozen=True)
class Claim:
    claim: str
    held: bool
    evidence: str  # the figures that decided it, and the rule
    experiment: str = ""


@dataclass(frozen=True)
class Findings:
    claims: Sequence[Claim]
    rows: list[Row]  # the numbers behind the figure
    figure: Figure


def over_epochs(claims: list[Claim], runs: Runs, column: str, panels: int) -> Findings:
    """Each variant's metrics after every epoch. `column` names the variants in the CSV file."""
    lines = {
        name: dict(list(enumerate(zip(*(run.curve for run in seeds), strict=False)))[1:])
        for name, seeds in runs.items()
    }
    figure = _plot(lines, "Epoch", panels)
    figure.axes[0].legend(fontsize=8)
    for panel in figure.axes:
        panel.locator_params("x", integer=True)
    return Findings(claims, _rows(runs, column, slice(None)), figure)


def against(claims: list[Claim], runs: Runs, column: str, label: str, panels: int) -> Findings:
    """The metrics at the end of training, against the setting whose values are the keys."""
    ends = {value: [run.curve[-1] for run in seeds] for value, seeds in runs.items()}
    return Findings(claims, _rows(runs, column, slice(-1, None)), _plot({"": ends}, label, panels))


def _rows(runs: Runs, column: str, epochs: slice) -> list[Row]:
    return [
        {column: key, "seed": run.seed, "epoch": epoch, "diverged": bool(run.error)} | vars(metrics)
        for key, seeds in runs.items()
        for run in seeds
        for epoch, metrics in list(enumerate(run.curve))[epochs]
    ]


def _plot(lines: Mapping[str, Mapping[Any, Sequence[Metrics]]], label: str, count: int) -> Figure:
    """The first `count` metrics: the seeds' mean, in a band from the lowest to the highest."""
    whole, panels = style.figure(1, count, size=(3.7, 3.2))
    for panel, metric in zip(panels, _LABELS, strict=False):
        scale = 100 if metric == "accuracy" else 1
        for at, (name, points) in enumerate(lines.items()):
            y = [scale * np.array([getattr(m, metric) for m in seeds]) for seeds in points.values()]
            colour, marks = style.PALETTE[at], {"ms": 4, "markevery": max(1, len(y) // 10)}
            x, marker = list(points), style.MARKERS[at]
            panel.plot(x, [*map(np.mean, y)], color=colour, marker=marker, label=name, **marks)
            panel.fill_between(x, [*map(min, y)], [*map(max, y)], color=colour, alpha=0.2, lw=0)
        panel.set(xlabel=label, ylabel=_LABELS[metric])
    return whole
