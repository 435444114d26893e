"""Pictures of a sweep's front and progress."""

from __future__ import annotations

from collections.abc import Sequence

from matplotlib.ticker import PercentFormatter

from ccr_ray.io.storage import Location
from ccr_ray.report import style
from ccr_ray.sweep.front import hypervolumes, is_candidate, pareto_front
from ccr_ray.sweep.info import SweepInfo
from ccr_ray.sweep.trial_record import TrialRecord


def draw_front(
    file: Location, info: SweepInfo, records: Sequence[TrialRecord], chosen: TrialRecord
) -> None:
    """The first objective against each of the others."""
    first, *others = info.objectives
    groups = (
        (list(filter(is_candidate, records)), "dominated", {"color": "#999999", "s": 18}),
        (pareto_front(records, info.objectives), "front", {"color": style.BLUE, "s": 48}),
        ([chosen], "chosen", {"s": 220, "facecolors": "none", "edgecolors": "black"}),
    )
    whole, panels = style.figure(1, len(others))
    for panel, across in zip(panels, others, strict=True):
        for trials, label, look in groups:
            x, y = ([objective.of(t.val) for t in trials] for objective in (across, first))
            panel.scatter(x, y, label=label, **look)
        panel.set(xlabel=f"{across.label} ({across.name})", ylabel=f"validation {first.label}")
        if first.maximise:
            panel.yaxis.set_major_formatter(PercentFormatter(1))
    panels[0].legend(loc="lower right", labelspacing=0.9)
    style.save(whole, file)


def draw_hypervolume(file: Location, info: SweepInfo, records: Sequence[TrialRecord]) -> None:
    whole, (panel,) = style.figure()
    volumes = hypervolumes(records, info.objectives)
    panel.step(range(1, len(volumes) + 1), volumes, where="post", color=style.BLUE, marker=".")
    panel.set(xlabel="trials finished", ylabel="hypervolume")
    panel.xaxis.get_major_locator().set_params(integer=True)
    style.save(whole, file)
