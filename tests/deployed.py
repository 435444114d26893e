"""The environments of `make setup-slow` that stand for a user's server. None has ccr-ray."""

import os
import sys
from pathlib import Path

import pytest

# Neither the clone nor a virtual environment may be in reach.
APART = {"PYTHONPATH": "", "MLFLOW_DISABLE_TELEMETRY": "true", "HF_HUB_OFFLINE": "1"}


def environment(name):
    """Its folder. Beside it, NAME.txt holds the requirements that it was built from."""
    folder = Path(sys.prefix, name)
    if not (folder / ".ready").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("run `make setup-slow` first")
    return folder
