"""What the fork server imports, once, for every `Forked` command."""

import gc
import importlib
import os

from tests.journeys.commands import WITHOUT_MODELS

# Ray reads this when imported. Its nodes then stay on loopback, and look up no outward address.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
# No fault concerns `readability`, so its text model is hidden and never loaded.
os.environ |= WITHOUT_MODELS

gc.disable()
for name in (
    *("ccr_ray.cli", "ccr_ray.workflows.tune", "huggingface_hub", "matplotlib.figure", "optuna"),
    *("mlflow.pyfunc", "mlflow.store.tracking.sqlalchemy_store", "pytest"),
    *("ray.dashboard.optional_deps", "ray.tune"),
    "torch._dynamo",  # PyTorch's optimizers import it on first use, which takes seconds.
):
    importlib.import_module(name)
gc.freeze()
gc.enable()
