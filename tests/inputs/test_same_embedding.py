"""A model's images are embedded alike, whichever way they come in."""

import dataclasses
import tarfile

import numpy as np
import pytest
from PIL import Image

import ccr_ray
from ccr_ray import DataOptions
from ccr_ray.embedding.blanks import Blanks
from ccr_ray.inputs.for_model import open_for, open_to_predict, problem_of
from ccr_ray.inputs.pairing import encoder_for
from tests.tiny_transformers import write_tiny_model


@pytest.fixture(scope="module")
def folder(tmp_path_factory, test_data):
    """Thirty photographs of birds, as two classes."""
    folder = tmp_path_factory.mktemp("same-embedding")
    with tarfile.open(test_data / "layouts/cub.tar.gz") as tar:
        for number, member in enumerate(m for m in tar if m.name.endswith(".jpg")):
            file = folder / "photos" / "ab"[number % 2] / f"{number:02}.jpg"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(tar.extractfile(member).read())
    (folder / "list.txt").write_text("wings\nbeak\nwater\nsky\ngrass\nbranch\n")
    return folder


@pytest.fixture(scope="module", params=[("rules", "bfloat16"), ("grounded", "int8")])
def model(request, folder):
    recipe, precision = request.param
    spec = write_tiny_model(folder / recipe, "siglip")
    options = DataOptions(encoder=spec, precision=precision, regions=recipe == "grounded")
    given = {"concepts": folder / "list.txt", "recipe": recipe, "settings": {"epochs": 2}}
    trained = ccr_ray.train(folder / "photos", out=folder / precision, options=options, **given)
    model = ccr_ray.load_model(trained.model)
    assert model.encoder.precision == precision
    return model


def inputs_of(model, rows):
    return rows.regions.read(rows.positions) if model.takes_regions else rows.x


def embedded(model, data, **options):
    return inputs_of(model, open_for(model, data, DataOptions(**options)).splits["train"])


def directly(model, images):
    encoder = encoder_for(model.encoder)
    return (
        encoder.encode_regions(images)[1] if model.takes_regions else encoder.encode_images(images)
    )


def share_that_differs(one, other):
    return (np.abs(one.astype(np.float32) - other) > 2e-4).mean()


def test_every_way_in_follows_the_model_whatever_the_cache_holds(model, folder):
    files = sorted(folder.glob("photos/*/*.jpg"))
    exact = embedded(model, folder / "photos", precision="float32")
    expected = directly(model, [Image.open(file) for file in files])
    assert share_that_differs(exact, expected) > 0.1
    assert share_that_differs(embedded(model, folder / "photos"), expected) < 1e-3
    assert share_that_differs(embedded(model, files[3:4]), expected[3:4]) < 1e-2
    val = problem_of(model, folder / "photos", DataOptions()).val
    assert share_that_differs(inputs_of(model, val), expected[val.positions]) < 1e-2
    assert share_that_differs(embedded(model, files, precision="float32"), exact) < 1e-3


def test_a_store_in_another_precision_is_pointed_out(model, folder, tmp_path, caplog):
    ccr_ray.embed(
        folder / "photos",
        out=tmp_path,
        options=DataOptions(encoder=model.encoder.spec),
        regions=True,
    )
    open_for(model, tmp_path, DataOptions())
    assert f"embedded in float32, not {model.encoder.precision}" in caplog.text


def test_blanks_are_embedded_as_the_models_images_even_from_a_damaged_cache(
    model, folder, ccr_home
):
    data = sorted(folder.glob("photos/a/*.jpg"))[:1]
    model = dataclasses.replace(model, novelty_limit=1.0)
    open_to_predict(model, data, None)
    files = list(ccr_home.glob("embeddings/*/*/shards/*.npz"))
    assert files
    for file in files:
        file.write_bytes(file.read_bytes()[:-300])
    found = open_to_predict(model, data, None)[0].blanks.numpy()
    np.testing.assert_array_equal(found, directly(model, Blanks()))
