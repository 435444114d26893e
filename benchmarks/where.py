"""Whether score maps point at the right region, and what they cost.

Run as `python -m benchmarks.where FOLDER`, where FOLDER has one folder of pictures a class. A
class's concept is "a photo of a CLASS", or the phrase that `--phrase CLASS=TEXT` gives it.
"""

from __future__ import annotations

import time
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from numpy.typing import NDArray
from PIL import Image

from ccr_ray.embedding.encoders.encoder import Encoder
from ccr_ray.embedding.encoders.load import load_encoder

_SIDE = 224
_SQUARES = 14  # along a side, that a picture is cut into for blanking


def read(files: list[Path], rng: np.random.Generator, side: int) -> Image.Image:
    image = Image.open(files[rng.integers(len(files))]).convert("RGB")
    return image.resize((side, side), Image.Resampling.BICUBIC)


def tiled(tiles: list[Image.Image]) -> Image.Image:
    whole, half = Image.new("RGB", (_SIDE, _SIDE)), _SIDE // 2
    for at, tile in enumerate(tiles):
        whole.paste(tile, (half * (at % 2), half * (at // 2)))
    return whole


def peaks_in_their_tiles(
    encoder: Encoder, whole: Image.Image, directions: torch.Tensor
) -> list[bool]:
    maps = encoder.score_maps(whole, directions)
    rows, columns = np.divmod(maps.reshape(4, -1).argmax(1), maps.shape[2])
    found = 2 * (2 * rows // maps.shape[1]) + 2 * columns // maps.shape[2]
    return list((found == np.arange(4)) & maps.any((1, 2)))


def blanked(image: Image.Image, heat: NDArray[np.floating]) -> Image.Image:
    """With the hottest fifth of its squares in the picture's mean colour."""
    hot = heat.ravel().argsort().argsort().reshape(heat.shape) >= round(0.8 * heat.size)
    pixels = np.array(image)
    pixels[np.asarray(Image.fromarray(hot).resize(image.size))] = pixels.mean((0, 1))
    return Image.fromarray(pixels)


def falls(
    encoder: Encoder, image: Image.Image, direction: torch.Tensor, rng: np.random.Generator
) -> NDArray[np.float32]:
    """How far the score falls without the hottest fifth, a scattered fifth, and a moved one.

    The last has the shape of the first, since scattered squares leave more to go on.
    """
    (found,) = encoder.score_maps(image, direction[None])
    heat = np.asarray(Image.fromarray(found).resize((_SQUARES,) * 2, Image.Resampling.BOX))
    moved = np.roll(heat, rng.integers(_SQUARES, size=2), (0, 1))
    variants = [blanked(image, one) for one in (heat, rng.random(heat.shape), moved)]
    scores = encoder.encode_images([image, *variants]) @ direction.numpy()
    return np.asarray(scores[0] - scores[1:])


def cost(encoder: Encoder, image: Image.Image, count: int) -> float:
    """The time of `count` maps over that of one embedding, the best of three each."""
    directions = torch.randn(count, encoder.dim)
    seconds = np.zeros((3, 3))
    for times in seconds:
        times[0] = time.process_time()
        encoder.encode_images([image])
        times[1] = time.process_time()
        encoder.score_maps(image, directions)
        times[2] = time.process_time()
    plain, maps = np.diff(seconds).min(0)
    return float(maps / plain)


def main(
    folder: Path,
    encoder: str = "siglip",
    tilings: Annotated[int, typer.Option(min=2, help="Pictures made of four.")] = 25,
    pictures: Annotated[int, typer.Option(min=2, help="Pictures to blank.")] = 30,
    phrase: Annotated[list[str] | None, typer.Option(metavar="CLASS=TEXT")] = None,
    seed: int = 0,
) -> None:
    loaded, rng = load_encoder(encoder, "cpu"), np.random.default_rng(seed)
    classes = sorted(child for child in folder.iterdir() if child.is_dir())
    files = [sorted(child.iterdir()) for child in classes]
    given = dict(pair.split("=", 1) for pair in phrase or [])
    phrases = [given.get(child.name, f"a photo of a {child.name}") for child in classes]
    directions = torch.tensor(loaded.encode_texts(phrases))

    hits, of_four = [], []
    for at in range(tilings):
        labels = rng.choice(len(classes), 4, replace=False)
        whole = tiled([read(files[label], rng, _SIDE // 2) for label in labels])
        hits += peaks_in_their_tiles(loaded, whole, directions[labels])
        of_four.append(falls(loaded, whole, directions[labels[at % 4]], rng))
    print(f"The peak is in the right tile for {np.mean(hits):.0%} of {len(hits)} maps.", flush=True)

    labels = np.arange(pictures) % len(classes)
    single = [falls(loaded, read(files[y], rng, _SIDE), directions[y], rng) for y in labels]
    for kind, fell in (("tiled", np.array(of_four)), ("single", np.array(single))):
        errors = fell.std(0, ddof=1) / np.sqrt(len(fell))
        print(f"Mean fall of the score over {len(fell)} {kind} pictures, and its standard error:")
        for name, mean, error in zip(
            ("hottest", "scattered", "moved"), fell.mean(0), errors, strict=True
        ):
            print(f"  {name:10}{mean:.4f} ± {error:.4f}")
    for count in 10, 100:
        print(
            f"{count} maps cost {cost(loaded, read(files[0], rng, _SIDE), count):.1f} embeddings."
        )


if __name__ == "__main__":
    typer.run(main)
