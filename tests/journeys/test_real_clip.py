"""The paper's encoder with its real weights, from image files to MLflow and an ONNX file.

Each step is checked against the embeddings that open_clip itself gives.
"""

import json
import re
import sys
import tarfile
from types import SimpleNamespace

import mlflow.pyfunc
import numpy as np
import open_clip
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import ccr_ray
from ccr_ray.cli import app
from ccr_ray.core.options import DEFAULT_ENCODER
from ccr_ray.embedding.encoders import hub
from ccr_ray.embedding.encoders.load import DEFAULT_REPO, load_encoder
from ccr_ray.embedding.store import open_store
from ccr_ray.tracking.pyfunc import export_model
from tests.deployed import APART, docs_program, environment
from tests.journeys.commands import run
from tests.layouts import write

pytestmark = pytest.mark.slow

CLASSES, EACH = ("frog", "horse", "ship"), 6
PHRASES = ["green skin", "a pond", "a mane", "four long legs", "a hull", "the open sea"]
CHECKED = np.arange(0, len(CLASSES) * EACH, 3)  # the stored images that open_clip embeds too


def photographs(test_data):
    """Class -> a few of CIFAR-10's images."""
    found = {name: [] for name in CLASSES}
    with tarfile.open(test_data / "cifar10-sample.tar.gz") as tar:
        for member in tar:
            images = found.get(member.name.split("/")[-2]) if member.isfile() else None
            if images is not None and len(images) <= EACH:
                images.append(Image.open(tar.extractfile(member)).convert("RGB"))
    return found


def write_new_images(folder, frog, horse, ship):
    """A transparent one, a 12-bit one and a long one. Returns each as CLIP should see it."""
    frog, horse, ship = (image.resize((224, 224)) for image in (frog, horse, ship))
    clear, on_white = frog.convert("RGBA"), frog.copy()
    clear.paste((0, 0, 0, 0), (0, 0, 224, 40))
    on_white.paste("white", (0, 0, 224, 40))
    grey, strip = horse.convert("L"), ship.resize((896, 224))
    deep = Image.fromarray((np.asarray(grey) * (4095 / 255)).round().astype(np.uint16))
    for name, image in zip(CLASSES, (clear, deep, strip), strict=True):
        image.save(folder / f"{name}.png")
    return [on_white, grey, strip.resize((224, 224))]


@pytest.fixture(scope="module")
def story(test_data, tmp_path_factory):
    if not hub.cached(DEFAULT_REPO, hub.OPEN_CLIP_WEIGHTS):
        pytest.skip(f"run `ccr fetch-encoder {DEFAULT_ENCODER}` first")
    folder, images = tmp_path_factory.mktemp("clip"), photographs(test_data)
    shown = [image for name in CLASSES for image in images[name][:EACH]]
    for number, image in enumerate(shown):
        write(folder / "photos" / CLASSES[number // EACH] / f"{number:02}.png", image)
    new = write_new_images(folder, *(images[name][EACH] for name in CLASSES))
    (folder / "list.txt").write_text("\n".join(PHRASES))

    name, tag = DEFAULT_ENCODER.split(":")
    clip, transform = open_clip.create_model_from_pretrained(name, tag)
    checked = [shown[at] for at in CHECKED]
    with torch.no_grad():
        x = clip.eval().encode_image(torch.stack([*map(transform, checked + new)]), normalize=True)
        texts = clip.encode_text(open_clip.get_tokenizer(name)(PHRASES), normalize=True)

    options = ccr_ray.DataOptions(precision="float32")
    ccr_ray.embed(folder / "photos", out=folder / "store", options=options)
    given = {"concepts": folder / "list.txt", "recipe": "default", "settings": {"length": 2}}
    model = ccr_ray.load_model(ccr_ray.train(folder / "store", out=folder / "model", **given).model)
    logits = model.logits(x[len(checked) :])
    return SimpleNamespace(
        folder=folder,
        checked=checked,
        files=[folder / f"{name}.png" for name in CLASSES],
        model=model,
        x=x[: len(checked)].numpy(),
        texts=texts,
        logits=logits.amax(dim=1).tolist(),
        probabilities=model.probabilities(logits).amax(dim=1).tolist(),
    )


def test_the_store_and_the_model_hold_open_clips_vectors(story):
    stored = open_store(story.folder / "store").vectors(CHECKED)
    np.testing.assert_allclose(stored, story.x, atol=1e-3)
    np.testing.assert_allclose(story.model.text_vectors, story.texts, atol=1e-3)


def test_int8_stays_near_open_clip(story):
    encoder = load_encoder(DEFAULT_ENCODER, "cpu")
    if not encoder.image_tower.has_int8:
        pytest.skip("needs an x86 CPU with AVX2")
    cosines = (encoder.in_precision("int8").encode_images(story.checked) * story.x).sum(1)
    assert np.median(cosines) > 0.99


def test_new_images_are_explained(story):
    explained = ccr_ray.explain(story.folder / "model", story.files).images
    assert tuple(why.prediction for why in explained) == CLASSES
    assert [why.logit for why in explained] == pytest.approx(story.logits, abs=0.03)
    assert [PHRASES.index(why.concepts[0].name) // 2 for why in explained] == [0, 1, 2]


def test_the_model_that_mlflow_logs_gives_the_same_predictions(story, monkeypatch):
    export_model(story.folder / "model", story.folder / "logged")
    monkeypatch.setattr(sys, "path", list(sys.path))  # Loading adds the model's code to it.
    logged = mlflow.pyfunc.load_model(str(story.folder / "logged"))
    served = logged.predict([file.read_bytes() for file in story.files])
    assert tuple(one["prediction"] for one in served) == CLASSES
    assert [one["logit"] for one in served] == pytest.approx(story.logits, abs=0.03)


def test_the_program_in_the_docs_runs_its_onnx_file_without_pytorch(story):
    python, there = environment("onnx") / "bin/python", {"cwd": story.folder, **APART}
    run(python, "-c", "import torch", expect=1, **there)
    file = story.folder / "model.onnx"
    command = ["export", str(story.folder / "model"), "--out", str(file), "--json"]
    done = CliRunner().invoke(app, command, catch_exceptions=False)
    assert json.loads(done.stdout)["bytes"] == file.stat().st_size
    said = run(python, "-c", docs_program(), *story.files, **there).stdout
    found = re.findall(r"^(\w+) \(([\d.]+)%\)\n  (.+): ", said, re.MULTILINE)
    classes, percents, reasons = zip(*found, strict=True)
    assert classes == CLASSES
    assert [float(p) / 100 for p in percents] == pytest.approx(story.probabilities, abs=0.01)
    assert [PHRASES.index(reason) // 2 for reason in reasons] == [0, 1, 2]
