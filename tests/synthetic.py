"""A small, seeded problem shaped like CLIP's: clustered images and concepts in a narrow cone."""

import numpy as np
import torch

from ccr_ray.core.concepts import Concepts
from ccr_ray.core.problem import Rows
from ccr_ray.method.training_set import TrainingSet


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def arrays(*, classes=5, concepts=40, dim=24, sizes=(200, 100, 100), noise=0.9, seed=0):
    """The contents of a ready-embeddings file, and of a ready-concepts file."""
    rng = np.random.default_rng(seed)
    common, centres = 1.5 * rng.normal(size=dim), rng.normal(size=(classes, dim))
    images = {"classes": np.array([f"class {c}" for c in range(classes)])}
    for split, size in zip(("train", "val", "test"), sizes, strict=False):
        y = np.arange(size) % classes
        x = unit(common + centres[y] + noise * rng.normal(size=(size, dim)))
        images |= {f"{split}_x": x.astype(np.float16), f"{split}_y": y}
    texts = common + centres[np.arange(concepts) % classes] + rng.normal(size=(concepts, dim))
    names = np.array([f"concept {i}" for i in range(concepts)])
    return images, {"embeddings": unit(texts).astype(np.float32), "names": names}


def write(folder, **shape):
    """The paths of DATA and of the concepts."""
    images, concepts = arrays(**shape)
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "data.npz", **images)
    np.savez(folder / "concepts.npz", **concepts)
    return folder / "data.npz", folder / "concepts.npz"


def task(device="cpu", **shape):
    """A training set, its concepts and its validation rows."""
    images, concepts = arrays(**shape)
    train, val = (
        Rows(images[f"{s}_x"], images[f"{s}_y"], np.arange(len(images[f"{s}_y"])))
        for s in ("train", "val")
    )
    data = TrainingSet(train, tuple(images["classes"].tolist()), device=device)
    return data, Concepts(tuple(concepts["names"].tolist()), concepts["embeddings"]), val


def plain_scores(count, cut=0.0):
    """The fields of a `Model` that leave its scores as they are."""
    zeros = torch.zeros(count)
    return {"offsets": zeros, "contrasts": zeros, "cuts": zeros + cut, "widths": zeros + 1}
