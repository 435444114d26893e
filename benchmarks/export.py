"""The ONNX file beside the PyTorch path: first answer, latency, throughput and agreement.

Run as `python -m benchmarks.export MODEL FOLDER`, where FOLDER has one folder of images a class.
Times are the processor's, on one thread, and the contenders take turns.
"""

from __future__ import annotations

import functools
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import onnx
import onnxruntime
import torch
import typer
from numpy.typing import NDArray
from onnxruntime.quantization import quantize_dynamic
from PIL.Image import Image

import ccr_ray
from benchmarks.precision import read_images
from ccr_ray.cli.output import table
from ccr_ray.embedding.encoders.encoder import Encoder
from ccr_ray.inputs.pairing import encoder_for

Classify = Callable[[list[Image]], NDArray[np.float32]]  # to probabilities

_BATCH = 8
_DOCS = Path(__file__).parents[1] / "docs" / "deploy.md"


def in_pytorch(model: ccr_ray.Model, encoder: Encoder, images: list[Image]) -> NDArray[np.float32]:
    regions = model.takes_regions
    x = encoder.encode_regions(images)[1] if regions else encoder.encode_images(images)
    return model.probabilities(model.logits(x)).numpy()


def in_onnx(file: Path, encoder: Encoder) -> Classify:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    return lambda images: session.run(
        None, {"pixels": np.stack([encoder.preprocessing.pixels(p) for p in images])}
    )[0]


def quantized_by_runtime(file: Path) -> Path:
    """What would replace our int8: ONNX Runtime's usual quantization of the tower."""
    graph, out = onnx.load(file), file.with_name("quantized.onnx")
    graph.graph.ClearField("value_info")  # The quantizer infers shapes afresh.
    tower = [node.name for node in graph.graph.node if node.name.startswith("tower/")]
    quantize_dynamic(graph, out, ["MatMul"], per_channel=True, nodes_to_quantize=tower)
    return out


def first_answers(model: Path, folders: dict[str, Path], image: Path, rounds: int) -> None:
    """Whole processes: `ccr explain`, and the program in the docs."""
    blocks = re.findall(r"```python\n(.*?)```", _DOCS.read_text(), re.DOTALL)
    (program,) = (block for block in blocks if "onnxruntime" in block)
    commands = {"ccr explain": (["-m", "ccr_ray", "explain", str(model)], Path.cwd())}
    commands |= {f"ONNX {name}": (["-c", program], folder) for name, folder in folders.items()}
    seconds: dict[str, list[NDArray[np.float64]]] = {name: [] for name in commands}
    for _ in range(rounds + 1):  # The first fills the caches.
        for name, (arguments, folder) in commands.items():
            began, command = os.times(), [sys.executable, *arguments, str(image.absolute())]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
            _, _, user, system, elapsed = np.subtract(os.times(), began)
            seconds[name].append(np.array([user + system, elapsed]))
    taken = {name: np.median(values[1:], axis=0) for name, values in seconds.items()}
    rows = [
        [name, *(f"{value:.2f}" for value in (*both, *(both / taken["ccr explain"])))]
        for name, both in taken.items()
    ]
    print(table(["first answer", "CPU s", "wall s", "CPU share", "wall share"], rows), flush=True)


def running(contenders: dict[str, Classify], images: list[Image], own: str) -> None:
    alone: dict[str, list[float]] = {name: [] for name in contenders}
    together: dict[str, list[float]] = {name: [] for name in contenders}
    found: dict[str, list[NDArray[np.float32]]] = {name: [] for name in contenders}
    for at in range(0, len(images), _BATCH + 1):
        for name, classify in contenders.items():
            first, *rest = images[at : at + _BATCH + 1]
            for seconds, batch in ((alone, [first]), (together, rest)):
                if batch:
                    began = time.process_time()
                    found[name].append(classify(batch))
                    seconds[name].append((time.process_time() - began) / len(batch))
    expected, rows = np.concatenate(found[own]), []
    for name in contenders:
        probabilities = np.concatenate(found[name])
        gaps = np.abs(probabilities - expected).max(axis=1)
        changed = (probabilities.argmax(1) != expected.argmax(1)).sum()
        speeds = f"{1000 * median(alone[name]):.0f}", f"{1 / median(together[name]):.1f}"
        rows.append([name, *speeds, changed, f"{np.median(gaps):.4f}", f"{gaps.max():.4f}"])
    print(f"{len(images)} images. Labels and probabilities are set against {own}.")
    columns = ["one image, ms", "images/s", "labels changed", "median gap", "largest gap"]
    print(table(["", *columns], rows))


def main(model: Path, folder: Path, images: int = 90, rounds: int = 3) -> None:
    torch.set_num_threads(1)
    loaded = ccr_ray.load_model(model)
    encoder, contenders = encoder_for(loaded.encoder), {}
    with tempfile.TemporaryDirectory() as scratch:
        folders = {name: Path(scratch, name) for name in ("float32", "int8")}
        for name, place in folders.items():
            result = ccr_ray.export(model, out=place / "model.onnx", precision=name)
            print(f"The {name} file has {result.bytes / 1e6:.0f} MB.", flush=True)
            own: Classify = functools.partial(in_pytorch, loaded, encoder.in_precision(name))
            contenders[f"PyTorch {name}"] = own
            contenders[f"ONNX {name}"] = in_onnx(place / "model.onnx", encoder)
        theirs = quantized_by_runtime(folders["float32"] / "model.onnx")
        contenders["ONNX, the runtime's int8"] = in_onnx(theirs, encoder)
        first_answers(model, folders, next(folder.glob("*/*")), rounds)
    trained = "int8" if encoder.id.precision == "int8" else "float32"
    running(contenders, read_images(folder, images)[0], f"PyTorch {trained}")


if __name__ == "__main__":
    typer.run(main)
