"""A comparison's files, and what MLflow shows of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from ccr_ray.comparison import summary_table
from ccr_ray.comparison.results import Comparison, Measured, Skipped, Tested
from ccr_ray.comparison.runner import Run
from ccr_ray.core.run_values import RunValues
from ccr_ray.io.storage import Location
from ccr_ray.io.writing import Row, write_table
from ccr_ray.report import style

_PARAMS = ("max_concepts", "max_drift", "seeds", "trials")
_UNTESTED = ("limit_applies", "within_limit", "val_accuracy", "trials", "train_seconds", "weights")


def write_comparison(
    comparison: Comparison,
    chosen: Mapping[str, Run],
    tested: Mapping[str, Sequence[Tested]],
    folder: Location,
) -> list[Location]:
    sheets: dict[str, list[Row]] = {
        "comparison.csv": [_row(name, method) for name, method in comparison.methods.items()],
        "comparison_seeds.csv": [
            {"method": name, "seed": each.seed, **vars(each.scores)}
            for name in comparison.measured
            for each in tested[name]
        ],
        "comparison_trials.csv": [
            {"method": name, "trial": number, "chosen": run.outcome is chosen[name].outcome}
            | {"val_accuracy": run.accuracy, "val_ael": run.ael, "trainings": run.trainings}
            | {"seconds": run.seconds, "error": run.error, **run.params}
            for name in comparison.measured
            for number, run in enumerate(chosen[name].tried or [chosen[name]])
        ],
    }
    for name, rows in sheets.items():
        write_table(folder / name, rows)
    texts = {"comparison.md": summary_table.markdown, "comparison.tex": summary_table.latex}
    for name, render in texts.items():
        (folder / name).write_text(render(comparison))
    style.save(_plot(comparison), folder / "comparison.png")
    return [folder / name for name in (*sheets, *texts, "comparison.png")]


def run_values(comparison: Comparison, name: str) -> tuple[RunValues, list[RunValues]]:
    """The parent run, and a child for each method."""
    shared = {
        "encoder": comparison.encoder or "not named",
        "data_fingerprint": comparison.data_fingerprint,
        "concepts_fingerprint": comparison.concepts_fingerprint,
    }
    tags = {"kind": "comparison", "verdict": comparison.verdict.words}
    accuracies = {f"{n}_test_accuracy": m.test.accuracy for n, m in comparison.measured.items()}
    whole = RunValues(
        name,
        shared | tags | {"mlflow.note.content": summary_table.markdown(comparison)},
        {key: getattr(comparison, key) for key in _PARAMS},
        accuracies | {"beats_random": comparison.verdict.beats_random},
    )
    return whole, [_child(*method, shared) for method in comparison.methods.items()]


def _child(name: str, method: Measured | Skipped, shared: dict[str, str]) -> RunValues:
    tags = shared | {"kind": "method", "method": name}
    if isinstance(method, Skipped):
        return RunValues(name, tags | vars(method))
    metrics = {
        key if key.startswith(_UNTESTED) else f"test_{key}": value
        for key, value in _row(name, method).items()
        if isinstance(value, int | float)
    }
    return RunValues(name, tags, method.params, metrics)


def _row(name: str, method: Measured | Skipped) -> Row:
    if isinstance(method, Skipped):
        return {"method": name, **vars(method)}
    row = {"method": name, **vars(method.test)}
    if method.spread:
        row |= {f"{key}_std": value for key, value in vars(method.spread).items()}
    gap, (low, high) = method.difference, method.true_reasons_interval or (None, None)
    row |= {"difference": gap and gap.mean, "difference_low": gap and gap.low}
    row |= {"difference_high": gap and gap.high, "true_reasons_low": low, "true_reasons_high": high}
    return row | {key: getattr(method, key) for key in _UNTESTED if hasattr(method, key)}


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
        f"At most {comparison.max_concepts:g} concepts an image († has no such limit)", size=10
    )
    return whole
