"""The end of a sweep: the chosen model, its control, its audit, the report and the summary."""

from __future__ import annotations

import dataclasses
import json
import logging
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ccr_ray.errors import CCRError
from ccr_ray.evaluation.audit import audit_concepts, write_audit
from ccr_ray.evaluation.concept_labels import ConceptLabels
from ccr_ray.evaluation.control import Verdict, judge
from ccr_ray.method.metrics import Outcome
from ccr_ray.method.model import Model, assess
from ccr_ray.method.saved import load_model, save_model
from ccr_ray.method.training_set import TrainingSet
from ccr_ray.problem import Problem
from ccr_ray.records import write_json
from ccr_ray.redaction import redact
from ccr_ray.report import plots
from ccr_ray.report.html import Report, write_report
from ccr_ray.report.portrait import portray
from ccr_ray.storage import Location
from ccr_ray.sweep import folder as files
from ccr_ray.sweep.control import control_job, control_outcome
from ccr_ray.sweep.front import Objectives, hypervolume
from ccr_ray.sweep.header import FORMAT_VERSION, Header
from ccr_ray.sweep.record import TrialRecord, count_states
from ccr_ray.sweep.search import model_folder
from ccr_ray.workflows.choice import Choice, FrontMember, front_members, pick, score_on_test

if TYPE_CHECKING:
    from ccr_ray.parallel import Cluster
    from ccr_ray.tracking.follower import Follower

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TuneResult:
    trials: int  # complete, pruned and failed
    states: dict[str, int]
    objectives: Objectives
    front: list[FrontMember]
    hypervolume: float
    best: Choice
    verdict: Verdict  # the chosen model against random directions, on validation
    encoder: str | None
    notice: str | None
    out: str
    finished: float  # seconds since 1970
    tracking_uri: str
    mlflow_run_id: str | None = None  # None if MLflow could not be reached
    registered: str | None = None  # models:/NAME/VERSION
    format_version: int = FORMAT_VERSION


def conclude(
    folder: Location,
    header: Header,
    records: list[TrialRecord],
    problem: Problem,
    labels: ConceptLabels | None,
    cluster: Cluster | None,
) -> TuneResult:
    objectives, notice = header.space.objectives, header.encoder.notice
    trial, within = pick(records, objectives, header.limits.over(header.space.choose))
    model = load_model(model_folder(folder, trial.number))
    save_model(model, folder / files.MODEL)
    outcome = assess(model, problem.val)[1]
    verdict = _verdict(folder, header, trial, model, outcome, problem, cluster)
    audits = audit_concepts(model, problem.val, labels)
    write_audit(audits, folder / files.AUDIT, notice)
    test = score_on_test(model, problem.test, folder, trial.number, "tune")

    plots.draw_front(folder / files.PLOTS / "front.png", header, records, trial)
    plots.draw_hypervolume(folder / files.PLOTS / "hypervolume.png", header, records)
    report = Report(
        folder=folder,
        header=header,
        records=records,
        chosen=trial,
        model=model,
        test=test,
        verdict=verdict,
        portrait=portray(model, problem.val, outcome, problem.images),
        audits=audits,
    )
    write_report(report, folder / files.REPORT)
    saved = str(folder / files.MODEL)
    return TuneResult(
        trials=len(records),
        states=count_states(records),
        objectives=objectives,
        front=front_members(records, objectives),
        hypervolume=hypervolume(records, objectives),
        best=Choice(saved, trial.number, trial.params, trial.val, test, within, notice),
        verdict=verdict,
        encoder=header.encoder.spec,
        notice=notice,
        out=str(folder),
        finished=time.time(),
        tracking_uri=header.tracking_uri,
    )


def publish(
    result: TuneResult, folder: Location, follower: Follower, tracking_uri: str, name: str | None
) -> TuneResult:
    """Write the summary, hand everything to MLflow, and register the model as `name`."""
    from ccr_ray.tracking.client import open_client
    from ccr_ray.tracking.pyfunc import register

    follower.wait()
    result = dataclasses.replace(result, mlflow_run_id=follower.run_id)
    write_json(folder / files.SUMMARY, result)
    tracked = follower.conclude()
    if name is None:
        return result
    try:
        if not (tracked and follower.run_id):
            raise CCRError("MLflow could not be written to")
        model = load_model(folder / files.MODEL)
        version = register(open_client(tracking_uri), follower.run_id, name, model)
    except Exception as error:
        raise CCRError(
            f"The sweep in {folder} is finished, but its model is not registered: "
            f"{redact(str(error)).rstrip('.')}. The same command registers it, with no new trial."
        ) from None
    result = dataclasses.replace(result, registered=f"models:/{name}/{version}")
    write_json(folder / files.SUMMARY, result)
    return result


def _verdict(
    folder: Location,
    header: Header,
    trial: TrialRecord,
    model: Model,
    outcome: Outcome,
    problem: Problem,
    cluster: Cluster | None,
) -> Verdict:
    """It costs a training, so it is kept for as long as the same trial is chosen."""
    file = folder / files.CONTROL
    if file.is_file() and (kept := json.loads(file.read_bytes()))["trial"] == trial.number:
        return Verdict(**kept["verdict"] | {"interval": tuple(kept["verdict"]["interval"])})
    log.info("Training the chosen settings on random directions, as a control.")
    job = control_job(model, trial.val.ael)
    if cluster and cluster.is_remote:
        control = cluster.run(control_outcome, [job])[0]
    else:
        control = control_outcome(TrainingSet.of(problem), problem, job)
    balanced = header.space.objectives[0] == "balanced_accuracy"
    verdict = judge([outcome], [control], balanced=balanced, split="val")
    write_json(file, {"trial": trial.number, "verdict": verdict})
    return verdict
