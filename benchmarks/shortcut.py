"""Whether removing a concept undoes a planted shortcut.

The shortcut is what a watermark would be: one concept's direction, added to the embeddings of
some classes' training images. On validation it is on random images of any class instead.
"""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ccr_ray
from benchmarks.real_data import SETS, clip_folder
from ccr_ray.data.concepts import read_concepts

MARK = "flag"
STRENGTH = 0.25  # of the unit embedding
MARKED_SHARE = 0.2


def main() -> None:
    print("# A planted shortcut")
    folder = clip_folder()
    concepts = read_concepts(folder / "concepts.npz")
    assert concepts.vectors is not None
    mark = concepts.vectors[concepts.names.index(MARK)] - concepts.vectors.mean(axis=0)
    clean = dict(np.load(folder / SETS["Caltech101"]))
    marked_classes = np.arange(len(clean["classes"]) * MARKED_SHARE)
    anywhere = np.random.default_rng(0).random(len(clean["val_y"])) < MARKED_SHARE
    planted: dict[str, Any] = clean | {
        "train_x": plant(clean["train_x"], np.isin(clean["train_y"], marked_classes), mark),
        "val_x": plant(clean["val_x"], anywhere, mark),
    }
    with tempfile.TemporaryDirectory() as scratch:
        data, phrases = Path(scratch, "data.npz"), folder / "concepts.npz"
        np.savez(data, **planted)
        reference = ccr_ray.train(
            folder / SETS["Caltech101"], out=Path(scratch, "clean"), concepts=phrases
        )
        fooled = ccr_ray.train(data, out=Path(scratch, "fooled"), concepts=phrases)
        print("| Model | Validation accuracy |\n|---|---|")
        print(f"| No shortcut anywhere | {reference.val.accuracy:.1%} |")
        print(f"| Trained with the shortcut | {fooled.val.accuracy:.1%} |")
        # What a person who reads the explanations would see: these fire on the marked images.
        model = ccr_ray.load_model(fooled.model)
        firing = (model.codes(planted["val_x"]) != 0).numpy()
        excess = firing[anywhere].mean(axis=0) - firing[~anywhere].mean(axis=0)
        suspects = [model.concepts[i] for i in np.flatnonzero(excess > 0.05)]
        for names in ([MARK], suspects):
            out = Path(scratch, "edited")
            edited = ccr_ray.edit(fooled.model, data=data, out=out, remove=names, overwrite=True)
            print(f"| After removing {', '.join(names)} | {edited.after.accuracy:.1%} |")


def plant(
    x: NDArray[np.float16], where: NDArray[np.bool_], mark: NDArray[np.float32]
) -> NDArray[np.float32]:
    unit = x / np.linalg.norm(x.astype(np.float32), axis=1, keepdims=True)
    return np.array(unit + STRENGTH * where[:, None] * mark / np.linalg.norm(mark), np.float32)


if __name__ == "__main__":
    main()
