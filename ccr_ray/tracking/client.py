"""A connection to MLflow that needs no set-up, and that fails quickly when a server is down."""

from __future__ import annotations

import logging
import os
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from ccr_ray.io.storage import Location
from ccr_ray.tracking.uri import artifact_folder, resolve, sqlite_file, sqlite_uri

# MLflow's own retries hold each call for minutes. These must be set before it is imported.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "30")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

LONGEST_VALUE = 5000  # characters, of a parameter or a tag


def open_client(tracking_uri: str | None = None) -> MlflowClient:
    uri = resolve(tracking_uri)
    # Its warnings repeat a failing URI, credentials and all. Callers report failures themselves.
    for name in ("mlflow", "alembic", "urllib3"):
        logging.getLogger(name).setLevel(logging.ERROR)
    if (file := sqlite_file(uri)) and not file.exists():
        _create_database(file)
    return MlflowClient(uri, registry_uri=uri)


def experiment_id(client: MlflowClient) -> str:
    """The experiment MLFLOW_EXPERIMENT_NAME, or `ccr`. It is created or restored if needed."""
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "ccr"
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        folder = artifact_folder(client.tracking_uri)
        try:
            # Without the tag, the UI opens an experiment on its pages for language models.
            kind = {"mlflow.experimentKind": "custom_model_development"}
            return str(client.create_experiment(name, folder.as_uri() if folder else None, kind))
        except MlflowException:
            if (experiment := client.get_experiment_by_name(name)) is None:
                raise
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    return str(experiment.experiment_id)


def as_metrics(values: Mapping[str, float | None], seconds: float, step: int = 0) -> list[Metric]:
    """At this time since 1970. A value of None was not measured, and is left out."""
    stamp = int(seconds * 1000)
    return [Metric(name, float(v), stamp, step) for name, v in values.items() if v is not None]


def log_values(
    client: MlflowClient,
    run_id: str,
    metrics: Sequence[Metric] = (),
    params: Mapping[str, Any] | None = None,
    tags: Mapping[str, Any] | None = None,
) -> None:
    client.log_batch(
        run_id,
        metrics=metrics,
        params=[Param(k, str(v)[:LONGEST_VALUE]) for k, v in (params or {}).items()],
        tags=[RunTag(k, str(v)[:LONGEST_VALUE]) for k, v in (tags or {}).items()],
    )


def copy_files(files: Iterable[Location], target: Path) -> None:
    """Copy those that exist into a local folder, from which MLflow can upload them."""
    target.mkdir(parents=True, exist_ok=True)
    for file in filter(Location.is_file, files):
        (target / file.name).write_bytes(file.read_bytes())


def _create_database(file: Path) -> None:
    """Build it under another name, since a race or a kill during its migrations would ruin it."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_name(f".{file.name}.lock")):
        if file.exists():
            return
        partial = file.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            MlflowClient(sqlite_uri(partial)).search_experiments()
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)
