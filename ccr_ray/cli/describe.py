"""Results as text for the terminal."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ccr_ray.cli.output import is_verbose, table
from ccr_ray.io.redaction import without_password
from ccr_ray.tracking.uri import resolve

if TYPE_CHECKING:
    from ccr_ray.method.metrics import Metrics
    from ccr_ray.sweep.choice import Choice
    from ccr_ray.sweep.summary import TuneResult
    from ccr_ray.workflows.evaluate import Evaluation
    from ccr_ray.workflows.rules import ModelRules
    from ccr_ray.workflows.status import Status
    from ccr_ray.workflows.train import TrainResult

_MOST_CONCEPTS = 20


def metrics(splits: Mapping[str, Metrics | None], *, brief: bool = False) -> str:
    """A column for each split, and a line for each metric. `brief` leaves some to --verbose."""
    from ccr_ray.report.figures import caveats, figure_rows

    shown = {name: m for name, m in splits.items() if m}
    rows = figure_rows(list(shown.values()), brief=brief and not is_verbose())
    notes = dict.fromkeys(note for name, m in shown.items() for note in caveats(name, m))
    return "\n".join([table(("", *shown, ""), rows), *notes])


def training(result: TrainResult) -> str:
    splits = {f"validation, {result.val_images:,} images": result.val, "test": result.test}
    lines = [metrics(splits, brief=True), ""]
    if is_verbose():
        lines.append(f"Trained at {result.train_images_per_second:,.0f} images/s.")
    if result.images_seen < result.train_images:
        lines.append(f"Training images seen: {result.images_seen:,} of {result.train_images:,}.")
    return "\n".join([*lines, f"Model: {result.model}", _open_report(result.model)])


def _open_report(folder: str) -> str:
    return f"Next, open {folder}/report.html to see each class's concepts and the errors."


def evaluation(result: Evaluation) -> str:
    parts = [metrics({f"{result.split}, {result.images:,} images": result})]
    if result.split in ("val", "unseen"):
        parts[0] += "\nThe model did not learn from these images. To score all: --split all"
    if result.by_concept:
        rows = (
            (name, c.present, c.absent, *(_figure(v) for v in (c.precision, c.recall, c.auroc)))
            for name, c in result.by_concept.items()
        )
        parts.append(
            table(("Concept", "Labelled yes", "Labelled no", "Precision", "Recall", "AUROC"), rows)
        )
    elif result.by_concept is not None:
        parts.append("None of these images has a concept label. Choose others with --split.")
    if result.interventions and len(result.interventions) > 1:
        points = [(point.corrected, f"{point.accuracy:.1%}") for point in result.interventions]
        parts.append(
            "Accuracy on the images with concept labels, when each image's least certain concepts "
            f"are set to their labels:\n{table(('Concepts corrected', 'Accuracy'), points)}"
        )
    return "\n\n".join(parts)


def _figure(value: float | None) -> str:
    return "–" if value is None else f"{value:.2f}"


def front(result: TuneResult | Status, chosen: int | None = None) -> str:
    from ccr_ray.sweep.objectives import named

    if not result.front:
        return "There is no Pareto front yet, as no trial has given a model that finds concepts."
    objectives = named(result.varying)
    counts = ", ".join(f"{count} {state}" for state, count in result.states.items() if count)
    rows = (
        (m.trial, *(o.shown(m.val) for o in objectives), "<- chosen" * (m.trial == chosen))
        for m in result.front
    )
    lines = [
        f"Trials: {counts.replace('pruned', 'stopped early')}.",
        f"The Pareto front has {len(result.front)} of the {result.trials}: those that no other "
        "beats in every column, on held-out images.",
        table(("trial", *(objective.label for objective in objectives), ""), rows),
    ]
    if any(objective.name == "named_share" for objective in objectives):
        lines.append("A name is usable if the concept has one, and the encoder seems to know it.")
    if is_verbose():
        lines.append(f"Hypervolume, which sums up the front from 0 to 1: {result.hypervolume:.3f}")
    return "\n".join(lines)


def choice(best: Choice) -> str:
    lead = "Chosen" if best.within_limits else "No model is within the limits. The nearest"
    scores = metrics({"held-out images": best.val, "test": best.test}, brief=True)
    seen = f"\nIt learnt from {best.images_seen:,} training images." if best.images_seen else ""
    return f"{lead}: trial {best.trial}, saved in {best.model}\n{scores}{seen}"


def sweep(result: TuneResult) -> str:
    if result.mlflow_run_id is None:
        mlflow = f"not reached. Run `ccr sync {shlex.quote(result.out)}` when it is back."
    elif result.tracking_uri.startswith("http"):
        mlflow = f"run {result.mlflow_run_id} at {result.tracking_uri}"
    elif result.tracking_uri == without_password(resolve()):
        mlflow = "run `ccr ui` to compare the trials."
    else:
        mlflow = f"run `ccr ui --tracking-uri {shlex.quote(result.tracking_uri)}` to open it."
    places = [f"Registered: {result.registered}"] if result.registered else []
    places += [f"MLflow: {mlflow}", _open_report(result.out)]
    parts = front(result, result.best.trial), choice(result.best)
    return "\n\n".join([*parts, result.verdict.words, "\n".join(places)])


def status(result: Status) -> str:
    under_way = "under way" if result.state == "running" else "to run again"
    waiting = f", {len(result.unfinished)} {under_way}" if result.unfinished else ""
    headline = f"{result.state.title()}: {result.trials} of {result.wanted} trials{waiting}."
    return f"{headline}\n\n{front(result)}"


def rules(result: ModelRules) -> str:
    from ccr_ray.method.explanation import UNCONFIRMED
    from ccr_ray.report.concept_notes import rule_in_words

    lines = []
    for name, rule in result.rules.items():
        bias = [f"bias {result.biases[name]:+.2f}"] * (abs(result.biases[name]) >= 0.005)
        lines.append(f"{name}: {'; '.join(rule_in_words(rule, _MOST_CONCEPTS) + bias)}")
    notes = {
        "--json lists every concept.": max(map(len, result.rules.values())) > _MOST_CONCEPTS,
        f"Erased from each embedding before scoring: {'; '.join(result.erased)}": result.erased,
        UNCONFIRMED: any(concept.unconfirmed for rule in result.rules.values() for concept in rule),
    }
    return "\n".join([*lines, *(note for note, applies in notes.items() if applies)])
