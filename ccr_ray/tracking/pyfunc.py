"""Packages a model for MLflow's serving and registry."""

from __future__ import annotations

import contextlib
import hashlib
import sys
import tempfile
import warnings
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import mlflow.pyfunc
import numpy as np
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ParamSchema, ParamSpec

from ccr_ray.core.errors import CCRError
from ccr_ray.method.model import Model
from ccr_ray.method.saved import pack
from ccr_ray.tracking.responder import OUTPUTS

_PACKAGE = Path(__file__).parents[1]
# The package travels inside the model, and a server needs only these of its dependencies.
_LIBRARIES = (
    *("filelock", "huggingface_hub", "lazy_loader", "mlflow", "numpy", "open_clip_torch"),
    *("pillow", "pillow-heif", "platformdirs", "protobuf", "pyarrow", "pydantic", "pydicom"),
    *("rich", "safetensors", "sentencepiece", "timm", "tokenizers", "torch", "torchvision"),
    "transformers",
)


def requirements() -> list[str]:
    """The versions that are installed here. A build's label, such as +cpu, is on no index."""
    pins = []
    for name in _LIBRARIES:
        with contextlib.suppress(PackageNotFoundError):  # an extra
            pins.append(f"{name}=={version(name).partition('+')[0]}")
    return pins


def export_model(model_folder: Path, target: Path) -> None:
    # The signature has no inputs, as the model takes images or embeddings. MLflow warns of that.
    params = ParamSchema([ParamSpec("abstain_below", "double", 0.0)])
    signature = ModelSignature(outputs=OUTPUTS, params=params)
    with warnings.catch_warnings(record=True):
        mlflow.pyfunc.save_model(
            str(target),
            python_model=str(_PACKAGE / "tracking" / "served.py"),
            artifacts={"model": str(model_folder)},
            code_paths=[str(_PACKAGE)],
            pip_requirements=requirements(),
            signature=signature,
        )


def register(client: MlflowClient, run_id: str, name: str, model: Model) -> int:
    """Register the run's model as a version of `name`. The same model keeps its version."""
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
        # MLflow registers a broken model with only a warning, so it is tried first.
        probe, paths = model.anchors[:1].numpy(), list(sys.path)
        if model.takes_regions and model.grid:
            probe = np.resize(model.anchors.numpy(), (1, len(model.grid), model.dim))
        try:
            served = mlflow.pyfunc.load_model(copy).predict(probe)[0]
        finally:
            sys.path[:] = paths  # Loading adds the model's code, which is about to be deleted.
    if not np.isclose(served["logit"], model.logits(probe).max().item(), atol=1e-4):
        raise CCRError(f"The model in run {run_id} is not the chosen one. Run `ccr sync`.")
    source = f"{client.get_run(run_id).info.artifact_uri}/{lasting}"
    created = client.create_model_version(name, source, run_id, {"weights_sha256": digest})
    return int(created.version)
