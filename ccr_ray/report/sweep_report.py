"""All that a finished sweep leaves for a person to look at: the audit, the plots and the report."""

from __future__ import annotations

from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.audit import audit_concepts, write_audit
from ccr_ray.evaluation.control import Verdict
from ccr_ray.io.storage import Location
from ccr_ray.method.model import Model
from ccr_ray.report import plots
from ccr_ray.report.html import Search
from ccr_ray.report.model_report import report_model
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
) -> None:
    trial = next(record for record in records if record.number == best.trial)
    audits = audit_concepts(model, problem.val, problem.references.labels, problem.train)
    write_audit(audits, folder / files.AUDIT)
    plots.draw_front(folder / files.PLOTS / "front.png", info, records, trial)
    plots.draw_hypervolume(folder / files.PLOTS / "hypervolume.png", info, records)
    search = Search(info=info, records=records, chosen=trial, verdict=verdict)
    report_model(folder, model, problem, test=best.test, audits=audits, search=search)
