"""Embedding beside a bare forward pass, and each recipe's trainer beside scoring alone.

It needs no download: the ViT-B/16 has random weights, and the images and embeddings are made up.
Without a GPU it times the CPU, on fewer of them.
"""

from __future__ import annotations

import json
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import open_clip
import torch
from safetensors.torch import save_file

from benchmarks.embedding import write_jpegs
from benchmarks.shapes import PLACES365, Shape, hardware, made_up
from ccr_ray import DataOptions, embed
from ccr_ray.cli.output import table
from ccr_ray.core.regions import Grid, RegionsInMemory
from ccr_ray.embedding.encoders.load import load_encoder
from ccr_ray.method.config import recipe
from ccr_ray.method.devices import best_device
from ccr_ray.method.training import start_training
from ccr_ray.method.training_set import TrainingSet

DEVICE = best_device()
ON_GPU = DEVICE.type == "cuda"
SHAPE = PLACES365 if ON_GPU else Shape(512, 824, 100)
JPEGS, ROWS, ROWS_WITH_REGIONS = (20_000, 200_000, 12_000) if ON_GPU else (32, 10_000, 1_000)
GRID = Grid(7, 7)


def rate(step: Callable[[], torch.Tensor], images: int) -> float:
    """Images a second of `step`, after one call that warms up."""
    rates, repeats = [], 10 if ON_GPU else 1
    for _ in range(4):
        began = time.perf_counter()
        for _ in range(repeats):
            result = step()
        result.flatten()[0].item()  # It waits for the GPU.
        rates.append(repeats * images / (time.perf_counter() - began))
    return statistics.median(rates[1:])


def embedding(scratch: Path) -> tuple[float, float]:
    config = open_clip.get_model_config("ViT-B-16")
    config["text_cfg"] = {"width": 16, "heads": 1, "layers": 1}
    (scratch / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    save_file(open_clip.CLIP(**config).state_dict(), scratch / "open_clip_model.safetensors")
    spec, photos = f"local-dir:{scratch}", write_jpegs(scratch / "photos", JPEGS, 256)
    options = DataOptions(encoder=spec, precision="auto" if ON_GPU else "float32")
    whole = embed(photos, out=scratch / "store", options=options).images_per_second

    network = load_encoder(spec).image_tower.network
    x = torch.randn(256 if ON_GPU else 4, 3, 224, 224, device=DEVICE)
    with torch.inference_mode(), torch.autocast(DEVICE.type, torch.float16, enabled=ON_GPU):
        return whole or 0.0, rate(lambda: network(x), len(x))


def training(name: str) -> tuple[float, float]:
    """Scoring alone is one product of the images, or their regions, with every concept."""
    config = recipe(name, epochs=2)
    rows, classes, concepts = made_up(SHAPE, ROWS_WITH_REGIONS if config.regions else ROWS)
    x = rows.x[:, None]
    if config.regions:  # Other images stand in for an image's regions, all but the first.
        others = np.random.default_rng(0).integers(len(rows), size=(len(rows), len(GRID) - 1))
        x = np.concatenate([x, rows.x[others]], axis=1)
        rows = replace(rows, regions=RegionsInMemory(GRID, rows.positions, x))
    run = start_training(TrainingSet(rows, classes, device=DEVICE), concepts, config)
    while not run.finished:
        run.run_epoch()

    dtype = torch.bfloat16 if run.config.precision == "bfloat16" else torch.float32
    batch = torch.tensor(x[: 8192 // x.shape[1]], device=DEVICE, dtype=dtype)
    directions = torch.tensor(concepts.vectors, device=DEVICE, dtype=dtype)
    return run.images_per_second, rate(lambda: batch @ directions.T, len(batch))


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="ccr-bench-") as scratch:
        found = {("ccr embed", "a bare forward pass"): embedding(Path(scratch))}
    for name in ("paper", "default", "rules", "grounded"):
        found[f"trainer of {name}", "scoring alone"] = training(name)
    print(hardware())
    if not ON_GPU:
        print("PyTorch finds no usable GPU here. These figures are the CPU's.")
    print(f"{JPEGS:,} JPEGs. {SHAPE.concepts:,} concepts and {SHAPE.classes} classes.\n")
    rows = [
        [step, f"{ours:,.1f}", reference, f"{bare:,.1f}", f"{ours / bare:.0%}"]
        for (step, reference), (ours, bare) in found.items()
    ]
    print(table(["step", "images/s", "beside", "images/s", "ratio"], rows))


if __name__ == "__main__":
    main()
