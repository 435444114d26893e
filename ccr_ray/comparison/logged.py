"""What MLflow shows of a comparison."""

from __future__ import annotations

from ccr_ray.comparison.files import summary_row
from ccr_ray.comparison.results import Comparison, Measured, Skipped
from ccr_ray.comparison.summary_table import markdown
from ccr_ray.core.run_values import RunValues

_PARAMS = ("max_concepts", "max_drift", "seeds", "trials")
_UNTESTED = ("limit_applies", "within_limit", "val_accuracy", "trials", "train_seconds")


def run_values(comparison: Comparison, name: str) -> tuple[RunValues, list[RunValues]]:
    """The parent run, and a child for each method."""
    shared = {
        "encoder": comparison.encoder or "not named",
        "data_fingerprint": comparison.data_fingerprint,
        "concepts_fingerprint": comparison.concepts_fingerprint,
    }
    tags = {"kind": "comparison", "verdict": comparison.verdict.words}
    accuracies = {f"{n}_test_accuracy": m.test.accuracy for n, m in comparison.measured.items()}
    whole = RunValues(
        name,
        shared | tags | {"mlflow.note.content": markdown(comparison)},
        {key: getattr(comparison, key) for key in _PARAMS},
        accuracies | {"beats_random": comparison.verdict.beats_random},
    )
    return whole, [_of_method(*method, shared) for method in comparison.methods.items()]


def _of_method(name: str, method: Measured | Skipped, shared: dict[str, str]) -> RunValues:
    tags = shared | {"kind": "method", "method": name}
    if isinstance(method, Skipped):
        return RunValues(name, tags | {"skipped": method.skipped})
    metrics = {
        key if key.startswith((*_UNTESTED, "weights_per_class")) else f"test_{key}": value
        for key, value in summary_row(name, method).items()
        if isinstance(value, int | float)
    }
    return RunValues(name, tags, method.params, metrics)
