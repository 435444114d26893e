"""`report.html` for one model."""

from __future__ import annotations

from collections.abc import Sequence

from ccr_ray.core.problem import Problem
from ccr_ray.data.inspection import embedding_warnings
from ccr_ray.evaluation.audit import ConceptAudit, audit_concepts
from ccr_ray.evaluation.spot_check import TrueReasons
from ccr_ray.io.storage import Location
from ccr_ray.method.assessment import assess
from ccr_ray.method.metrics import Metrics
from ccr_ray.method.model import Model
from ccr_ray.report.certainty import Sample
from ccr_ray.report.html import Report, Search, write_report
from ccr_ray.report.overview import overview_of
from ccr_ray.sweep.folder import REPORT

# Of a sweep's time, for embedding the regions of a pooled model's pictures.
_SHARE_FOR_MAPS, _FEWEST_SECONDS, _MOST_SECONDS = 0.1, 5.0, 60.0


def report_model(
    folder: Location,
    model: Model,
    problem: Problem,
    *,
    test: Metrics | None = None,
    audits: Sequence[ConceptAudit] | None = None,
    search: Search | None = None,
    spot_check: TrueReasons | None = None,
) -> Location:
    """Write the report of `model`, on `problem`'s validation and training images, in `folder`.

    `test` is shown if it is given, and never measured here. `search` is the sweep that chose it.
    """
    model = model.to("cpu")
    metrics, outcome = assess(model, problem.val, problem.references)
    samples = [Sample("validation", len(problem.val), search.chosen.val if search else metrics)]
    if search and search.info.folds:
        images = len(problem.train) + len(problem.val)
        samples = [Sample("cross-validated", images, search.chosen.val)]
    if test and problem.test:
        samples.append(Sample("test", len(problem.test), test))
    if audits is None:
        audits = audit_concepts(model, problem.val, problem.references.labels, problem.train)
    report = Report(
        name=folder.name,
        model=model,
        samples=samples,
        outcome=outcome,
        overview=overview_of(model, problem, outcome, embedding_seconds=_seconds_for_maps(search)),
        audits=audits,
        warnings=[*model.warnings, *_duplicates(problem)],
        search=search,
        spot_check=spot_check,
    )
    write_report(report, folder / REPORT)
    return folder / REPORT


def _seconds_for_maps(search: Search | None) -> float:
    """A single training is too quick to wait for its encoder."""
    if search is None:
        return 0
    trials = sum(record.seconds for record in search.records)
    return min(max(_SHARE_FOR_MAPS * trials, _FEWEST_SECONDS), _MOST_SECONDS)


def _duplicates(problem: Problem) -> list[str]:
    splits = {"train": problem.train, "val": problem.val, "test": problem.test}
    given = {name: rows for name, rows in splits.items() if rows}
    return embedding_warnings(given, problem.images.name)
