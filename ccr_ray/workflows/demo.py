"""The whole flow on the bundled sample of Fashion-MNIST."""

from __future__ import annotations

import dataclasses
import io
import logging
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DEFAULT_ENCODER, DataOptions, SweepOptions
from ccr_ray.embedding.encoders.specs import LITE
from ccr_ray.inputs.pairing import cpu_encoder
from ccr_ray.io.storage import Location, Where
from ccr_ray.sweep.info import HEADER, SweepInfo
from ccr_ray.sweep.summary import TuneResult
from ccr_ray.workflows.tune import tune

log = logging.getLogger(__name__)

_SAMPLE = Path(__file__).parents[1] / "sample"
# Without a GPU, CLIP embeds only a few images a second, so it gets one image in this many.
_SLOW_STRIDE = 5


def demo(
    *,
    out: Where = "ccr-demo",
    trials: int = 16,
    options: DataOptions | None = None,
    sweep: SweepOptions | None = None,
) -> TuneResult:
    """Unpack the sample into `out`, as class folders and a concept list, and sweep there."""
    options, folder = options or DataOptions(), Location.of(out)
    if options.encoder is None:
        resumed = SweepInfo.read(folder).encoder.spec if (folder / HEADER).is_file() else None
        options = dataclasses.replace(options, encoder=resumed or _best_encoder())
    quick = options.encoder == LITE or torch.cuda.is_available()
    _unpack(folder, 1 if quick else _SLOW_STRIDE)
    images, concepts = folder / "images", folder / "concepts.txt"
    return tune(images, concepts=concepts, out=folder, trials=trials, options=options, sweep=sweep)


def _best_encoder() -> str:
    try:
        cpu_encoder(DEFAULT_ENCODER)
    except InputError:
        log.warning(
            "The CLIP weights (%s) cannot be had here, so the demo uses the lite encoder.",
            DEFAULT_ENCODER,
        )
        return LITE
    return DEFAULT_ENCODER


def _unpack(folder: Location, stride: int) -> None:
    """Files that are already there stay as they are."""
    with np.load(_SAMPLE / "fashion-mnist.npz") as sample:
        for split in ("train", "test"):
            for name, pictures in zip(sample["classes"], sample[split], strict=True):
                target = folder / f"images/{split}/{name}"
                present = {file.name for file in target.children()}
                for number, pixels in list(enumerate(pictures))[::stride]:
                    if (file := f"{number:03}.png") not in present:
                        content = io.BytesIO()
                        Image.fromarray(pixels).save(content, "PNG")
                        (target / file).write_bytes(content.getvalue())
    for name in ("concepts.txt", "CREDITS.md"):
        if not (folder / name).exists():
            (folder / name).write_bytes((_SAMPLE / name).read_bytes())
