"""A comparison as a table for a terminal, and as CSV, Markdown, LaTeX and a plot."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from ccr_ray.comparison.results import TITLES, Comparison, Measured, Skipped, Tested
from ccr_ray.comparison.runner import Run
from ccr_ray.io.storage import Location
from ccr_ray.io.writing import Row, write_table
from ccr_ray.report import style

# The columns of `method_row` that are not test scores.
UNTESTED = ("limit_applies", "within_limit", "val_accuracy", "trials", "train_seconds", "weights")
_NONE = "–"
_COLUMNS = {  # heading: the field of `Scores`, and its format
    "Concepts/image": ("ael", ",.1f"),
    "Concepts/class": ("effective_concepts", ",.1f"),
    "Drift": ("text_drift", ".3f"),
    "True reasons [95%]": ("true_reasons", ".1%"),
    "By class alone": ("true_reasons_by_class", ".1%"),
    "Within-class AUROC": ("within_class_auroc", ".2f"),
    "Balanced": ("balanced_accuracy", ".1%"),
    "Relevance": ("relevance", ".1%"),
    "Readability": ("readability", ".1%"),
    "At 5 per class": ("accuracy_at_5_concepts", ".1%"),
    "Training, s": ("train_seconds", ",.1f"),
}
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\`{}"},
    **{"±": r"$\pm$", "†": r"$\dagger$", "‡": r"$\ddagger$", "–": "--", "--": "-{}-"},
}


def write_comparison(
    comparison: Comparison,
    chosen: Mapping[str, Run],
    tested: Mapping[str, Sequence[Tested]],
    folder: Location,
) -> list[Location]:
    sheets: dict[str, list[Row]] = {
        "comparison.csv": [{"method": n, **method_row(m)} for n, m in comparison.methods.items()],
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
    (folder / "comparison.md").write_text(markdown(comparison))
    (folder / "comparison.tex").write_text(latex(comparison))
    style.save(_plot(comparison), folder / "comparison.png")
    return [
        folder / name for name in (*sheets, "comparison.md", "comparison.tex", "comparison.png")
    ]


def method_row(method: Measured | Skipped) -> Row:
    if isinstance(method, Skipped):
        return vars(method)
    row = dict(vars(method.test))
    if method.spread:
        row |= {f"{key}_std": value for key, value in vars(method.spread).items()}
    gap, (low, high) = method.difference, method.true_reasons_interval or (None, None)
    row |= {"difference": gap and gap.mean, "difference_low": gap and gap.low}
    row |= {"difference_high": gap and gap.high, "true_reasons_low": low, "true_reasons_high": high}
    return row | {key: getattr(method, key) for key in UNTESTED if hasattr(method, key)}


def _title(name: str, method: Measured) -> str:
    mark = " †" if not method.limit_applies else "" if method.within_limit else " ‡"
    return TITLES[name] + mark


def cells(comparison: Comparison) -> list[list[str]]:
    """The headings, then a row for each method that ran. Empty columns are left out."""
    rows = [["Method", "Accuracy", "Minus CCR [95%]", *_COLUMNS]]
    for name, method in comparison.measured.items():
        spread = f" ± {100 * method.spread.accuracy:.1f}" if method.spread else ""
        accuracy, gap = f"{100 * method.test.accuracy:.1f}{spread}", method.difference or _NONE
        others = (_cell(method, *column) for column in _COLUMNS.values())
        rows.append([_title(name, method), accuracy, str(gap), *others])
    columns = (column for column in zip(*rows, strict=True) if set(column[1:]) != {_NONE})
    return list(map(list, zip(*columns, strict=True)))


def _cell(method: Measured, field: str, form: str) -> str:
    value, interval = getattr(method.test, field), method.true_reasons_interval
    text = _NONE if value is None else format(value, form)
    if field == "true_reasons" and interval:
        text += " [{:.1%}, {:.1%}]".format(*interval)
    return text.replace("%", "")


def notes(comparison: Comparison) -> list[str]:
    """How to read the table, what it lacks, and the verdict on random directions."""
    c, counts = comparison, comparison.counts
    seeds = f"the mean ± standard deviation of {c.seeds} seeds" if c.seeds > 1 else "one seed"
    lines = [
        f"Shares are in %, on {counts['test']:,} {'held-out' if c.test_from_val else 'test'} "
        f"images, with {seeds}. Each method tried up to {c.trials} "
        f"{'settings' if c.trials > 1 else 'setting'} on {counts['val']:,} validation images. "
        f"Encoder: {c.encoder or 'not named'}.",
        "At 5 per class: a baseline's accuracy when its head keeps five concepts per class.",
        f"† This method is not limited to {c.max_concepts:g} concepts per image.",
    ]
    if any(method.within_limit is False for method in c.measured.values()):
        lines.append("‡ No trial was within that limit, and this one came nearest.")
    if c.key_was_prior:
        lines.append("CCR was trained with the relevance key, so its relevance is inflated.")
    lines += [
        f"{TITLES[name]} did not run. {method.skipped}"
        for name, method in c.methods.items()
        if not isinstance(method, Measured)
    ]
    return [*lines, c.verdict.words]


def markdown(comparison: Comparison) -> str:
    rows = cells(comparison)
    head, *body = (f"| {' | '.join(row)} |" for row in rows)
    table = "\n".join([head, "|---|" + "--:|" * (len(rows[0]) - 1), *body])
    below = (re.sub(r"[\\`*_\[\]<>|$&~#]", r"\\\g<0>", line) for line in notes(comparison))
    return "\n\n".join([table, *below]) + "\n"


def latex(comparison: Comparison) -> str:
    """A table to `\\input`. It needs the booktabs package."""
    rows = cells(comparison)
    head, *body = (
        re.sub(r"-(?=\d+\.)", "$-$", " & ".join(map(_escaped, row))) + r" \\" for row in rows
    )
    lines = [
        r"% Needs \usepackage{booktabs}",
        r"\begin{table*}",
        r"\centering\small",
        rf"\caption{{{_escaped(' '.join(notes(comparison)))}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}",
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def _escaped(text: str) -> str:
    return re.sub("|".join(map(re.escape, _LATEX)), lambda found: _LATEX[found[0]], text)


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
        labels.append(f"{_title(name, method)} ({length} concepts)")
    for panel, names in ((accuracy, labels), (gaps, [])):
        panel.set_yticks(range(len(labels)), names)
        panel.set_ylim(len(labels) - 0.5, -0.8)
        panel.margins(x=0.08)
    gaps.axvline(0, color="black", linewidth=0.8)
    accuracy.set_xlabel("Accuracy, % (± standard deviation)")
    gaps.set_xlabel("Accuracy minus CCR's, points (95% interval)")
    whole.suptitle(
        f"At most {comparison.max_concepts:g} concepts per image († has no such limit)", size=10
    )
    return whole
