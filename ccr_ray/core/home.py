"""The folder for ccr-ray's caches and local MLflow runs."""

from __future__ import annotations

import os
from pathlib import Path

import platformdirs


def ccr_home() -> Path:
    """`CCR_HOME`, or the user's data directory. It may not exist yet."""
    chosen = os.environ.get("CCR_HOME") or platformdirs.user_data_dir("ccr-ray")
    return Path(chosen).expanduser().absolute()
