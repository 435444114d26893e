"""Results in words and tables."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ccr_ray.cli.output import table
from ccr_ray.io.redaction import without_password
from ccr_ray.tracking.uri import resolve

if TYPE_CHECKING:
    from ccr_ray.method.metrics import Metrics
    from ccr_ray.sweep.choice import Choice
    from ccr_ray.sweep.summary import TuneResult
    from ccr_ray.workflows.rules import ModelRules, WeightedConcept
    from ccr_ray.workflows.status import Status

_MOST_CONCEPTS = 20


_COLUMNS = {
    **{"accuracy": "{:.1%}", "balanced_accuracy": "{:.1%}", "ael": "{:.1f}"},
    **{"effective_concepts": "{:.1f}", "text_drift": "{:.3f}", "empty_rate": "{:.1%}"},
    **{"relevance": "{:.1%}", "readability": "{:.1%}", "calibration_error": "{:.3f}"},
    **{"true_reasons": "{:.1%}", "true_concepts": "{:.1%}", "within_class_auroc": "{:.3f}"},
    **{"concept_f1": "{:.2f}", "named_share": "{:.1%}"},
}


def metrics(splits: Mapping[str, Metrics | None]) -> str:
    """A column for each split, and a line for each metric that was measured."""
    from ccr_ray.sweep.objectives import OBJECTIVES

    shown = {name: m for name, m in splits.items() if m}
    rows = []
    for name, form in _COLUMNS.items():
        values = [getattr(m, name) for m in shown.values()]
        if any(value is not None and (name, value) != ("named_share", 1) for value in values):
            cells = ("" if value is None else form.format(value) for value in values)
            rows.append((OBJECTIVES[name].label, *cells))
            if any(alone := [getattr(m, f"{name}_by_class", None) for m in shown.values()]):
                rows.append(
                    ("  from the class alone", *(form.format(a) if a else "" for a in alone))
                )
    notes = [
        f"{name}: {m.absent_classes} of the classes have no image here, so these figures, "
        "balanced accuracy too, say nothing of them."
        for name, m in shown.items()
        if m.absent_classes
    ]
    notes += [
        f"{name}: {m.unlabelled_reasons:,} reasons have no concept label, and are left out."
        for name, m in shown.items()
        if m.unlabelled_reasons
    ]
    if any(m.key_was_prior for m in shown.values()):
        notes.append("The model had the relevance key as its prior, which flatters its relevance.")
    return "\n".join([table(("", *shown), rows), *notes])


def front(result: TuneResult | Status, chosen: int | None = None) -> str:
    from ccr_ray.sweep.objectives import named

    if not result.front:
        return f"{result.trials} trials, and no front yet."
    objectives = named(result.objectives)
    counts = ", ".join(f"{count} {state}" for state, count in result.states.items() if count)
    rows = (
        (m.trial, *(o.shown(m.val) for o in objectives), "<- chosen" * (m.trial == chosen))
        for m in result.front
    )
    return (
        f"The front of {result.trials} trials ({counts}): those that no other beats on every "
        f"column, on held-out images. Hypervolume {result.hypervolume:.3f}.\n"
        + table(("trial", *(objective.label for objective in objectives), ""), rows)
    )


def choice(best: Choice, folds: int = 0) -> str:
    lead = "Chosen" if best.within_limits else "No model is within the limits. The nearest"
    scores = metrics({"held out" if folds else "val": best.val, "test": best.test})
    return f"{lead}: trial {best.trial}, saved in {best.model}\n{scores}"


def sweep(result: TuneResult) -> str:
    if result.mlflow_run_id is None:
        mlflow = f"not reached. Run `ccr sync {shlex.quote(result.out)}` when it is back."
    elif result.tracking_uri.startswith("http"):
        mlflow = f"run {result.mlflow_run_id} at {result.tracking_uri}"
    elif result.tracking_uri == without_password(resolve()):
        mlflow = "run `ccr ui` to open it."
    else:
        mlflow = f"run `ccr ui --tracking-uri {shlex.quote(result.tracking_uri)}` to open it."
    places = [f"Report: {result.out}/report.html", f"MLflow: {mlflow}"]
    places += [f"Registered: {result.registered}"] if result.registered else []
    parts = (
        front(result, result.best.trial),
        choice(result.best, result.folds),
        result.verdict.words,
    )
    return "\n\n".join([*parts, "\n".join(places)])


def status(result: Status) -> str:
    under_way = "under way" if result.state == "running" else "to run again"
    waiting = f", {len(result.unfinished)} {under_way}" if result.unfinished else ""
    headline = f"{result.state.title()}: {result.trials} of {result.wanted} trials{waiting}."
    return f"{headline}\n\n{front(result)}"


def _term(concept: WeightedConcept) -> str:
    from ccr_ray.report.concept_notes import marks

    words = [f"{concept.weight:.2f}", *marks(concept.source, concept.unconfirmed)]
    return f"{concept.name} ({', '.join(words + ['restates the class'] * concept.restates_class)})"


def rules(result: ModelRules) -> str:
    from ccr_ray.method.explanation import UNCONFIRMED

    lines = []
    for name, rule in result.rules.items():
        terms = [_term(concept) for concept in rule[:_MOST_CONCEPTS]]
        if len(rule) > _MOST_CONCEPTS:
            terms.append(f"{len(rule) - _MOST_CONCEPTS:,} more, which --json lists")
        if abs(result.biases[name]) >= 0.005:
            terms.append(f"bias {result.biases[name]:+.2f}")
        lines.append(f"{name}: {'; '.join(terms) or 'no concept'}")
    erased = [f"Erased from every image first: {'; '.join(result.erased)}"] if result.erased else []
    unconfirmed = any(concept.unconfirmed for rule in result.rules.values() for concept in rule)
    return "\n".join([*lines, *erased, *[UNCONFIRMED] * unconfirmed])
