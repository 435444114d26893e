"""Each precision's speed against a plain float32 open_clip loop, and what it costs in accuracy.

Run as `python -m benchmarks.precision FOLDER`, where FOLDER has one folder of images a class.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
import open_clip
import torch
import typer
from numpy.typing import NDArray
from PIL import Image

from ccr_ray import load_model
from ccr_ray.cli.output import table
from ccr_ray.embedding.encoders.encoder import Encoder
from ccr_ray.embedding.encoders.image_tower import ImageTower
from ccr_ray.embedding.encoders.load import load_encoder
from ccr_ray.method.devices import has_bfloat16

_BATCH = 16


def read_images(folder: Path, count: int) -> tuple[list[Image.Image], NDArray[np.int64], list[str]]:
    """The first few of each class, their labels, and the classes."""
    classes = sorted(child.name for child in folder.iterdir() if child.is_dir())
    each = -(-count // len(classes))
    files = [file for name in classes for file in sorted((folder / name).iterdir())[:each]]
    labels = np.array([classes.index(file.parent.name) for file in files])
    return [Image.open(file).convert("RGB") for file in files], labels, classes


def embed(encoder: Encoder, tower: ImageTower, images: list[Image.Image]) -> NDArray[np.float32]:
    return tower.encode(np.stack([encoder.preprocessing.pixels(image) for image in images]))


@torch.inference_mode()
def speed(
    encoder: Encoder,
    towers: dict[str, ImageTower],
    architecture: str,
    images: list[Image.Image],
    rounds: int,
) -> None:
    """The contenders take turns, so that a change in the machine's load falls on all of them."""
    model, _, transform = open_clip.create_model_and_transforms(architecture)  # Random weights.
    model.eval()
    loops: dict[str, Callable[[], object]] = {
        "plain open_clip": lambda: model.encode_image(torch.stack([transform(i) for i in images]))
    }
    for name, tower in towers.items():
        loops[name] = lambda tower=tower: embed(encoder, tower, images)  # type: ignore[misc]
    seconds: dict[str, list[float]] = {name: [] for name in loops}
    for _ in range(rounds + 1):  # The first warms up.
        for name, loop in loops.items():
            began = time.process_time()
            loop()
            seconds[name].append(time.process_time() - began)
    rows = []
    for name, (_, *taken) in seconds.items():
        ratios = np.divide(seconds["plain open_clip"][1:], taken)
        each = statistics.median(taken) / len(images)
        spread = f"{ratios.min():.2f} to {ratios.max():.2f}"
        rows.append([name, f"{each:.3f}", f"{np.median(ratios):.2f}", spread])
    print(f"{torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads.")
    print(table(["loop", "CPU s an image", "speed-up", "range"], rows), flush=True)


def accuracy(encoder: Encoder, towers: dict[str, ImageTower], folder: Path, count: int) -> None:
    """Zero-shot, and by the nearest mean of the other images of each class."""
    images, labels, classes = read_images(folder, count)
    prompts = encoder.encode_texts([f"a photo of a {name}" for name in classes])
    own = np.eye(len(classes))[labels]

    def predictions(x: NDArray[np.float32]) -> NDArray[np.int64]:
        means = (own.T @ x - own[:, :, None] * x[:, None]) / (own.sum(0) - own)[:, :, None]
        nearest = np.linalg.norm(means - x[:, None], axis=2).argmin(1)
        return np.stack([(x @ prompts.T).argmax(1), nearest])

    vectors = {name: embed(encoder, tower, images) for name, tower in towers.items()}
    rows = []
    for name, x in vectors.items():
        cosines, found = (x * vectors["float32"]).sum(1), predictions(x)
        changed = (found != predictions(vectors["float32"])).sum(1)
        scores = [f"{(p == labels).mean():.1%} ({n})" for p, n in zip(found, changed, strict=True)]
        rows.append([name, f"{np.median(cosines):.4f}", f"{cosines.min():.4f}", *scores])
    print(f"{len(images)} images. In brackets, the predictions that differ from float32's.")
    print(table(["precision", "median cosine", "least", "zero-shot", "nearest mean"], rows))


def agreement(
    encoder: Encoder, names: list[str], images: list[Image.Image], saved: list[Path]
) -> None:
    """How far each saved model's answers move when its images come in another precision."""
    embedded = {name: encoder.in_precision(name).encode_regions(images) for name in names}
    rows = []
    for folder in saved:
        model = load_model(folder)
        answers = {
            name: model.probabilities(model.logits(regions if model.takes_regions else pooled))
            for name, (pooled, regions) in embedded.items()
        }
        exact = answers.pop("float32")
        for name, found in answers.items():
            same = (found.argmax(1) == exact.argmax(1)).float().mean()
            moved = (found - exact).abs().amax(1)
            rows.append(
                [folder, name, f"{same:.1%}", f"{moved.median():.3f}", f"{moved.max():.3f}"]
            )
    print(f"{len(images)} images, against float32.")
    print(table(["model", "precision", "same label", "median change", "largest change"], rows))


def main(
    folder: Path,
    encoder: str = "siglip",
    architecture: Annotated[str, typer.Option(help="The same in open_clip.")] = "ViT-B-16-SigLIP",
    rounds: Annotated[int, typer.Option(min=0, help="Timed batches; 0 skips them.")] = 5,
    images: Annotated[int, typer.Option(min=0, help="For the accuracy; 0 skips it.")] = 200,
    model: Annotated[
        list[Path] | None, typer.Option(help="Compare this model's answers, not the accuracy.")
    ] = None,
) -> None:
    loaded, cpu = load_encoder(encoder, "cpu"), torch.device("cpu")
    offered = {"float32": True, "bfloat16": has_bfloat16(cpu), "int8": loaded.image_tower.has_int8}
    towers = {name: loaded.image_tower.converted(name, cpu) for name in offered if offered[name]}
    if rounds:
        speed(loaded, towers, architecture, read_images(folder, _BATCH)[0][:_BATCH], rounds)
    if model:
        agreement(loaded, list(towers), read_images(folder, images)[0], model)
    elif images:
        accuracy(loaded, towers, folder, images)


if __name__ == "__main__":
    typer.run(main)
