"""CCR against its unrefined baseline, IP-OMP and label-free CBM (Figure 2 and Table 1)."""

from __future__ import annotations

from functools import partial

from ccr_ray.comparison.fits import make_baseline, tune_baseline
from ccr_ray.comparison.results import TITLES
from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.bootstrap import paired_difference
from ccr_ray.method.metrics import Outcome
from ccr_ray.method.training_set import TrainingSet
from ccr_ray.reproduction.curves import over_training
from ccr_ray.reproduction.findings import Claim, Findings
from ccr_ray.reproduction.runs import PaperRuns, curve_rows, mean, more_accurate

# The paper tunes IP-OMP, and takes label-free CBM as published, which is its first trial.
TRIALS = {"ip_omp": 3, "label_free_cbm": 1}
_MATCHED = "Unrefined, as long"


def accuracy(trainings: PaperRuns) -> Findings:
    runs = trainings.train(
        {"CCR": trainings.varied(), "Unrefined": trainings.varied(lr_concepts=0)}
    )
    ccr = runs["CCR"]
    ael, k = mean(ccr, "ael"), max(1, round(mean(ccr, "ael")))
    # At one λ, refinement also lengthens explanations, and length alone buys accuracy.
    runs |= trainings.train({_MATCHED: trainings.varied(lr_concepts=0, length=k)})
    jobs = [partial(on_validation, name=name, k=k, seed=trainings.seeds[0]) for name in TRIALS]
    rivals = dict(zip(TRIALS, trainings.perform(jobs), strict=True))

    refined = more_accurate("At the same λ, refinement raises accuracy.", ccr, runs["Unrefined"])
    table = f" ael {ael:.1f}, asr {mean(ccr, 'asr'):.4f}, aced {mean(ccr, 'aced'):.4f}."
    claims = [
        Claim(refined.claim, refined.held, refined.evidence + table),
        more_accurate(
            "That gain remains when the unrefined model gets explanations as long.",
            ccr,
            runs[_MATCHED],
        ),
    ]
    rows = curve_rows("method", runs)
    whole, panels = over_training(runs, ("accuracy", "ael", "aced"))
    for (name, (outcome, length)), dashes in zip(rivals.items(), ("--", ":"), strict=True):
        gap = paired_difference([run.outcome for run in ccr], [outcome])
        rival = "IP-OMP at the same length" if name == "ip_omp" else "label-free CBM"
        evidence = (
            f"{mean(ccr, 'accuracy'):.1%} against {outcome.accuracy:.1%} at {length:,.0f} "
            f"concepts an image: {gap} points (needs the interval above 0)."
        )
        claims.append(Claim(f"CCR is more accurate than {rival}.", gap.low > 0, evidence))
        rows.append({"method": TITLES[name], "accuracy": outcome.accuracy, "ael": length})
        panels[0].axhline(100 * outcome.accuracy, color="black", ls=dashes, label=TITLES[name])
    panels[0].legend(fontsize=8)
    return Findings(claims, rows, whole)


def on_validation(
    data: TrainingSet, problem: Problem, *, name: str, k: int, seed: int
) -> tuple[Outcome, float]:
    """A baseline's best trial, and its explanation length."""
    baseline = make_baseline(name, data, problem, k)
    tuned = tune_baseline(baseline, problem, trials=TRIALS[name], seed=seed)
    return tuned.outcome, tuned.chosen.ael or 0.0
