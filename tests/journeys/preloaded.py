"""What the fork server imports, once, for every `Forked` command."""

import gc
import importlib
import os

# Ray reads this when imported. Its nodes then stay on loopback, and look up no outward address.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"

gc.disable()
for name in (
    *("ccr_ray.cli", "ccr_ray.workflows.tune", "ccr_ray.sweep.runner"),
    *("ccr_ray.tracking.background", "ccr_ray.tracking.pyfunc", "tests.journeys.commands"),
    *("mlflow.store.tracking.sqlalchemy_store", "ray.dashboard.optional_deps", "pytest"),
):
    importlib.import_module(name)
gc.freeze()
gc.enable()
