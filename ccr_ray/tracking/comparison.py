"""A comparison in MLflow: one run with the tables and the plot, and a child for each method."""

from __future__ import annotations

import logging
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ccr_ray.evaluation.comparison.output import summary_row
from ccr_ray.evaluation.comparison.results import Comparison, Measured
from ccr_ray.evaluation.comparison.tables import markdown
from ccr_ray.redaction import redact
from ccr_ray.storage import Location
from ccr_ray.tracking.client import MlflowClient, experiment_id, open_client

log = logging.getLogger(__name__)

_PARAMS = ("max_concepts", "max_drift", "seeds", "trials")


def record_comparison(
    comparison: Comparison, files: Sequence[Location], *, name: str, tracking_uri: str | None
) -> str | None:
    """The run's id. The files are already saved, so a failure here is a warning, and None."""
    try:
        return _record(open_client(tracking_uri), comparison, files, name)
    except Exception as error:
        log.warning("The comparison is saved, but MLflow did not record it: %s", redact(str(error)))
        return None


def _record(
    client: MlflowClient, comparison: Comparison, files: Sequence[Location], name: str
) -> str:
    experiment, verdict = experiment_id(client), comparison.verdict
    shared = {
        "encoder": comparison.encoder or "not named",
        "data_fingerprint": comparison.data_fingerprint,
        "concepts_fingerprint": comparison.concepts_fingerprint,
    } | ({"notice": comparison.notice} if comparison.notice else {})
    tags = {
        "kind": "comparison",
        "verdict": verdict.words,
        "mlflow.note.content": markdown(comparison),
    }
    parent = str(client.create_run(experiment, tags=shared | tags, run_name=name).info.run_id)
    status = "FAILED"
    try:
        accuracies = {f"{n}_test_accuracy": m.test.accuracy for n, m in comparison.measured.items()}
        params = {key: getattr(comparison, key) for key in _PARAMS}
        _log(client, parent, params, accuracies | {"beats_random": verdict.beats_random})
        for method, result in comparison.methods.items():
            tags = {"kind": "method", "method": method, "mlflow.parentRunId": parent}
            if not isinstance(result, Measured):
                tags["skipped"] = result.skipped
            child = client.create_run(experiment, tags=shared | tags, run_name=method).info.run_id
            if isinstance(result, Measured):
                _log(client, child, result.params, _metrics(method, result))
            client.set_terminated(child)
        with tempfile.TemporaryDirectory() as folder:
            for file in files:
                Path(folder, file.name).write_bytes(file.read_bytes())
            client.log_artifacts(parent, folder)
        status = "FINISHED"
    finally:
        client.set_terminated(parent, status)
    return parent


def _metrics(name: str, method: Measured) -> dict[str, float]:
    tested = ("accuracy", "balanced_accuracy", "top5_accuracy", "ael", "text_drift", "difference")
    return {
        f"test_{key}" if key.startswith(tested) else key: value
        for key, value in summary_row(name, method).items()
        if isinstance(value, int | float)
    }


def _log(
    client: MlflowClient, run: str, params: Mapping[str, Any], metrics: Mapping[str, float]
) -> None:
    from mlflow.entities import Metric, Param  # after `client` has set MLflow's environment

    now = int(time.time() * 1000)
    client.log_batch(
        run,
        metrics=[Metric(key, float(value), now, 0) for key, value in metrics.items()],
        params=[Param(key, str(value)) for key, value in params.items()],
    )
