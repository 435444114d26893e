"""Images to each kind of encoder's logged model, with only its logged requirements installed."""

import json

import pillow_heif
import pytest

from ccr_ray.data.decoding import decode_image
from ccr_ray.embedding.encoders.load import load_encoder
from ccr_ray.method.explanation import explain_embeddings
from ccr_ray.method.saved import save_model
from ccr_ray.tracking.pyfunc import export_model
from tests.deployed import APART, environment
from tests.image_models import embedded, fitted, make_images
from tests.journeys.commands import run
from tests.tiny_transformers import write_tiny_model

pytestmark = pytest.mark.slow

# Kind of encoder -> the recipe that it is served with.
KINDS = {"open_clip": "default", "clip": "paper", "siglip": "grounded", "lite": "rules"}
ASK = """
import importlib.util, json, pathlib, sys
import mlflow.pyfunc

assert not any(map(importlib.util.find_spec, ("ccr_ray", "ray", "optuna")))
files = [file.read_bytes() for file in sorted(pathlib.Path("images").iterdir())]
print(json.dumps({kind: mlflow.pyfunc.load_model(kind).predict(files) for kind in sys.argv[1:]}))
"""


@pytest.fixture(scope="module")
def server():
    return environment("serving")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serving")
    (folder / "images").mkdir()
    first, second, third = make_images(3, seed=1)
    first.save(folder / "images/0.png")
    second.save(folder / "images/1.jpg")
    pillow_heif.from_pillow(third).save(folder / "images/2.heic")
    return folder


def files(folder):
    return [file.read_bytes() for file in sorted((folder / "images").iterdir())]


def log(encoder, recipe, folder, name, **settings):
    """Log a model as `name`, and return its own explanations of the images."""
    model = fitted(encoder, recipe, **settings)
    save_model(model, folder / f"{name}-saved")
    export_model(folder / f"{name}-saved", folder / name)
    x = embedded(encoder, model, [*map(decode_image, files(folder))])
    return explain_embeddings(model, x, [""] * len(x))


@pytest.fixture(scope="module")
def both(server, folder, tiny_clip):
    """Kind -> the answers there, and those here."""
    specs = {"open_clip": tiny_clip}
    specs |= {name: write_tiny_model(folder / f"hf-{name}", name) for name in ("clip", "siglip")}
    here = {k: log(load_encoder(specs.get(k, k)), recipe, folder, k) for k, recipe in KINDS.items()}
    there = json.loads(run(server / "bin/python", "-c", ASK, *KINDS, cwd=folder, **APART).stdout)
    return {kind: (there[kind], here[kind]) for kind in KINDS}


def assert_same(served, own):
    assert [a["prediction"] for a in served] == [e.prediction for e in own]
    assert [a["logit"] for a in served] == pytest.approx([e.logit for e in own], abs=5e-3)
    for answer, explanation in zip(served, own, strict=True):
        assert {c["name"] for c in answer["concepts"]} == {c.name for c in explanation.concepts}
    assert any(answer["concepts"] for answer in served)


@pytest.mark.parametrize("kind", KINDS)
def test_it_answers_as_the_model_does(both, kind, server, folder):
    logged = (folder / kind / "requirements.txt").read_text()
    assert sorted(logged.split()) == sorted(server.with_suffix(".txt").read_text().split())
    assert_same(*both[kind])
