"""What a comparison finds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ccr_ray.evaluation.bootstrap import Difference
from ccr_ray.evaluation.control import Verdict

TITLES = {
    "ccr": "CCR",
    "model": "Your model",
    "ccr_paper": "CCR, the paper's recipe",
    "unrefined": "CCR, unrefined",
    "random_concepts": "CCR, random directions",
    "ip_omp": "IP-OMP",
    "label_free_cbm": "Label-free CBM",
    "linear_probe": "Linear probe",
    "zero_shot": "Zero-shot",
}


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One trial of a method's tuning, judged on validation."""

    params: Mapping[str, Any]
    accuracy: float | None = None  # None if it failed
    ael: float | None = None
    trainings: int = 1
    seconds: float = 0.0
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class Scores:
    """Of one seed on the test images, or a statistic of several. None where a method has none."""

    accuracy: float
    balanced_accuracy: float
    top5_accuracy: float
    ael: float | None  # concepts an image
    weights_per_class: float  # non-zero ones, in the head
    text_drift: float | None
    effective_concepts: float | None  # the same, where the head's inputs are concepts
    relevance: float | None
    readability: float | None
    calibration_error: float | None
    # Of a baseline whose head is cut to five concepts a class, as VLG-CBM reports it. One seed.
    accuracy_at_5_concepts: float | None
    train_seconds: float  # one training of the chosen settings, with its encoding of the images
    # With concept labels, for CCR and a saved model: see `Metrics`.
    true_reasons: float | None = None
    true_reasons_by_class: float | None = None
    true_concepts: float | None = None
    true_concepts_by_class: float | None = None
    within_class_auroc: float | None = None
    named_share: float | None = None


@dataclass(frozen=True, kw_only=True)
class Measured:
    test: Scores  # the mean over the seeds
    spread: Scores | None  # their standard deviation; None with one seed
    difference: Difference | None  # its accuracy less CCR's; None for CCR itself
    limit_applies: bool  # whether --max-concepts binds this method at all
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
    test_from_val: bool  # the data has no test split, so half of validation stood in for one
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
