"""A small `grounded` model of real images, with names that a careless page or shell would run."""

import functools

import numpy as np
from PIL import Image

import ccr_ray
from ccr_ray.data.sample import FOLDER

HOSTILE_CLASS = "<img src=x onerror=window.attacked=1>"
HOSTILE_PHRASE = "a handle </script><script>window.attacked=1</script> '$(touch attacked)'"
CLASSES = {"bag": HOSTILE_CLASS, "sneaker": "sneaker", "trouser": "trouser"}
PHRASES = [
    *("shoelaces", "a flat rubber sole", "a sports shoe", "two long legs", "a waistband"),
    *("a rectangular pouch", "a flap, with a clasp", "a sneaker", HOSTILE_PHRASE),
]
QUICK = {"epochs": 2, "min_batches": 6}


@functools.cache
def wardrobe(base):
    """A folder with `images`, their `store` and a `model`. It is made once, so change none."""
    folder = base / "wardrobe"
    with np.load(FOLDER / "fashion-mnist.npz") as sample:
        for split, count in (("train", 24), ("test", 3)):
            for name, images in zip(sample["classes"], sample[split], strict=True):
                for number, pixels in enumerate(images[: count * (name in CLASSES)]):
                    file = folder / "images" / split / CLASSES[name] / f"{number:02}.png"
                    file.parent.mkdir(parents=True, exist_ok=True)
                    Image.fromarray(pixels).resize((112, 112)).save(file)
    (folder / "concepts.txt").write_text("\n".join(PHRASES))
    ccr_ray.embed(
        folder / "images",
        out=folder / "store",
        options=ccr_ray.DataOptions(encoder="lite"),
        regions=True,
    )
    ccr_ray.train(
        folder / "store",
        concepts=folder / "concepts.txt",
        out=folder / "model",
        recipe="grounded",
        settings=QUICK,
        options=ccr_ray.DataOptions(val_fraction=0.3, regions=True),
    )
    return folder
