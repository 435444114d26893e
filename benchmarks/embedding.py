"""Embedding throughput against a plain DataLoader loop, what regions cost, and memory.

Run as `python -m benchmarks.embedding`. Ratios are within one run, on JPEGs that it makes.
"""

from __future__ import annotations

import json
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from PIL import Image
from safetensors.torch import save_file
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from benchmarks.footprint import peak_bytes
from ccr_ray.cli.output import table
from ccr_ray.core.options import REGIONS_ENCODER, DataOptions
from ccr_ray.data.detect import read_manifest
from ccr_ray.data.images import ImageReader
from ccr_ray.embedding import steps
from ccr_ray.embedding.encoders.encoder import Encoder
from ccr_ray.embedding.encoders.load import load_encoder
from ccr_ray.embedding.store import keys_of, open_store
from ccr_ray.embedding.stored_regions import regions_of
from ccr_ray.io.storage import Location
from ccr_ray.method.devices import best_device
from ccr_ray.workflows.embed import embed

_BATCH = 16
_DISTINCT = 200
_MEGABYTE = 2**20


def write_jpegs(folder: Path, count: int, side: int) -> Path:
    """Class folders of textured images. Past the first few, each is a link to one of those."""
    rng = np.random.default_rng(0)
    files = [folder / f"class{n % 100}" / f"{n:06}.jpg" for n in range(count)]
    for n, file in enumerate(files):
        file.parent.mkdir(parents=True, exist_ok=True)
        if n < _DISTINCT:
            texture = Image.fromarray(rng.integers(0, 256, (side // 8, side // 8, 3), np.uint8))
            texture.resize((side, side), Image.Resampling.BICUBIC).save(file, quality=85)
        else:
            os.link(files[n % _DISTINCT], file)
    return folder


@torch.inference_mode()
def plain_loop(folder: Path, encoder: Encoder, *, workers: int, batch: int) -> float:
    """Images a second after the first batch, with the very network that the pipeline runs."""
    sizes, device = encoder.preprocessing, best_device()
    transform = transforms.Compose(
        [
            transforms.Resize(sizes.height, transforms.InterpolationMode(sizes.interpolation)),
            transforms.CenterCrop(sizes.height),
            transforms.ToTensor(),
            transforms.Normalize(sizes.mean, sizes.std),
        ]
    )
    network = encoder.image_tower.converted("float32", device).network
    loader = DataLoader(datasets.ImageFolder(folder, transform), batch, num_workers=workers)
    vectors, times = [], []
    for images, _ in loader:
        with torch.autocast(device.type, torch.float16, enabled=device.type == "cuda"):
            vectors.append(network(images.to(device)).cpu())
        times.append(time.perf_counter())
    return sum(map(len, vectors[1:])) / (times[-1] - times[0])


def throughput(scratch: Path, spec: str, images: int, rounds: int) -> None:
    folder, encoder = write_jpegs(scratch / "photos", images, 256), load_encoder(spec, "cpu")
    trial = write_jpegs(scratch / "trial", min(images, 512), 256)
    cores = min(os.cpu_count() or 1, 8)
    # The baseline gets its best settings, found on a part of the images.
    workers, batch = max(
        ((workers, batch) for workers in (0, cores) for batch in (16, 64)),
        key=lambda pair: plain_loop(trial, encoder, workers=pair[0], batch=pair[1]),
    )
    rows, ratios = [], []
    for number in range(rounds):
        plain = plain_loop(folder, encoder, workers=workers, batch=batch)
        result = embed(
            folder,
            out=scratch / f"store{number}",
            options=DataOptions(encoder=spec, address="local"),
        )
        rate, took = result.images_per_second or 0.0, result.seconds
        ratios.append(rate / plain)
        times = (took.startup, took.decoding, took.encoding, took.writing)
        rows.append([f"{plain:.0f}", f"{rate:.0f}", *(f"{x:.2f}" for x in (ratios[-1], *times))])
    print(f"{images:,} JPEGs of 256 pixels, {spec} on {best_device()}, {os.cpu_count()} cores.")
    print(f"The plain loop: {workers} workers, batches of {batch}.")
    rates = ["plain/s", "pipeline/s", "ratio"]
    print(table([*rates, "start-up s", "decoding s", "encoding s", "writing s"], rows))
    print(f"Median ratio: {statistics.median(ratios):.2f}\n")


def regions(scratch: Path, spec: str, precision: str, images: int) -> None:
    """Each batch is decoded, embedded and written both ways in turn, and timed on the processor."""
    folder, encoder = write_jpegs(scratch / "regions", images, 256), load_encoder(spec, "cpu")
    manifest, tower = read_manifest(folder), encoder.image_tower.converted(precision, best_device())
    reader, keys = ImageReader(manifest.root), keys_of(manifest, "")
    seconds: dict[bool, list[float]] = {False: [], True: []}
    for number, positions in enumerate(np.array_split(np.arange(images), images // _BATCH)):
        for wanted in (False, True) if number % 2 else (True, False):
            began = time.process_time()
            batch = steps.decode(steps.rows_at(manifest, positions), reader, encoder.preprocessing)
            writer = steps.ShardWriter(Location.of(scratch / "timed"), "0" * 32, keys)
            writer.add(steps.encode(batch, tower, wanted))
            writer.flush()
            seconds[wanted].append(time.process_time() - began)
    ratios = np.divide(seconds[True], seconds[False])[1:]  # The first warms up.

    store = scratch / "with-regions"
    embed(folder, out=store, regions=True, options=DataOptions(encoder=spec, precision=precision))
    size = sum(file.stat().st_size for file in store.rglob("*") if file.is_file())
    stored, scattered = (
        regions_of(open_store(store)),
        np.random.default_rng(0).choice(images, 2_000),
    )
    began = time.process_time()
    stored.read(scattered)
    rate = len(scattered) / (time.process_time() - began)
    print(f"{images:,} JPEGs, {spec} in {precision}, {len(stored.grid)} regions an image.")
    spread = f"{ratios.min():.2f} to {ratios.max():.2f}"
    row = [f"{np.median(ratios):.2f}", spread, f"{size / images:,.0f}", f"{rate:,.0f}"]
    print(table(["time over pooled", "range", "bytes an image", "images read/s"], [row]), "\n")


def write_quick_clip(folder: Path) -> str:
    """Vectors as wide as CLIP's from a model so small that 100,000 images take a minute."""
    import open_clip

    config = {
        "embed_dim": 512,
        "vision_cfg": {"image_size": 64, "patch_size": 32, "width": 64, "layers": 1},
        "text_cfg": {"width": 16, "heads": 1, "layers": 1},
    }
    folder.mkdir()
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    return f"local-dir:{folder}"


def memory(scratch: Path, counts: tuple[int, int]) -> None:
    spec, peaks = write_quick_clip(scratch / "clip"), []
    for count in counts:
        folder = write_jpegs(scratch / f"small{count}", count, 64)
        sizes = peak_bytes("embed", folder, "--out", f"{folder}-store", "--encoder", spec)
        peaks.append([size / _MEGABYTE for size in (*sizes, read_manifest(folder).table.nbytes)])
    rows = [[f"{n:,}", *(f"{x:.0f}" for x in peak)] for n, peak in zip(counts, peaks, strict=True)]
    print(table(["images", "driver MB", "all processes MB", "manifest MB"], rows))
    print(f"Peak of all processes, large over small: {peaks[1][1] / peaks[0][1]:.2f}")


def main(
    encoder: Annotated[str, typer.Option(help="The encoder whose throughput is timed.")] = "lite",
    images: Annotated[int, typer.Option(min=256, help="Images in each timed run.")] = 4_000,
    rounds: Annotated[int, typer.Option(min=0, help="Timed runs of each; 0 skips them.")] = 3,
    most: Annotated[
        int, typer.Option(min=0, help="Memory at this many images and a tenth; 0 skips it.")
    ] = 100_000,
    region_images: Annotated[
        int, typer.Option(min=0, help="Images on which regions are timed, from 32; 0 skips it.")
    ] = 128,
    region_encoder: str = REGIONS_ENCODER,
    precision: Annotated[str, typer.Option(help="In which regions are timed.")] = "int8",
) -> None:
    with tempfile.TemporaryDirectory(prefix="ccr-bench-") as scratch:
        if rounds:
            throughput(Path(scratch), encoder, images, rounds)
        if region_images:
            regions(Path(scratch), region_encoder, precision, region_images)
        if most:
            memory(Path(scratch), (most // 10, most))


if __name__ == "__main__":
    typer.run(main)
