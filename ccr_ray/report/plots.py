"""Pictures of a sweep's front and progress."""

from __future__ import annotations

from collections.abc import Sequence

from matplotlib.colors import Normalize
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter, StrMethodFormatter

from ccr_ray.io.storage import Location
from ccr_ray.report import style
from ccr_ray.sweep.front import Point, hypervolumes, is_candidate, pareto_front
from ccr_ray.sweep.info import SweepInfo
from ccr_ray.sweep.trial_record import TrialRecord


def draw_front(
    file: Location, header: SweepInfo, records: Sequence[TrialRecord], chosen: TrialRecord
) -> None:
    """Accuracy against each of the other two objectives."""
    objectives = header.space.objectives
    everyone, front, (best,) = (
        [Point.of(trial.val, objectives) for trial in trials]
        for trials in (filter(is_candidate, records), pareto_front(records, objectives), [chosen])
    )
    labels = {"ael": "concepts per image (ael)", "deviation": f"deviation ({objectives[2]})"}
    whole, panels = style.figure(1, 2)
    for panel, across, shade in zip(panels, labels, reversed(labels), strict=True):
        shades = [getattr(point, shade) for point in everyone]
        colours = {"cmap": style.RAMP, "norm": Normalize(min(shades), max(shades))}
        for points, look in (
            (everyone, {"alpha": 0.25, "s": 18, "linewidths": 0, "label": "dominated"}),
            (front, {"s": 48, "edgecolors": "black", "linewidths": 0.7, "label": "front"}),
        ):
            x, y, c = ([getattr(p, name) for p in points] for name in (across, "accuracy", shade))
            dots = panel.scatter(x, y, c=c, **colours, **look)
        ring = {"s": 220, "facecolors": "none", "edgecolors": "black", "label": "chosen"}
        panel.scatter(getattr(best, across), best.accuracy, **ring)
        whole.colorbar(dots, ax=panel, label=labels[shade])
        panel.set(xlabel=labels[across], ylabel=f"validation {objectives[0].replace('_', ' ')}")
        panel.yaxis.set_major_formatter(PercentFormatter(1))
    panels[0].set_xscale("log")
    panels[0].xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    panels[0].xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    panels[0].xaxis.set_minor_formatter(NullFormatter())
    panels[0].legend(loc="lower right", labelspacing=0.9)
    style.save(whole, file)


def draw_hypervolume(file: Location, header: SweepInfo, records: Sequence[TrialRecord]) -> None:
    whole, (panel,) = style.figure()
    volumes = hypervolumes(records, header.space.objectives)
    panel.step(range(1, len(volumes) + 1), volumes, where="post", color=style.BLUE, marker=".")
    panel.set(xlabel="trials finished", ylabel="hypervolume")
    panel.xaxis.get_major_locator().set_params(integer=True)
    style.save(whole, file)
