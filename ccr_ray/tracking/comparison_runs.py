"""A comparison in MLflow: one run with the tables and the plot, and a child for each method."""

from __future__ import annotations

import logging
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from ccr_ray.comparison.results import Comparison, Skipped
from ccr_ray.comparison.tables import UNTESTED, markdown, method_row
from ccr_ray.io.redaction import redact
from ccr_ray.io.storage import Location
from ccr_ray.tracking.client import as_metrics, copy_files, experiment_id, log_values, open_client

log = logging.getLogger(__name__)


def record_comparison(
    result: Comparison, name: str, files: Sequence[Location], uri: str | None
) -> str | None:
    """The run's id. The files are already saved, so a failure gives only a warning, and None."""
    try:
        return _record(result, name, files, uri)
    except Exception as error:
        log.warning("The comparison is saved, but MLflow did not record it: %s", redact(str(error)))
        return None


def _record(result: Comparison, title: str, files: Sequence[Location], uri: str | None) -> str:
    client, now, status = open_client(uri), time.time(), "FAILED"
    experiment = experiment_id(client)
    shared = {key: getattr(result, key) for key in ("data_fingerprint", "concepts_fingerprint")}
    shared["encoder"] = result.encoder or "not named"

    def create(name: str, tags: dict[str, str]) -> str:
        return str(client.create_run(experiment, tags=shared | tags, run_name=name).info.run_id)

    notes = {"verdict": result.verdict.words, "mlflow.note.content": markdown(result)}
    parent = create(title, {"kind": "comparison"} | notes)
    try:
        values = {f"{name}_test_accuracy": m.test.accuracy for name, m in result.measured.items()}
        values["beats_random"] = result.verdict.beats_random
        params = {k: getattr(result, k) for k in ("max_concepts", "max_drift", "seeds", "trials")}
        log_values(client, parent, as_metrics(values, now), params)
        for name, method in result.methods.items():
            child = create(name, {"kind": "method", "method": name, "mlflow.parentRunId": parent})
            if isinstance(method, Skipped):
                log_values(client, child, tags=vars(method))
            else:
                row = method_row(method).items()
                values = {k if k.startswith(UNTESTED) else f"test_{k}": v for k, v in row}
                log_values(client, child, as_metrics(values, now), method.params)
            client.set_terminated(child)
        with tempfile.TemporaryDirectory() as folder:
            copy_files(files, Path(folder))
            client.log_artifacts(parent, folder)
        status = "FINISHED"
    finally:
        client.set_terminated(parent, status)
    return parent
