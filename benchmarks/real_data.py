"""The real CLIP embeddings that accuracy is measured on. They are not part of the project."""

from __future__ import annotations

import os
from pathlib import Path

SETS = {"SUN397": "sun397.npz", "Caltech101": "caltech101.npz", "Flowers": "oxford_flowers.npz"}


def clip_folder() -> Path:
    """Without the data there is nothing to measure, and `make bench` goes on to the next."""
    folder = Path(os.environ.get("CCR_TEST_DATA", "")).absolute() / "clip-b32"
    if not folder.is_dir():
        print("Not measured: set CCR_TEST_DATA to a folder that holds clip-b32/.")
        raise SystemExit(0)
    return folder
