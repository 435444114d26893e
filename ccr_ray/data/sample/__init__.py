"""The demo's sample of Fashion-MNIST, with a model-written concept list."""

from __future__ import annotations

import io
from pathlib import Path

import numpy as np
from PIL import Image

from ccr_ray.io.storage import Location

FOLDER = Path(__file__).parent


def unpack_sample(folder: Location) -> None:
    """Write `images/` as class folders, and `concepts.txt`. No file is overwritten."""
    with np.load(FOLDER / "fashion-mnist.npz") as sample:
        for split in ("train", "test"):
            for name, images in zip(sample["classes"], sample[split], strict=True):
                for number, pixels in enumerate(images):
                    if not (file := folder / f"images/{split}/{name}/{number:03}.png").exists():
                        content = io.BytesIO()
                        Image.fromarray(pixels).save(content, "PNG")
                        file.write_bytes(content.getvalue())
    for name in ("concepts.txt", "CREDITS.md"):
        if not (folder / name).exists():
            (folder / name).write_bytes((FOLDER / name).read_bytes())
