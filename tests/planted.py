"""Embeddings in which it is known what each image shows: every part adds its own direction."""

import numpy as np

from tests.synthetic import unit

PARTS = ["whiskers", "a mane", "a beak", "wings", "fins", "scales, shiny", "a watermark"]
NEVER_SHOWN = ["a wheel", "a sail", "a roof"]
CLASSES = {"cat": [0, 1], "bird": [2, 3], "fish": [4, 5]}
MARK, DIM = 6, 48
_AXES = np.eye(DIM)


def images(count, seed, *, noise=0.08, marked=(0, 0, 0), mark=1.0):
    """Embeddings, labels and what each shows. A class's second part is in most of its images."""
    rng, y = np.random.default_rng(seed), np.arange(count) % len(CLASSES)
    shown = np.zeros((count, len(PARTS) + len(NEVER_SHOWN)), bool)
    first, second = np.array(list(CLASSES.values()))[y].T
    shown[np.arange(count), first] = True
    shown[np.arange(count), second] = rng.random(count) < 0.85
    shown[:, MARK] = rng.random(count) < np.array(marked)[y]
    sizes = np.where(np.arange(shown.shape[1]) == MARK, mark, 1)
    x = 3 * _AXES[-1] + (shown * sizes) @ _AXES[: shown.shape[1]]
    return unit(x + noise * rng.normal(size=x.shape)).astype(np.float16), y, shown


def write(folder, *, sizes=(150, 120, 120), marked=((0, 0, 0),) * 3, **look):
    """The paths of DATA and of the concepts. `marked` gives each split's share for each class."""
    arrays = {"classes": np.array(list(CLASSES))}
    for seed, (split, size) in enumerate(zip(("train", "val", "test"), sizes, strict=True)):
        x, y, _ = images(size, seed, marked=marked[seed], **look)
        arrays |= {f"{split}_x": x, f"{split}_y": y}
    names = PARTS + NEVER_SHOWN
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "data.npz", **arrays)
    np.savez(folder / "concepts.npz", names=names, embeddings=_AXES[: len(names)])
    return folder / "data.npz", folder / "concepts.npz"
