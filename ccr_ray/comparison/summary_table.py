"""A comparison as a table with its notes: for a terminal, in Markdown and in LaTeX."""

from __future__ import annotations

import re

from ccr_ray.comparison.results import TITLES, Comparison, Measured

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
    "At 5 a class": ("accuracy_at_5_concepts", ".1%"),
    "Training, s": ("train_seconds", ",.1f"),
}
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\`{}"},
    **{"±": r"$\pm$", "†": r"$\dagger$", "‡": r"$\ddagger$", "–": "--", "--": "-{}-"},
}


def title(name: str, method: Measured) -> str:
    mark = " †" if not method.limit_applies else "" if method.within_limit else " ‡"
    return TITLES[name] + mark


def cells(comparison: Comparison) -> list[list[str]]:
    """The headings, then a row for each method that ran. Empty columns are left out."""
    rows = [["Method", "Accuracy", "Minus CCR [95%]", *_COLUMNS]]
    for name, method in comparison.measured.items():
        spread = f" ± {100 * method.spread.accuracy:.1f}" if method.spread else ""
        accuracy, gap = f"{100 * method.test.accuracy:.1f}{spread}", method.difference or _NONE
        others = (_cell(method, *column) for column in _COLUMNS.values())
        rows.append([title(name, method), accuracy, str(gap), *others])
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
        "At 5 a class: a baseline's accuracy with its head cut to five concepts a class.",
        f"† This method is not held to the limit of {c.max_concepts:g} concepts an image.",
    ]
    if any(method.within_limit is False for method in c.measured.values()):
        lines.append("‡ No trial kept to that limit, and this one came nearest.")
    if c.key_was_prior:
        lines.append("CCR was trained with the relevance key, so its relevance is too high.")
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
