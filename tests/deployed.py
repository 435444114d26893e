"""The environments of `make setup-slow` that stand for a user's server. None has ccr-ray."""

import os
import re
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


def docs_program():
    """The program in the manual that runs an ONNX file."""
    text = (Path(__file__).parents[1] / "docs/deploy.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    (program,) = (block for block in blocks if "onnxruntime" in block)
    return program
