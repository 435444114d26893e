"""A comparison's files: its tables, the numbers of every trial and seed, and its plot."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from matplotlib.figure import Figure

from ccr_ray.comparison import summary_table
from ccr_ray.comparison.results import Comparison, Measured, Skipped
from ccr_ray.comparison.run import Runs
from ccr_ray.io.formats import plain
from ccr_ray.io.storage import Location
from ccr_ray.io.writing import Row, write_table
from ccr_ray.report import style


def write_comparison(
    comparison: Comparison, runs: Mapping[str, Runs], folder: Location
) -> list[Location]:
    sheets: dict[str, list[Row]] = {
        "comparison.csv": [summary_row(name, m) for name, m in comparison.methods.items()],
        "comparison_seeds.csv": [
            {"method": name, "seed": run.seed, **plain(run.scores)}
            for name, own in runs.items()
            for run in own.scored
        ],
        "comparison_trials.csv": [
            {"method": name, "trial": number, "chosen": attempt == own.chosen}
            | {"val_accuracy": attempt.accuracy, "val_ael": attempt.ael}
            | {"trainings": attempt.trainings, "seconds": attempt.seconds, "error": attempt.error}
            | dict(attempt.params)
            for name, own in runs.items()
            for number, attempt in enumerate(own.attempts)
        ],
    }
    for name, rows in sheets.items():
        write_table(folder / name, rows)
    texts = {"comparison.md": summary_table.markdown, "comparison.tex": summary_table.latex}
    for name, render in texts.items():
        (folder / name).write_text(render(comparison))
    style.save(_plot(comparison), folder / "comparison.png")
    return [folder / name for name in (*sheets, *texts, "comparison.png")]


def summary_row(name: str, method: Measured | Skipped) -> Row:
    if isinstance(method, Skipped):
        return {"method": name, "skipped": method.skipped}
    row = {"method": name, **dataclasses.asdict(method.test)}
    if method.spread:
        row |= {f"{key}_std": value for key, value in dataclasses.asdict(method.spread).items()}
    gap = method.difference
    return row | {
        "difference": gap and gap.mean,
        "difference_low": gap and gap.low,
        "difference_high": gap and gap.high,
        "limit_applies": method.limit_applies,
        "within_limit": method.within_limit,
        "val_accuracy": method.val_accuracy,
        "trials": method.trials,
    }


def _plot(comparison: Comparison) -> Figure:
    whole, (accuracy, gaps) = style.figure(1, 2, size=(4.8, 3.6))
    labels = []
    for at, (name, method) in enumerate(comparison.measured.items()):
        colour = style.BLUE if method.limit_applies else style.ORANGE
        look = {"color": colour, "marker": "o" if method.limit_applies else "s", "capsize": 3}
        value, spread = 100 * method.test.accuracy, method.spread and 100 * method.spread.accuracy
        accuracy.errorbar(value, at, xerr=spread, **look)
        accuracy.annotate(
            f"{value:.1f}", (value, at), (0, 6), textcoords="offset points", ha="center", size=8
        )
        if gap := method.difference:
            gaps.plot([100 * gap.low, 100 * gap.high], [at, at], "|-", color=colour)
            gaps.plot(100 * gap.mean, at, color=colour, marker=look["marker"])
        length = "no" if method.test.ael is None else f"{method.test.ael:,.0f}"
        labels.append(f"{summary_table.title(name, method)} ({length} concepts)")
    for panel, names in ((accuracy, labels), (gaps, [])):
        panel.set_yticks(range(len(labels)), names)
        panel.set_ylim(len(labels) - 0.5, -0.8)
        panel.margins(x=0.08)
    gaps.axvline(0, color="black", linewidth=0.8)
    accuracy.set_xlabel("Accuracy, % (± standard deviation)")
    gaps.set_xlabel("Accuracy minus CCR's, points (95% interval)")
    whole.suptitle(
        f"At most {comparison.max_concepts:g} concepts an image († is not bound by that)", size=10
    )
    return whole
