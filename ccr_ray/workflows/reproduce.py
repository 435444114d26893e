"""`ccr reproduce`: the paper's experiments, and the test of presence on drawn scenes."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ccr_ray.cluster import ray_on_demand
from ccr_ray.comparison.runner import Runner
from ccr_ray.core.budgets import SEEDS, check_count
from ccr_ray.core.errors import InputError, suggest
from ccr_ray.core.options import DataOptions
from ccr_ray.embedding.encoders.specs import SIGLIP
from ccr_ray.inputs.loading import load_problem
from ccr_ray.io.formats import write_json
from ccr_ray.io.storage import Location, Where
from ccr_ray.io.writing import replacing, writable_folder, write_table
from ccr_ray.method.config import TrainConfig, recipe
from ccr_ray.report import style
from ccr_ray.reproduction import experiments
from ccr_ray.reproduction.cases import cases
from ccr_ray.reproduction.findings import Claim, Findings
from ccr_ray.reproduction.presence import presence
from ccr_ray.reproduction.runs import PaperRuns, paper_config
from ccr_ray.reproduction.theory import theory

log = logging.getLogger(__name__)

# Experiments that can refuse their settings come first, so that `all` fails early.
ON_DATA: dict[str, Callable[[PaperRuns], Findings]] = {
    "dispersion": experiments.dispersion,
    "threshold": experiments.threshold,
    "ablation": experiments.ablation,
    "accuracy": experiments.accuracy,
    "radius": experiments.radius,
    "richness": experiments.richness,
    "cases": cases,
    "runtime": experiments.runtime,
}
NAMES = ("theory", "presence", *ON_DATA, "all")


@dataclass(frozen=True, kw_only=True)
class Reproduction:
    claims: list[Claim]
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
    if name in ("theory", "presence") and (data is not None or concepts is not None):
        raise InputError(f"`{name}` makes its own data. Leave out DATA and --concepts.")
    if name == "presence":
        options = replace(options, encoder=options.encoder or SIGLIP)
        config, folder = recipe("rules", **settings), writable_folder(out)
        findings, problem = presence(folder, numbers, config, options)
        used = problem.encoder
        return _save(name, findings, folder, seeds=seeds, encoder=used.spec, notice=used.notice)
    if name == "theory":
        if settings:
            raise InputError("`theory` makes its own data and settings. Leave out --set.")
        return _save(name, theory(numbers), writable_folder(out), seeds=seeds)
    if data is None or concepts is None:
        raise InputError(f"Give DATA and --concepts: ccr reproduce {name} DATA --concepts FILE.")
    recipe("paper", **settings)  # Bad settings are refused before the data is read.
    folder, results = writable_folder(out), []

    with ray_on_demand(options.address) as start_ray:
        problem = load_problem(data, concepts, options, connect=start_ray)
        paper = PaperRuns(Runner(problem, start_ray), paper_config(problem, settings), numbers)
        about: dict[str, Any] = {"seeds": seeds, "params": paper.config}
        about |= {"encoder": problem.encoder.spec, "notice": problem.encoder.notice}
        for each in ON_DATA if name == "all" else [name]:
            log.info("Running the experiment `%s`.", each)
            results.append(_save(each, ON_DATA[each](paper), folder, **about))
    return Reproduction(
        claims=[claim for result in results for claim in result.claims],
        files=[file for result in results for file in result.files],
        **about,
    )


def _save(name: str, findings: Findings, folder: Location, **about: Any) -> Reproduction:
    figure, numbers, verdict = files = [folder / f"{name}.{end}" for end in ("png", "csv", "json")]
    claims = [replace(claim, experiment=name) for claim in findings.claims]
    result = Reproduction(claims=claims, files=list(map(str, files)), **about)
    with replacing(folder) as new:
        write_table(new / numbers.name, findings.rows)
        write_json(new / verdict.name, result)
        style.save(findings.figure, new / figure.name)
    return result
