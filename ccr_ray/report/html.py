"""`report.html`: one file, with its data, style and script inside, that asks for nothing else."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import torch

from ccr_ray.evaluation.audit import ConceptAudit, summarise
from ccr_ray.evaluation.control import Verdict
from ccr_ray.evaluation.spot_check import TrueReasons
from ccr_ray.io.formats import plain
from ccr_ray.io.storage import Location
from ccr_ray.method.metrics import Outcome
from ccr_ray.method.model import Model
from ccr_ray.method.scoring import BEST_REGIONS
from ccr_ray.report.certainty import Sample, reliability
from ccr_ray.report.concept_pages import LEAST_WEIGHT
from ccr_ray.report.overview import Overview
from ccr_ray.report.templating import templates
from ccr_ray.sweep.front import excess, hypervolumes, is_candidate, pareto_front, weakly_dominates
from ccr_ray.sweep.importance import FEWEST_TRIALS, importances, searched_parameters
from ccr_ray.sweep.info import SweepInfo
from ccr_ray.sweep.objectives import OBJECTIVES
from ccr_ray.sweep.trial_record import TrialRecord

_LONGEST_NAME = 160  # with 5,000 concepts, this keeps the file small whatever their phrases
# The figures of "How sure this is", each with what it means and its format.
_FIGURES = {
    "balanced_accuracy": ("The mean of the classes' own accuracies", "{:.1%}"),
    "ael": ("The mean number of concepts that are present", "{:.1f}"),
    "effective_concepts": ("The mean number of concepts that a class weighs", "{:.1f}"),
    "empty_rate": ("Here the model can only guess", "{:.1%}"),
    "named_share": ("The others are discovered patterns that nobody has named", "{:.1%}"),
    "text_drift": ("How far training moved the concepts from their phrases, from 0 to 2", "{:.3f}"),
    "relevance": ("Reasons that the relevance key lists for the predicted class", "{:.1%}"),
    "readability": ("Predictions that a text model names from the reasons alone", "{:.1%}"),
    "calibration_error": ("The mean gap between stated probability and accuracy", "{:.3f}"),
}
_AUDITED = (
    *("firing_rate", "text_drift", "top_images_changed", "dead"),
    *("auroc_before", "auroc_after", "labelled_images"),
)


@dataclass(frozen=True, kw_only=True)
class Search:
    """The sweep that chose a model."""

    info: SweepInfo
    records: list[TrialRecord]
    chosen: TrialRecord
    verdict: Verdict


@dataclass(frozen=True, kw_only=True)
class Report:
    name: str  # of its folder
    model: Model
    samples: list[Sample]  # the held-out images that it was chosen on, and then any test images
    outcome: Outcome  # on validation
    overview: Overview
    audits: Sequence[ConceptAudit]
    warnings: list[str]
    search: Search | None
    spot_check: TrueReasons | None


def render(report: Report) -> str:
    model = report.model
    data = {
        "classes": [_short(name) for name in model.classes],
        "concepts": [_short(name) for name in model.concepts],
        "overview": report.overview,
        "audits": _audit_columns(model, report.audits),
        "least_weight": LEAST_WEIGHT,
        "takes_regions": model.takes_regions,
        "validation_images": len(report.outcome.labels),
    }
    pictures, mapped = report.overview.pictures, {drawn.picture for drawn in report.overview.maps}
    page = templates().get_template("report.html")
    return page.render(
        **vars(report),
        figures=_figures(report.samples),
        reliability=reliability(report.outcome),
        errors=int((~report.outcome.correct).sum()),
        audit=summarise([report.audits[page.concept] for page in report.overview.pages]),
        best_regions=BEST_REGIONS,
        least_weight=LEAST_WEIGHT if _hides_some(model) else None,
        mapped=len(mapped),
        lacks_maps=any(p.codes and p.thumbnail and n not in mapped for n, p in enumerate(pictures)),
        data=_rounded(plain(data)),
        sweep=report.search and _sweep(report.search),
    )


def _hides_some(model: Model) -> bool:
    sizes = torch.cat([model.weights.flatten(), model.bias]).abs()
    return bool(((sizes > 0) & (sizes < LEAST_WEIGHT)).any())


def _sweep(search: Search) -> dict[str, Any]:
    """Unrounded, so that the script shows each figure as the rest of the page does."""
    info, records = search.info, search.records
    front = pareto_front(records, info.objectives)
    limits = info.limits.over(info.space.choose)
    sweep = {
        "data_name": PurePosixPath(info.data).name,
        "front": len(front),
        "complete": sum(map(is_candidate, records)),
        "fewest_trials": FEWEST_TRIALS,
        "within_limits": excess(search.chosen.val, info.objectives, limits) == 0,
        "objectives": info.objectives,
        "limits": limits,
        "chosen": search.chosen.number,
        "searched": searched_parameters(info.space),
        "trials": [_trial(record, front, info) for record in records],
        "minutes": [s / 60 for s in itertools.accumulate(record.seconds for record in records)],
        "hypervolumes": hypervolumes(records, info.objectives),
        "importances": importances(info.space, records),
    }
    return dict(plain(sweep))


def write_report(report: Report, file: Location) -> None:
    file.write_bytes(render(report).encode(errors="replace"))


def _figures(samples: list[Sample]) -> list[tuple[str, str, list[str]]]:
    """The label, the meaning and each sample's value, of every metric that was measured."""
    rows = []
    for name, (meaning, form) in _FIGURES.items():
        values = [getattr(sample.metrics, name) for sample in samples]
        if any(value is not None for value in values):
            cells = ["" if value is None else form.format(value) for value in values]
            rows.append((OBJECTIVES[name].label, meaning, cells))
    return rows


def _audit_columns(model: Model, audits: Sequence[ConceptAudit]) -> dict[str, list[Any]]:
    """Columns, with indices for names, so that each key and each phrase is in the file once."""
    concepts = {name: index for index, name in enumerate(model.concepts)}
    classes = {name: index for index, name in enumerate(model.classes)}
    return {name: [getattr(audit, name) for audit in audits] for name in _AUDITED} | {
        "nearest_phrase": [concepts[audit.nearest_phrase] for audit in audits],
        "duplicate_of": [concepts.get(audit.duplicate_of or "") for audit in audits],
        "restates": [classes.get(audit.class_name or "") for audit in audits],
    }


def _trial(record: TrialRecord, front: list[TrialRecord], info: SweepInfo) -> dict[str, Any]:
    """`stand_in` is the best front member that is as good in every way, or itself."""
    objectives, stand_in = info.objectives, None
    if is_candidate(record):
        covering = [t for t in front if weakly_dominates(t.val, record.val, objectives)]
        stand_in = min(covering, key=lambda t: objectives[0].cost(t.val)).number
    return {
        "number": record.number,
        "state": record.state,
        "stand_in": stand_in,
        "params": record.params,
        "epochs": len(record.curve),
        "val": None if record.state == "failed" else record.val,
        "error": record.error,
    }


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return float(f"{value:.6g}") if isinstance(value, float) else value
