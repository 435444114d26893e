"""Lines of validation metrics: the mean of the seeds, in a band from the least to the most."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ccr_ray.comparison.runner import Run
from ccr_ray.method.metrics import Metrics
from ccr_ray.report import style

_LABELS = {
    "accuracy": "Validation accuracy, %",
    "ael": "Concepts an image (ael)",
    "aced": "Mean deviation (aced)",
    "max_deviation": "Largest deviation",
}
_PANEL = (3.7, 3.2)


def over_training(
    runs: Mapping[str, Sequence[Run]], metrics: Sequence[str]
) -> tuple[Figure, list[Any]]:
    """A panel for each metric, and a line for each variant."""
    whole, panels = style.figure(1, len(metrics), size=_PANEL)
    for panel, metric in zip(panels, metrics, strict=True):
        for at, (name, seeds) in enumerate(runs.items()):
            epochs = range(1, min(len(run.curve) for run in seeds))
            points = [[run.curve[epoch] for run in seeds] for epoch in epochs]
            if points:
                _band(panel, list(epochs), points, metric, at, name)
        panel.set(xlabel="Epoch", ylabel=_LABELS[metric])
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    return whole, panels


def against(
    label: str, runs: Mapping[Any, Sequence[Run]], metrics: Sequence[str]
) -> tuple[Figure, list[Any]]:
    """A panel for each metric at the end of training, against the setting that keys `runs`."""
    whole, panels = style.figure(1, len(metrics), size=_PANEL)
    for panel, metric in zip(panels, metrics, strict=True):
        ends = [[run.curve[-1] for run in seeds] for seeds in runs.values()]
        _band(panel, list(runs), ends, metric)
        panel.set(xlabel=label, ylabel=_LABELS[metric])
    return whole, panels


def _band(
    panel: Any,
    x: Sequence[float],
    points: Sequence[Sequence[Metrics]],
    metric: str,
    look: int = 0,
    label: str | None = None,
) -> None:
    values = np.array([[getattr(point, metric) for point in seeds] for seeds in points])
    values *= 100 if metric == "accuracy" else 1
    colour, marker = style.PALETTE[look], style.MARKERS[look]
    marks = {"marker": marker, "markersize": 4, "markevery": max(1, len(x) // 10)}
    panel.plot(x, values.mean(axis=1), color=colour, label=label, **marks)
    panel.fill_between(x, values.min(axis=1), values.max(axis=1), color=colour, alpha=0.2, lw=0)
