"""Writes a finished sweep's audit, plots and report."""

from __future__ import annotations

import itertools
from pathlib import PurePosixPath
from typing import Any

from matplotlib.ticker import PercentFormatter

from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.audit import audit_concepts, write_audit
from ccr_ray.evaluation.control import Verdict
from ccr_ray.io.formats import plain
from ccr_ray.io.storage import Location
from ccr_ray.method.metrics import Confusions
from ccr_ray.method.model import Model
from ccr_ray.report import style
from ccr_ray.report.model_report import ImageSet, report_model
from ccr_ray.sweep import folder as files
from ccr_ray.sweep.choice import Choice
from ccr_ray.sweep.folder import SweepInfo
from ccr_ray.sweep.front import hypervolumes, is_candidate, pareto_front, varying
from ccr_ray.sweep.importance import FEWEST_TRIALS, importances, searched_parameters
from ccr_ray.sweep.objectives import weakly_dominates
from ccr_ray.sweep.trial import TrialRecord


def report_sweep(
    folder: Location,
    info: SweepInfo,
    records: list[TrialRecord],
    best: Choice,
    model: Model,
    verdict: Verdict,
    confusions: Confusions,
    problem: Problem,
) -> None:
    audits = audit_concepts(model, problem.val, problem.references.labels, problem.train)
    write_audit(audits, folder / files.AUDIT)
    front, volumes = pareto_front(records, info.objectives), hypervolumes(records, info.objectives)
    _draw_front(folder / files.PLOTS / "front.png", info, records, best.trial)
    _draw_hypervolume(folder / files.PLOTS / "hypervolume.png", volumes)
    sweep = {
        "data_name": PurePosixPath(info.data).name,
        "folds": info.folds,
        "verdict": verdict,
        "chosen": best.trial,
        "within_limits": best.within_limits,
        "limits": info.choice_limits,
        "objectives": varying(records, info.objectives),
        "front": len(front),
        "complete": sum(map(is_candidate, records)),
        "fewest_trials": FEWEST_TRIALS,
        "searched": searched_parameters(info.space),
        "trials": [_trial(record, front, info) for record in records],
        "minutes": [s / 60 for s in itertools.accumulate(record.seconds for record in records)],
        "hypervolumes": volumes,
        "importances": importances(info.space, records),
    }
    name = "cross-validated" if info.folds else "validation"
    report_model(
        folder,
        model,
        problem,
        audits=audits,
        test=best.test,
        confusions=confusions,
        chosen_on=ImageSet(name, sum(images for *_, images in confusions), best.val),
        sweep=plain(sweep),
    )


def _trial(record: TrialRecord, front: list[TrialRecord], info: SweepInfo) -> dict[str, Any]:
    """`stand_in` is the best trial on the Pareto front that is at least as good as this one."""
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


def _draw_front(file: Location, info: SweepInfo, records: list[TrialRecord], chosen: int) -> None:
    """The first objective that varies against each of the others, or else against the trials."""
    first, *others = varying(records, info.objectives)
    ring = {"s": 220, "facecolors": "none", "edgecolors": "black"}
    groups = (
        (list(filter(is_candidate, records)), "other trials", {"color": "#999999", "s": 18}),
        (pareto_front(records, info.objectives), "Pareto front", {"color": style.BLUE, "s": 48}),
        ([record for record in records if record.number == chosen], "chosen", ring),
    )
    whole, panels = style.figure(1, len(others) or 1)
    for panel, across in itertools.zip_longest(panels, others):
        for trials, label, look in groups:
            x = [across.of(trial.val) if across else trial.number for trial in trials]
            panel.scatter(x, [first.of(trial.val) for trial in trials], label=label, **look)
        panel.set(xlabel=across.label if across else "trial", ylabel=f"held-out {first.label}")
        for axis, objective in ((panel.xaxis, across), (panel.yaxis, first)):
            if objective and objective.maximise:
                axis.set_major_formatter(PercentFormatter(1))
    panels[0].legend(labelspacing=0.9)
    style.save(whole, file)


def _draw_hypervolume(file: Location, volumes: list[float]) -> None:
    whole, (panel,) = style.figure()
    panel.step(range(1, len(volumes) + 1), volumes, where="post", color=style.BLUE, marker=".")
    panel.set(xlabel="trials finished", ylabel="hypervolume (higher is better)")
    panel.xaxis.get_major_locator().set_params(integer=True)
    style.save(whole, file)
