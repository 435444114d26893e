"""Training time against IP-OMP's, and what a shorter IP-OMP code costs (Section 4.1)."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from ccr_ray.baselines.ip_omp import direct_pursuit
from ccr_ray.comparison.runner import Rival, Run, timed
from ccr_ray.core.problem import Problem
from ccr_ray.io.writing import Row
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.tensors import as_tensor
from ccr_ray.method.training import fit, start_training
from ccr_ray.method.training_set import TrainingSet
from ccr_ray.report import style
from ccr_ray.reproduction.findings import Claim, Findings
from ccr_ray.reproduction.runs import PaperRuns, gain
from ccr_ray.reproduction.variants import IP_OMP_TRIALS

_SPEED_UP = 10
_LONGEST, _SHORTER = 50, 5  # The paper compares k = 50 with k = 10.
_DIRECT_IMAGES = 3


def runtime(paper: PaperRuns) -> Findings:
    ccr = paper.train({0: paper.varied()}, seeds=1)[0][0]
    k = min(max(1, round(ccr.ael or 0)), _LONGEST)
    job = partial(_time_all, config=paper.config, k=k, seed=ccr.seed)
    ((seconds, direct, batched, short),) = paper.runner.perform([job])
    runs = {"CCR": replace(ccr, seconds=seconds), "IP-OMP, direct, extrapolated": direct}
    runs |= {"IP-OMP, batched": batched, "IP-OMP, batched, shorter": short}
    claims = [
        Claim(
            f"CCR trains {_SPEED_UP} times faster than IP-OMP, when that is {how}.",
            rival.seconds >= _SPEED_UP * seconds,
            f"{seconds:,.1f} s against {rival.seconds:,.1f} s at k = {rival.ael:.0f}{note}.",
        )
        for rival, how, note in (
            (direct, "run an image at a time", f", extrapolated from {_DIRECT_IMAGES} images"),
            (batched, "batched through the Gram matrix", ""),
        )
    ]
    loss = gain([batched], [short])
    claims.append(
        Claim(
            "A shorter code makes IP-OMP faster, at a cost in accuracy.",
            short.seconds < batched.seconds and loss.low > 0,
            f"k = {short.ael:.0f} takes {short.seconds:,.1f} s, and k = {batched.ael:.0f} is more "
            f"accurate by {loss} points (needs the interval above 0).",
        )
    )
    rows: list[Row] = [
        {"method": name, "seconds": run.seconds, "ael": run.ael, "accuracy": run.accuracy}
        for name, run in runs.items()
    ]
    whole, (panel,) = style.figure(size=(7, 2.6))
    labels = [f"{name} ({run.ael:.0f} concepts)" for name, run in runs.items()]
    bars = panel.barh(labels, [run.seconds for run in runs.values()], color=style.BLUE, log=True)
    panel.bar_label(bars, fmt="{:,.1f}", padding=3)
    panel.invert_yaxis()
    panel.margins(x=0.15)
    panel.set_xlabel("Training, seconds")
    return Findings(claims, rows, whole)


def _time_all(
    data: TrainingSet, problem: Problem, *, config: TrainConfig, k: int, seed: int
) -> tuple[float, Run, Run, Run]:
    """In one job, so that every method has the same cores and none runs beside another."""
    start_training(data, problem.concepts, config).run_epoch()  # Compiling is not training.
    _, seconds = timed(fit, data, problem.concepts, config, seed=seed)
    batched, short = (
        Rival("ip_omp", length, IP_OMP_TRIALS).train(data, problem, seed)
        for length in (k, max(1, round(k / _SHORTER)))
    )
    texts = as_tensor(problem.concepts.vectors).to(data.device)
    each = min(timed(direct_pursuit, texts, image, k)[1] for image in data.x[:_DIRECT_IMAGES])
    return seconds, replace(batched, seconds=each * len(data), outcome=None), batched, short
