"""The paper's experiments, on its synthetic test bed or on any DATA."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from ccr_ray.cluster import connect
from ccr_ray.errors import InputError, suggest
from ccr_ray.evaluation.budgets import SEEDS, check_count
from ccr_ray.evaluation.experiments import settings as one_setting
from ccr_ray.evaluation.experiments.ablation import ablation
from ccr_ray.evaluation.experiments.accuracy import accuracy
from ccr_ray.evaluation.experiments.bench import Bench, paper_config
from ccr_ray.evaluation.experiments.cases import cases
from ccr_ray.evaluation.experiments.dispersion import dispersion
from ccr_ray.evaluation.experiments.findings import Findings
from ccr_ray.evaluation.experiments.runtime import runtime
from ccr_ray.evaluation.experiments.theory import theory
from ccr_ray.evaluation.files import writable_folder, write_table
from ccr_ray.method.config import TrainConfig, recipe
from ccr_ray.options import DataOptions
from ccr_ray.records import write_json
from ccr_ray.report import style
from ccr_ray.storage import Location, Where
from ccr_ray.workflows.inputs import load_problem

log = logging.getLogger(__name__)

# Those that may refuse their settings come before the rest, so that `all` refuses early.
ON_DATA: dict[str, Callable[[Bench], Findings]] = {
    "dispersion": dispersion,
    "threshold": one_setting.threshold,
    "ablation": ablation,
    "accuracy": accuracy,
    "radius": one_setting.radius,
    "richness": one_setting.richness,
    "cases": cases,
    "runtime": runtime,
}
NAMES = ("theory", *ON_DATA, "all")


@dataclass(frozen=True)
class JudgedClaim:
    experiment: str
    claim: str
    held: bool
    evidence: str


@dataclass(frozen=True, kw_only=True)
class Reproduction:
    claims: list[JudgedClaim]
    files: list[str]
    seeds: int
    params: TrainConfig | None = None  # what the experiments on data vary from
    encoder: str | None = None
    notice: str | None = None


def reproduce(
    name: str,
    data: Where | None = None,
    *,
    concepts: Where | None = None,
    out: Where,
    seeds: int = SEEDS,
    settings: Mapping[str, Any] | None = None,
    options: DataOptions | None = None,
) -> Reproduction:
    """Run an experiment, or `all` of those on data. `settings` change the paper's recipe."""
    options, settings = options or DataOptions(), settings or {}
    if name not in NAMES:
        raise InputError(f"There is no experiment {name!r}. {suggest(name, NAMES)}")
    check_count("seeds", seeds)
    numbers = range(options.seed, options.seed + seeds)
    if name == "theory":
        if data is not None or concepts is not None or settings:
            raise InputError("`theory` makes its own data. Leave out DATA, --concepts and --set.")
        return _save(name, theory(numbers), writable_folder(out), seeds=seeds)
    if data is None or concepts is None:
        raise InputError(f"Give DATA and --concepts: ccr reproduce {name} DATA --concepts FILE.")
    recipe("paper").updated(settings)
    folder, results = writable_folder(out), []

    with ExitStack() as stack:

        def start_ray() -> None:
            stack.enter_context(connect(options.address))

        problem = load_problem(data, concepts, options, connect=start_ray)
        bench = Bench(problem, paper_config(problem, settings), numbers, start_ray)
        about: dict[str, Any] = {"seeds": seeds, "params": bench.config}
        about |= {"encoder": problem.encoder.spec, "notice": problem.encoder.notice}
        for each in ON_DATA if name == "all" else [name]:
            log.info("Running the experiment `%s`.", each)
            results.append(_save(each, ON_DATA[each](bench), folder, **about))
    return Reproduction(
        claims=[claim for result in results for claim in result.claims],
        files=[file for result in results for file in result.files],
        **about,
    )


def _save(name: str, findings: Findings, folder: Location, **about: Any) -> Reproduction:
    figure, numbers, verdict = files = [folder / f"{name}.{end}" for end in ("png", "csv", "json")]
    claims = [JudgedClaim(name, c.claim, c.held, c.evidence) for c in findings.claims]
    result = Reproduction(claims=claims, files=list(map(str, files)), **about)
    write_table(numbers, findings.rows, result.notice)
    write_json(verdict, result)
    style.save(findings.figure, figure, notice=result.notice)
    return result
