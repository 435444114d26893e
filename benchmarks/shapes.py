"""Made-up embeddings at the shapes of real benchmarks, for measuring time and memory only."""

from __future__ import annotations

import platform
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import normalize

from ccr_ray.core.concepts import Concepts
from ccr_ray.core.problem import Rows
from ccr_ray.method.tensors import chunks


class Shape(NamedTuple):
    dim: int
    concepts: int
    classes: int


PLACES365 = Shape(512, 2207, 365)
IMAGENET = Shape(512, 4523, 1000)


def made_up(shape: Shape, images: int) -> tuple[Rows, tuple[str, ...], Concepts]:
    """Overlapping classes in a narrow cone, as CLIP's are, and concepts that lean towards them."""
    generator = torch.Generator().manual_seed(0)

    def directions(count: int) -> torch.Tensor:
        return normalize(torch.randn(count, shape.dim, generator=generator))

    common, centres = directions(1), directions(shape.classes)
    y = torch.arange(images) % shape.classes
    x = torch.empty(images, shape.dim, dtype=torch.float16)
    for part in chunks(images, 8192):
        x[part] = normalize(common + 0.3 * centres[y[part]] + directions(len(y[part])))
    leaning = centres[torch.arange(shape.concepts) % shape.classes]
    texts = normalize(1.5 * directions(1) + 0.4 * common + 0.4 * leaning + directions(len(leaning)))
    return (
        Rows(x.numpy(), y.numpy(), np.arange(images)),
        tuple(f"class {c}" for c in range(shape.classes)),
        Concepts(tuple(f"concept {i}" for i in range(shape.concepts)), texts.numpy()),
    )


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return (
        f"{model[1] if model else platform.processor()}, {torch.get_num_threads()} threads, "
        f"{torch.backends.cpu.get_cpu_capability()}{gpu}, PyTorch {torch.__version__}"
    )
