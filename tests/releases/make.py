"""Writes what a release leaves behind, for `test_promises.py` to open in every later one.

    python -m tests.releases.make SCRATCH tests/releases/NAME

Run it with that release installed. The files name SCRATCH, so choose a plain one, such as /mnt.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np

import ccr_ray
from ccr_ray.io.formats import plain
from tests import layouts, synthetic
from tests.releases.interface import facts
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


def write_images(folder):
    """The same bytes with the same dates each time, so that a store knows them."""
    for file in layouts.idx(folder, zipped=False).iterdir():
        os.utime(file, (1e9, 1e9))
    return folder


def main(scratch, target):
    kept = scratch / "ccr"
    data, concepts = synthetic.write(kept, classes=3, concepts=8, dim=8, sizes=(60, 30, 30))
    (kept / "space.yaml").write_text(SPACE)
    tracked = ccr_ray.SweepOptions(tracking_uri=f"sqlite:///{scratch}/mlflow.db")
    sweep = ccr_ray.tune(
        data,
        concepts=concepts,
        out=kept / "sweep",
        space=kept / "space.yaml",
        trials=3,
        sweep=tracked,
    )
    ccr_ray.tune(
        data, concepts=concepts, out=kept / "rules-sweep", space="rules", trials=2, sweep=tracked
    )
    ccr_ray.train(
        data, concepts=concepts, out=kept / "model", recipe="paper", settings={"length": 3}
    )
    ccr_ray.train(data, concepts=concepts, out=kept / "rules", recipe="rules")
    images, encoder = write_images(scratch / "images"), write_tiny_clip(scratch / "clip")
    ccr_ray.embed(images, out=kept / "store", encoder=encoder)

    x = np.load(data)["test_x"][:4]
    models = ("model", "rules", "sweep/model", "rules-sweep/model")
    logits = {name: ccr_ray.load_model(kept / name).logits(x) for name in models}
    (kept / "logits.json").write_text(json.dumps(plain(logits)))
    (kept / "interface.txt").write_text("\n".join(facts()) + "\n")
    assert sweep.trials == 3
    # No command reads the report or its pictures.
    shutil.copytree(kept, target, ignore=shutil.ignore_patterns("report.html", "plots", ".lock"))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
