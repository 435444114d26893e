"""Packages a model for MLflow's serving and registry."""

from __future__ import annotations

import hashlib
import sys
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
import numpy as np
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from ccr_ray.core.errors import CCRError
from ccr_ray.method.model import Model
from ccr_ray.method.saved import pack

_PACKAGE = Path(__file__).parents[1]
# ccr-ray itself travels inside the model, so a server needs only these.
_NEEDS = (
    *("mlflow", "numpy", "torch", "torchvision", "safetensors", "pillow", "pyarrow"),
    *("open_clip_torch", "transformers", "platformdirs", "filelock", "rich"),
    *("lazy_loader", "pydantic"),
)


def export_model(model_folder: Path, target: Path) -> None:
    # It has no signature, as it takes images or embeddings. MLflow would warn of that.
    with warnings.catch_warnings(record=True):
        mlflow.pyfunc.save_model(
            str(target),
            python_model=str(_PACKAGE / "tracking" / "served.py"),
            artifacts={"model": str(model_folder)},
            code_paths=[str(_PACKAGE)],
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in _NEEDS],
            signature=False,
        )


def register(client: MlflowClient, run_id: str, name: str, model: Model) -> int:
    """The version of `name` that is this run's model. The same model again gets no new one."""
    digest = hashlib.sha256(pack(model).weights).hexdigest()
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    for known in client.search_model_versions(f"run_id = '{run_id}'"):
        if known.name == name and known.tags.get("weights_sha256") == digest:
            return int(known.version)
    # A version only points at its files, and `model` is replaced when the sweep chooses again.
    lasting = f"registered/{digest[:16]}"
    with tempfile.TemporaryDirectory(prefix="ccr-register-") as scratch:
        copy = client.download_artifacts(run_id, "model", scratch)
        client.log_artifacts(run_id, copy, lasting)
        # MLflow registers a broken model with only a warning, so it has to answer first.
        probe, paths = model.text_vectors[:1].numpy(), list(sys.path)
        try:
            answer = mlflow.pyfunc.load_model(copy).predict(probe)[0]
        finally:
            sys.path[:] = paths  # Loading puts the model's own copy of ccr-ray first.
    if not np.isclose(answer["logit"], model.logits(probe).max().item(), atol=1e-4):
        raise CCRError(f"The model in run {run_id} is not the chosen one. Run `ccr sync`.")
    source = f"{client.get_run(run_id).info.artifact_uri}/{lasting}"
    created = client.create_model_version(name, source, run_id, {"weights_sha256": digest})
    return int(created.version)
