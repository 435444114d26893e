"""A comparison as a table with its notes: for a terminal, in Markdown and in LaTeX."""

from __future__ import annotations

import re

from ccr_ray.comparison.results import TITLES, Comparison, Measured

_COLUMNS = (
    *("Method", "Accuracy", "Minus CCR [95%]", "Balanced", "Top-5"),
    *("Concepts/image", "Weights/class", "Text drift"),
    *("Relevance", "Readability", "At 5 a class", "Training, s"),
)
_NONE = "–"
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\`{}"},
    **{"±": r"$\pm$", "†": r"$\dagger$", "‡": r"$\ddagger$", "–": "--", "--": "-{}-"},
}


def title(name: str, method: Measured) -> str:
    mark = " †" if not method.limit_applies else "" if method.within_limit else " ‡"
    return TITLES[name] + mark


def columns(comparison: Comparison) -> tuple[str, ...]:
    labelled = any(m.test.true_reasons is not None for m in comparison.measured.values())
    return _COLUMNS + ("True reasons", "By class alone", "Within-class AUROC") * labelled


def cells(comparison: Comparison) -> list[list[str]]:
    """A row for each method that ran. Accuracies are in percent."""
    rows = []
    for name, method in comparison.measured.items():
        test = method.test
        spread = f" ± {100 * method.spread.accuracy:.1f}" if method.spread else ""
        rows.append(
            [
                title(name, method),
                f"{100 * test.accuracy:.1f}{spread}",
                str(method.difference or _NONE),
                f"{100 * test.balanced_accuracy:.1f}",
                f"{100 * test.top5_accuracy:.1f}",
                _NONE if test.ael is None else f"{test.ael:,.1f}",
                f"{test.weights_per_class:,.0f}",
                _NONE if test.text_drift is None else f"{test.text_drift:.3f}",
                *(
                    _NONE if share is None else f"{100 * share:.1f}"
                    for share in (test.relevance, test.readability, test.accuracy_at_5_concepts)
                ),
                f"{test.train_seconds:,.1f}",
                *(
                    _NONE if share is None else f"{100 * share:.1f}"
                    for share in (test.true_reasons, test.true_reasons_by_class)
                ),
                _NONE if test.within_class_auroc is None else f"{test.within_class_auroc:.2f}",
            ][: len(columns(comparison))]
        )
    return rows


def notes(comparison: Comparison) -> list[str]:
    """How to read the table, what it lacks, and the verdict on random directions."""
    c, counts = comparison, comparison.counts
    images = "held-out validation images" if c.test_from_val else "test images"
    seeds = f"mean ± standard deviation of {c.seeds} seeds" if c.seeds > 1 else "one seed"
    lines = [
        f"Accuracy in % on {counts['test']:,} {images}, {seeds}. Encoder: "
        f"{c.encoder or 'not named'}. Each method had up to {c.trials} "
        f"{'trials' if c.trials > 1 else 'trial'} on {counts['val']:,} other validation images.",
        f"† The limit of {c.max_concepts:g} concepts an image does not bind this method.",
    ]
    lines.append("At 5 a class: a baseline's accuracy with its head cut to five concepts a class.")
    if c.key_was_prior:
        lines.append("CCR had the relevance key as its prior, which flatters its relevance.")
    if any(method.within_limit is False for method in c.measured.values()):
        lines.append("‡ No trial kept to the limit, and this is the nearest.")
    lines += [
        f"{TITLES[name]} did not run. {method.skipped}"
        for name, method in c.methods.items()
        if not isinstance(method, Measured)
    ]
    return [*lines, c.verdict.words]


def markdown(comparison: Comparison) -> str:
    def row(texts: tuple[str, ...] | list[str]) -> str:
        return f"| {' | '.join(texts)} |"

    rule = "|---|" + "--:|" * (len(columns(comparison)) - 1)
    table = "\n".join([row(columns(comparison)), rule, *map(row, cells(comparison))])
    below = (re.sub(r"[\\`*_\[\]<>|$&~#]", r"\\\g<0>", line) for line in notes(comparison))
    return "\n\n".join([table, *below]) + "\n"


def latex(comparison: Comparison) -> str:
    """A table to `\\input`. It needs the booktabs package."""

    def row(texts: tuple[str, ...] | list[str]) -> str:
        signed = (re.sub(r"-(?=\d+\.)", "$-$", _escaped(text)) for text in texts)
        return " & ".join(signed) + r" \\"

    lines = [
        r"% Needs \usepackage{booktabs}",
        r"\begin{table*}",
        r"\centering\small",
        rf"\caption{{{_escaped(' '.join(notes(comparison)))}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(columns(comparison)) - 1)}}}",
        *(
            r"\toprule",
            row(columns(comparison)),
            r"\midrule",
            *map(row, cells(comparison)),
            r"\bottomrule",
        ),
        r"\end{tabular}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def _escaped(text: str) -> str:
    return re.sub("|".join(map(re.escape, _LATEX)), lambda found: _LATEX[found[0]], text)
