"""All that a finished sweep leaves for a person to look at: the audit, the plots and the report."""

from __future__ import annotations

from ccr_ray.core.concepts import ConceptLabels
from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.audit import audit_concepts, write_audit
from ccr_ray.evaluation.control import Verdict
from ccr_ray.io.storage import Location
from ccr_ray.method.assessment import assess
from ccr_ray.method.model import Model
from ccr_ray.report import plots
from ccr_ray.report.certainty import Sample
from ccr_ray.report.html import Report, write_report
from ccr_ray.report.portrait import portray
from ccr_ray.sweep import folder as files
from ccr_ray.sweep.choice import Choice
from ccr_ray.sweep.info import SweepInfo
from ccr_ray.sweep.trial_record import TrialRecord


def report_sweep(
    folder: Location,
    info: SweepInfo,
    records: list[TrialRecord],
    best: Choice,
    model: Model,
    verdict: Verdict,
    problem: Problem,
    labels: ConceptLabels | None,
) -> None:
    trial = next(record for record in records if record.number == best.trial)
    audits = audit_concepts(model, problem.val, labels)
    write_audit(audits, folder / files.AUDIT)
    plots.draw_front(folder / files.PLOTS / "front.png", info, records, trial)
    plots.draw_hypervolume(folder / files.PLOTS / "hypervolume.png", info, records)
    samples = [
        Sample("cross-validated", len(problem.train) + len(problem.val), trial.val)
        if info.folds
        else Sample("validation", len(problem.val), trial.val)
    ]
    if best.test and problem.test:
        samples.append(Sample("test", len(problem.test), best.test))
    outcome = assess(model, problem.val)[1]
    report = Report(
        name=folder.name,
        info=info,
        records=records,
        chosen=trial,
        model=model,
        samples=samples,
        outcome=outcome,
        verdict=verdict,
        portrait=portray(model, problem.val, outcome, problem.train, problem.images),
        audits=audits,
    )
    write_report(report, folder / files.REPORT)
