"""The logged model, with this package out of reach."""

import base64
import dataclasses
import io
import re
import sys
from importlib.metadata import packages_distributions

import mlflow.pyfunc
import pytest
from PIL import Image

from ccr_ray.embedding.encoders.load import load_encoder
from ccr_ray.method.config import recipe
from ccr_ray.method.saved import save_model
from ccr_ray.method.training import fit
from ccr_ray.tracking import bundle
from ccr_ray.tracking.pyfunc import export_model
from tests import synthetic


@pytest.fixture(scope="module")
def encoder(tiny_clip):
    return load_encoder(tiny_clip)


@pytest.fixture(scope="module")
def model(encoder):
    data, concepts, _ = synthetic.task(dim=16)
    model = fit(data, concepts, recipe(epochs=2, min_batches=2, trainer="plain"))
    return dataclasses.replace(model, encoder=encoder.id)


@pytest.fixture(scope="module")
def logged(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("logged")
    save_model(model, folder / "saved")
    export_model(folder / "saved", folder / "model")
    return folder / "model"


@pytest.fixture
def served(logged, monkeypatch):
    """It is called, and answers, while importing any part of ccr_ray fails."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def ask(request, **params):
        with monkeypatch.context() as patch:
            for name in [name for name in sys.modules if name.partition(".")[0] == "ccr_ray"]:
                patch.setitem(sys.modules, name, None)
            return mlflow.pyfunc.load_model(str(logged)).predict(request, params)

    yield ask
    for name in [name for name in sys.modules if name.startswith("ccr_ray_")]:
        del sys.modules[name]


def test_it_serves_images_and_embeddings(served, model, encoder):
    picture, file = (
        Image.effect_mandelbrot((40, 40), (-2, -1, 1, 1), 50).convert("RGB"),
        io.BytesIO(),
    )
    picture.save(file, "png")
    x = encoder.encode_images([picture])
    for request in (x, [base64.b64encode(file.getvalue()).decode()]):
        (answer,) = served(request)
        assert answer["logit"] == pytest.approx(model.logits(x).max().item(), abs=1e-4)
        assert answer["prediction"] == model.classes[model.logits(x).argmax()]


def test_it_abstains_below_the_probability_that_is_asked_for(served, model):
    x = synthetic.arrays(dim=16)[0]["val_x"][:9]
    answers = served(x)
    assert answers[0].keys() >= {"unfamiliar", "novelty", "bias_decides"}
    middle = sorted(answer["probability"] for answer in answers)[4]
    expected = [a["prediction"] if a["probability"] >= middle else None for a in answers]
    assert [a["prediction"] for a in served(x, abstain_below=middle)] == expected
    assert expected.count(None) == 4


def test_it_holds_only_what_inference_needs(logged):
    files = [str(file) for file in logged.glob("code/**/*.py")]
    assert len(files) < 60
    assert not [f for f in files if re.search(r"/(cli|sweep|cluster|report|trainers)/", f)]
    pinned = {line.partition("==")[0] for line in (logged / "requirements.txt").read_text().split()}
    assert pinned >= {"mlflow", "torch", "open_clip_torch", "safetensors", "pillow"}
    assert not pinned & {"ray", "optuna", "matplotlib", "ccr-ray"}


@pytest.mark.slow
def test_every_library_that_it_imports_is_required(tmp_path):
    def canonical(name):
        return re.sub(r"[-_.]+", "-", name).lower()

    pinned = {
        canonical(pin.partition("==")[0]) for pin in bundle.write_bundle(tmp_path).requirements
    }
    providers = packages_distributions()
    for library in bundle._closure()[1] & providers.keys():
        assert pinned & set(map(canonical, providers[library])), library
