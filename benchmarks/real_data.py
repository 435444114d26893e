"""The real embeddings and images that results are measured on. They are not in the project."""

from __future__ import annotations

import os
from pathlib import Path

SETS = {"SUN397": "sun397.npz", "Caltech101": "caltech101.npz", "Flowers": "oxford_flowers.npz"}


def data_folder() -> Path:
    """Without the data there is nothing to measure, and `make bench` goes on to the next."""
    folder = Path(os.environ.get("CCR_TEST_DATA", "")).absolute()
    if not (folder / "clip-b32").is_dir():
        print("Not measured: set CCR_TEST_DATA to the folder of real test data.")
        raise SystemExit(0)
    return folder


def clip_folder() -> Path:
    return data_folder() / "clip-b32"
