"""A comparison in MLflow: one run with the tables and the plot, and a child for each method."""

from __future__ import annotations

import logging
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from ccr_ray.core.run_values import RunValues
from ccr_ray.io.redaction import redact
from ccr_ray.io.storage import Location
from ccr_ray.tracking.client import MlflowClient, experiment_id, open_client

log = logging.getLogger(__name__)


def record_comparison(
    whole: RunValues, methods: Sequence[RunValues], files: Sequence[Location], uri: str | None
) -> str | None:
    """The run's id. The files are already saved, so a failure here is a warning, and None."""
    try:
        return _record(open_client(uri), whole, methods, files)
    except Exception as error:
        log.warning("The comparison is saved, but MLflow did not record it: %s", redact(str(error)))
        return None


def _record(
    client: MlflowClient, whole: RunValues, methods: Sequence[RunValues], files: Sequence[Location]
) -> str:
    experiment, status = experiment_id(client), "FAILED"
    parent = _create(client, experiment, whole, {})
    try:
        for method in methods:
            child = _create(client, experiment, method, {"mlflow.parentRunId": parent})
            client.set_terminated(child)
        with tempfile.TemporaryDirectory() as folder:
            for file in files:
                Path(folder, file.name).write_bytes(file.read_bytes())
            client.log_artifacts(parent, folder)
        status = "FINISHED"
    finally:
        client.set_terminated(parent, status)
    return parent


def _create(client: MlflowClient, experiment: str, values: RunValues, tags: dict[str, str]) -> str:
    from mlflow.entities import Metric, Param  # after `client` has set MLflow's environment

    run = client.create_run(experiment, tags=values.tags | tags, run_name=values.name).info.run_id
    now = int(time.time() * 1000)
    client.log_batch(
        run,
        metrics=[Metric(k, float(v), now, 0) for k, v in values.metrics.items() if v is not None],
        params=[Param(key, str(value)) for key, value in values.params.items()],
    )
    return str(run)
