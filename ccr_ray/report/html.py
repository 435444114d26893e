"""`report.html`: one file, with its data, style and script inside, that asks for nothing else."""

from __future__ import annotations

import dataclasses
import itertools
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from matplotlib import colormaps
from matplotlib.colors import to_hex

from ccr_ray.evaluation.audit import ConceptAudit, summarise
from ccr_ray.evaluation.control import Verdict
from ccr_ray.io.formats import plain
from ccr_ray.io.storage import Location
from ccr_ray.method.metrics import Metrics
from ccr_ray.method.model import Model
from ccr_ray.report.portrait import Portrait
from ccr_ray.report.style import RAMP
from ccr_ray.sweep.front import excess, hypervolumes, is_candidate, pareto_front, weakly_dominates
from ccr_ray.sweep.importance import importances
from ccr_ray.sweep.info import SweepInfo
from ccr_ray.sweep.trial_record import TrialRecord

_LONGEST_NAME = 160  # with 5,000 concepts, this keeps the file small whatever their phrases


@dataclass(frozen=True, kw_only=True)
class Report:
    folder: Location
    header: SweepInfo
    records: list[TrialRecord]
    chosen: TrialRecord
    model: Model
    test: Metrics | None
    verdict: Verdict
    portrait: Portrait
    audits: Sequence[ConceptAudit]


def render(report: Report) -> str:
    header, records, model = report.header, report.records, report.model
    objectives = header.objectives
    front = pareto_front(records, objectives)
    limits = header.limits.over(header.space.choose)
    concepts = {name: index for index, name in enumerate(model.concepts)}
    classes = {name: index for index, name in enumerate(model.classes)}
    data = {
        "objectives": header.space.objectives,
        "limits": limits,
        "chosen": report.chosen.number,
        "searched": [name.removesuffix("_share") for name in header.space.search],
        "select": f"ccr select {shlex.quote(str(report.folder))}",
        "trials": [_trial(record, front, header) for record in records],
        "minutes": [s / 60 for s in itertools.accumulate(record.seconds for record in records)],
        "hypervolumes": hypervolumes(records, objectives),
        "importances": importances(header.space, records),
        "ramp": [to_hex(colormaps[RAMP](step / 31)) for step in range(32)],
        "classes": [_short(name) for name in model.classes],
        "concepts": [_short(name) for name in model.concepts],
        "portrait": report.portrait,
        # Names as indices: a phrase is in the file once.
        "audits": [
            dataclasses.asdict(audit)
            | {
                "concept": index,
                "nearest_phrase": concepts[audit.nearest_phrase],
                "duplicate_of": concepts.get(audit.duplicate_of or ""),
                "class_name": classes.get(audit.class_name or ""),
            }
            for index, audit in enumerate(report.audits)
        ],
    }
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    return templates.get_template("report.html").render(
        report=report,
        header=header,
        front=front,
        within_limits=excess(report.chosen.val, objectives, limits) == 0,
        audit=summarise(report.audits),
        data=_rounded(plain(data)),
    )


def write_report(report: Report, file: Location) -> None:
    file.write_bytes(render(report).encode(errors="replace"))


def _trial(record: TrialRecord, front: list[TrialRecord], header: SweepInfo) -> dict[str, Any]:
    """`stand_in` is the most accurate front member that is as good in every way, or itself."""
    objectives, stand_in = header.objectives, None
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
    return float(f"{value:.5g}") if isinstance(value, float) else value
