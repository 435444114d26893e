"""Training time against IP-OMP's, and what a shorter IP-OMP code costs (Section 4.1)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from ccr_ray.baselines.ip_omp import IpOmp
from ccr_ray.baselines.pursuit import direct_pursuit
from ccr_ray.comparison.fits import tune_baseline
from ccr_ray.comparison.timing import timed
from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.bootstrap import paired_difference
from ccr_ray.io.writing import Row
from ccr_ray.method.assessment import assess
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.dense_training import DenseTraining
from ccr_ray.method.metrics import Outcome
from ccr_ray.method.tensors import as_tensor
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet
from ccr_ray.report import style
from ccr_ray.reproduction.accuracy import TRIALS
from ccr_ray.reproduction.findings import Claim, Findings
from ccr_ray.reproduction.runs import PaperRuns

_SPEED_UP = 10
_LONGEST, _SHORTER = 50, 5  # The paper compares k = 50 with k = 10.
_DIRECT_IMAGES = 3


@dataclass(frozen=True)
class _Timing:
    seconds: float
    ael: float
    outcome: Outcome | None = None


def runtime(trainings: PaperRuns) -> Findings:
    (timings,) = trainings.perform(
        [partial(_time_all, config=trainings.config, seed=trainings.seeds[0])]
    )
    ccr, direct, batched, short = timings.values()
    assert batched.outcome is not None
    assert short.outcome is not None
    loss = paired_difference([batched.outcome], [short.outcome])
    claims = [
        Claim(
            f"CCR trains {_SPEED_UP} times faster than IP-OMP, when that is {how}.",
            rival.seconds >= _SPEED_UP * ccr.seconds,
            f"{ccr.seconds:,.1f} s against {rival.seconds:,.1f} s at k = {rival.ael:.0f}{note}.",
        )
        for rival, how, note in (
            (direct, "run an image at a time", f", extrapolated from {_DIRECT_IMAGES} images"),
            (batched, "batched through the Gram matrix", ""),
        )
    ]
    claims.append(
        Claim(
            "A shorter code makes IP-OMP faster, at a cost in accuracy.",
            short.seconds < batched.seconds and loss.low > 0,
            f"k = {short.ael:.0f} takes {short.seconds:,.1f} s, and k = {batched.ael:.0f} is more "
            f"accurate by {loss} points (needs the interval above 0).",
        )
    )
    rows: list[Row] = [
        {"method": name, "seconds": timing.seconds, "ael": timing.ael}
        | {"accuracy": timing.outcome and timing.outcome.accuracy}
        for name, timing in timings.items()
    ]
    whole, (panel,) = style.figure(size=(7, 2.6))
    labels = [f"{name} ({timing.ael:.0f} concepts)" for name, timing in timings.items()]
    bars = panel.barh(labels, [t.seconds for t in timings.values()], color=style.BLUE, log=True)
    panel.bar_label(bars, fmt="{:,.1f}", padding=3)
    panel.invert_yaxis()
    panel.margins(x=0.15)
    panel.set_xlabel("Training, seconds")
    return Findings(claims, rows, whole)


def _time_all(
    data: TrainingSet, problem: Problem, *, config: TrainConfig, seed: int
) -> dict[str, _Timing]:
    """In one job, so that every method has the same cores and none runs beside another."""
    concepts = problem.concepts
    DenseTraining(data, concepts, config, seed=seed).run_epoch()  # Compiling is not training.
    model, seconds = timed(fit, data, concepts, config, seed=seed)
    metrics, outcome = assess(model, problem.val)
    k = min(max(1, round(metrics.ael)), _LONGEST)

    def batched(length: int) -> _Timing:
        baseline, encoding = timed(IpOmp, data, concepts, length)
        tuned = tune_baseline(baseline, problem, trials=TRIALS["ip_omp"], seed=seed)
        return _Timing(encoding + tuned.chosen.seconds, tuned.chosen.ael or 0, tuned.outcome)

    texts, images = as_tensor(concepts.vectors).to(data.device), data.x[:_DIRECT_IMAGES]
    each = min(timed(direct_pursuit, texts, image, k)[1] for image in images)
    return {
        "CCR": _Timing(seconds, metrics.ael, outcome),
        "IP-OMP, direct, extrapolated": _Timing(each * len(data), k),
        "IP-OMP, batched": batched(k),
        "IP-OMP, batched, shorter": batched(max(1, round(k / _SHORTER))),
    }
