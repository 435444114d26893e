"""What a comparison finds, and how one trained model is scored for it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccr_ray.baselines.classifier import classify
from ccr_ray.comparison.runner import Run
from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.control import Verdict
from ccr_ray.evaluation.intervals import Difference
from ccr_ray.method.assessment import assess, readability, relevance
from ccr_ray.method.devices import best_device
from ccr_ray.method.metrics import Outcome
from ccr_ray.method.model import Model
from ccr_ray.method.truth import ConceptTally, reason_counts

TITLES = {
    "ccr": "CCR",
    "model": "Your model",
    "ccr_paper": "CCR, the paper's recipe",
    "unrefined": "CCR, unrefined",
    "random_concepts": "CCR, random directions",
    "ip_omp": "IP-OMP",
    "label_free_cbm": "Label-free CBM",
    "supervised_cbm": "Supervised CBM",
    "linear_probe": "Linear probe",
    "zero_shot": "Zero-shot",
}


@dataclass(frozen=True, kw_only=True)
class Scores:
    """Of one seed on the test images, or a statistic of several. Most are fields of `Metrics`."""

    accuracy: float
    balanced_accuracy: float
    top5_accuracy: float
    ael: float | None = None
    weights_per_class: float  # non-zero ones, in the head
    text_drift: float | None = None
    effective_concepts: float | None = None
    relevance: float | None = None
    readability: float | None = None
    calibration_error: float | None = None
    accuracy_at_5_concepts: float | None = None  # of `Run.at_5`
    train_seconds: float
    true_reasons: float | None = None
    true_reasons_by_class: float | None = None
    true_concepts: float | None = None
    true_concepts_by_class: float | None = None
    within_class_auroc: float | None = None
    concept_f1: float | None = None
    named_share: float | None = None


@dataclass(frozen=True)
class Tested:
    seed: int
    scores: Scores
    outcome: Outcome
    reasons: NDArray[np.int64] | None  # from `reason_counts`, where there are concept labels
    key_was_prior: bool


@dataclass(frozen=True, kw_only=True)
class Measured:
    test: Scores  # the mean over the seeds
    spread: Scores | None  # their standard deviation; None with one seed
    difference: Difference | None  # its accuracy minus CCR's; None for CCR itself
    true_reasons_interval: tuple[float, float] | None  # 95%
    limit_applies: bool  # whether --max-concepts limits this method
    within_limit: bool | None  # by the chosen trial's length on validation
    params: Mapping[str, Any]
    val_accuracy: float
    trials: int


@dataclass(frozen=True)
class Skipped:
    skipped: str  # the reason


@dataclass(frozen=True, kw_only=True)
class Comparison:
    methods: dict[str, Measured | Skipped]
    verdict: Verdict  # on random directions
    max_concepts: float
    max_drift: float
    seeds: int
    trials: int
    counts: dict[str, int]  # images, by split
    test_from_val: bool  # The data has no test split, so images were held out as one.
    encoder: str | None
    data_fingerprint: str
    concepts_fingerprint: str
    notice: str | None
    files: tuple[str, ...] = ()
    mlflow_run_id: str | None = None
    space: str = "default"  # of `ccr`, `unrefined` and `random_concepts`
    key_was_prior: bool = False  # whether those had the relevance key as their prior

    @property
    def measured(self) -> dict[str, Measured]:
        return {name: m for name, m in self.methods.items() if isinstance(m, Measured)}


def score(name: str, run: Run, problem: Problem) -> Tested:
    """On the test images, in this process. Their regions are read a few images at a time."""
    model, test, references = run.model, problem.test, problem.references
    assert model is not None
    assert test is not None
    labels, names = references.labels, tuple(model.concepts or ())
    found: dict[str, Any]
    if isinstance(model, Model):
        metrics, outcome = assess(model.to(best_device()), test, references)
        found = vars(metrics) | {"weights_per_class": metrics.effective_concepts}
        names = tuple(dict.fromkeys((*(references.concepts or ()), *names)))  # as in `outcome`
    else:
        tally = ConceptTally(labels, test.positions, len(problem.classes)) if labels else None
        (outcome, ael), *short = classify([model, *filter(None, [run.at_5])], test, tally)
        shared = ("accuracy", "balanced_accuracy", "top5_accuracy", "calibration_error")
        found = {metric: getattr(outcome, metric) for metric in shared}
        found["weights_per_class"] = weights = model.head.weights_per_class
        if names:
            references = references.of(names)
            found |= {"ael": ael, "effective_concepts": weights, "text_drift": 0.0}
            found |= {m.__name__: m(outcome, references) for m in (relevance, readability)}
            found |= tally.metrics(references.class_rates) if tally else {}
            found["accuracy_at_5_concepts"] = short[0][0].accuracy if short else None
    found["train_seconds"] = run.seconds
    scores = Scores(**{f.name: found[f.name] for f in fields(Scores) if f.name in found})
    if name in ("random_concepts", "supervised_cbm"):  # Their concepts start from no phrase.
        scores = replace(scores, text_drift=None)
    reasons = None
    if labels and outcome.reasons is not None:
        reasons = reason_counts(outcome.reasons, names, test.positions, labels)
    return Tested(run.seed, scores, outcome, reasons, bool(found.get("key_was_prior")))
