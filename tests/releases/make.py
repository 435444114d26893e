"""Writes what a release leaves behind, for `test_promises.py` to open in every later one.

    python -m tests.releases.make SCRATCH tests/releases/NAME

Run it with that release installed. The files name SCRATCH, so choose a plain one, such as /mnt.
"""

import csv
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import ccr_ray
from ccr_ray.embedding.store import open_store
from ccr_ray.embedding.stored_regions import regions_of
from ccr_ray.io.formats import plain
from tests import layouts, synthetic
from tests.releases.interface import facts, shown_in
from tests.tiny_clip import write_tiny_clip

SPACE = """\
recipe: default
objectives: [balanced_accuracy, ael, text_drift]
choose: {max_concepts: 4, max_drift: 0.2}
fixed: {epochs: 2, min_batches: 4}
search:
  length: {low: 2, high: 6, log: true}
  radius: {low: 0, high: 0.3}
  dispersion_share: {low: 0, high: 0.5}
  lr_head: {low: 3e-3, high: 0.1, log: true}
  dropout: {choices: [0, 0.2]}
"""
# It holds parameters that its recipe does not use.
UNUSED_SPACE = """\
recipe: rules
objectives: [accuracy, ael, text_drift]
fixed: {optimizer: sgd, epochs: 2, min_gain: 0.1}
search:
  rule_size: {low: 2, high: 4}
  softness: {low: 0, high: 0.5}
  dropout: {choices: [0, 0.2]}
"""
COLOURS = {"red": (220, 20, 20), "green": (20, 200, 20), "blue": (20, 20, 220)}
PHRASES = [*(f"a {name} square" for name in COLOURS), "a corner", "gravel", "a white stripe"]


def write_images(folder):
    """The same bytes with the same dates each time, so that a store knows them."""
    return _dated(layouts.idx(folder, zipped=False))


def write_squares(folder):
    """Grey images with a square in their class's colour. A few are four times as wide as high."""
    rng = np.random.default_rng(0)
    for split, count in (("train", 20), ("test", 4)):
        for name, colour in COLOURS.items():
            for number in range(count):
                width = 128 if number == 1 else 32
                pixels = rng.integers(110, 140, (32, width, 3), np.uint8)
                top, left = 16 * rng.integers(2), 16 * rng.integers(width // 16)
                pixels[top : top + 16, left : left + 16] = colour
                if number % 2:
                    pixels[:4] = 255
                file = folder / split / name / f"{number}.bmp"
                file.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(file)
    return _dated(folder)


def _dated(folder):
    for file in folder.rglob("*"):
        os.utime(file, (1e9, 1e9))
    return folder


def from_embeddings(kept, tracked):
    data, concepts = synthetic.write(kept, classes=3, concepts=8, dim=8, sizes=(60, 30, 30))
    (kept / "space.yaml").write_text(SPACE)
    (kept / "unused-space.yaml").write_text(UNUSED_SPACE)
    for out, space, trials in (
        ("sweep", kept / "space.yaml", 3),
        ("rules-sweep", "rules", 2),
        ("unused-sweep", kept / "unused-space.yaml", 2),
    ):
        ccr_ray.tune(
            data, concepts=concepts, out=kept / out, space=space, trials=trials, sweep=tracked
        )
    for out, recipe, settings in (
        ("model", "paper", {"length": 3}),
        ("default", "default", {"length": 3}),
        ("rules", "rules", {}),
        ("unused", "rules", {"optimizer": "sgd", "dropout": 0.2}),
    ):
        ccr_ray.train(data, concepts=concepts, out=kept / out, recipe=recipe, settings=settings)
    names = ("model", "default", "rules", "unused", "sweep/model", "rules-sweep/model")
    _write_logits(kept / "logits.json", names, np.load(data)["test_x"][:4])


def from_images(kept, scratch, tracked):
    encoder, squares = write_tiny_clip(scratch / "clip"), write_squares(scratch / "squares")
    ccr_ray.embed(
        write_images(scratch / "images"),
        out=kept / "store",
        options=ccr_ray.DataOptions(encoder=encoder),
    )
    store, concepts, labels = kept / "region-store", kept / "phrases.txt", kept / "labels.csv"
    ccr_ray.embed(squares, out=store, options=ccr_ray.DataOptions(encoder=encoder), regions=True)
    concepts.write_text("\n".join(PHRASES) + "\n")
    with labels.open("w", newline="") as table:
        answers = [
            (f"train/{name}/{number}.bmp", "a red square", int(name == "red"))
            for name in COLOURS
            for number in range(8)
        ]
        csv.writer(table, lineterminator="\n").writerows(
            [("image", "concept", "present"), *answers]
        )
    given = {"concepts": concepts, "recipe": "grounded"}
    ccr_ray.train(store, out=kept / "grounded", settings={"discover": 1}, **given)
    ccr_ray.train(store, concepts=concepts, out=kept / "pooled-rules", recipe="rules")
    ccr_ray.edit(
        kept / "grounded",
        data=store,
        out=kept / "taught",
        concept_labels=labels,
        erase=["a white stripe"],
        cut={"a blue square": 0.1},
        rule={"blue": ["a blue square"]},
        forbid={"green": ["gravel"]},
        example={"a green patch": [str(squares / "train/green/0.bmp")]},
    )
    ccr_ray.tune(
        store,
        concepts=concepts,
        out=kept / "grounded-sweep",
        space="grounded",
        trials=2,
        sweep=tracked,
    )
    np.save(
        kept / "regions.npy", regions := regions_of(open_store(store)).read(np.arange(0, 72, 12))
    )
    names = ("grounded", "taught", "grounded-sweep/model")
    _write_logits(kept / "region-logits.json", names, regions)
    files = [squares / "test" / name / f"{number}.bmp" for name in COLOURS for number in (0, 1)]
    by_image = {
        name: [why.logit for why in ccr_ray.explain(kept / name, files).images]
        for name in ("grounded", "taught", "pooled-rules")
    }
    (kept / "image-logits.json").write_text(json.dumps(by_image))


def _write_logits(file, names, x):
    logits = {name: ccr_ray.load_model(file.parent / name).logits(x) for name in names}
    file.write_text(json.dumps(plain(logits)))


def main(scratch, target):
    kept, source = scratch / "ccr", Path(ccr_ray.__file__).parents[1]
    tracked = ccr_ray.SweepOptions(tracking_uri=f"sqlite:///{scratch}/mlflow.db")
    from_embeddings(kept, tracked)
    from_images(kept, scratch, tracked)
    shutil.copytree(source / "search_spaces", kept / "search_spaces")
    manual = "\n".join(f.read_text() for f in [source / "README.md", *source.glob("docs/*.md")])
    (kept / "interface.txt").write_text("\n".join(shown_in(manual, facts())) + "\n")
    # No command reads the report or its plots.
    shutil.copytree(kept, target, ignore=shutil.ignore_patterns("report.html", "plots", ".lock"))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
