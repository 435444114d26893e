"""Image classifiers that explain themselves: Constrained Concept Refinement, tuned on Ray.

Names load on first use, so that a saved model opens without Ray, Optuna or MLflow.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ccr_ray.errors import CCRError as CCRError
    from ccr_ray.errors import InputError as InputError
    from ccr_ray.method.config import TrainConfig as TrainConfig
    from ccr_ray.method.config import recipe as recipe
    from ccr_ray.method.metrics import Metrics as Metrics
    from ccr_ray.method.model import Model as Model
    from ccr_ray.method.saved import load_model as load_model
    from ccr_ray.options import DataOptions as DataOptions
    from ccr_ray.options import SweepOptions as SweepOptions
    from ccr_ray.tracking.ui import ui as ui
    from ccr_ray.workflows.audit import audit as audit
    from ccr_ray.workflows.check import check as check
    from ccr_ray.workflows.compare import compare as compare
    from ccr_ray.workflows.demo import demo as demo
    from ccr_ray.workflows.edit import edit as edit
    from ccr_ray.workflows.embed import embed as embed
    from ccr_ray.workflows.embed import fetch_encoder as fetch_encoder
    from ccr_ray.workflows.explain import explain as explain
    from ccr_ray.workflows.predict import evaluate as evaluate
    from ccr_ray.workflows.predict import predict as predict
    from ccr_ray.workflows.reproduce import reproduce as reproduce
    from ccr_ray.workflows.sweeps import select as select
    from ccr_ray.workflows.sweeps import status as status
    from ccr_ray.workflows.sweeps import sync as sync
    from ccr_ray.workflows.train import train as train
    from ccr_ray.workflows.tune import tune as tune

_HOMES = {
    "CCRError": "errors",
    "InputError": "errors",
    "TrainConfig": "method.config",
    "recipe": "method.config",
    "Metrics": "method.metrics",
    "Model": "method.model",
    "load_model": "method.saved",
    "DataOptions": "options",
    "SweepOptions": "options",
    "ui": "tracking.ui",
    "audit": "workflows.audit",
    "check": "workflows.check",
    "compare": "workflows.compare",
    "demo": "workflows.demo",
    "edit": "workflows.edit",
    "embed": "workflows.embed",
    "fetch_encoder": "workflows.embed",
    "explain": "workflows.explain",
    "evaluate": "workflows.predict",
    "predict": "workflows.predict",
    "reproduce": "workflows.reproduce",
    "select": "workflows.sweeps",
    "status": "workflows.sweeps",
    "sync": "workflows.sweeps",
    "train": "workflows.train",
    "tune": "workflows.tune",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ccr_ray' has no attribute {name!r}")
    return getattr(importlib.import_module(f"ccr_ray.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
