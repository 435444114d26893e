"""Explaining a saved model's decisions."""

import pytest
from PIL import Image

import ccr_ray
from ccr_ray import DataOptions, InputError
from tests import layouts

PHRASES = ["red fur", "green fur", "blue fur", "=cmd|' /c calc'!A1", "a = b", "$x^$ <b>"]
QUICK = {"epochs": 3, "length": 4}


@pytest.fixture(scope="module")
def base(tmp_path_factory, tiny_clip, ray_instance):
    folder = tmp_path_factory.mktemp("models")
    layouts.class_folders(folder / "images", ("=cat", "dog", "fox"), {"train": 20, "test": 3})
    (folder / "concepts.txt").write_text("\n".join(PHRASES))
    ccr_ray.embed(folder / "images", out=folder / "store", encoder=tiny_clip)
    return folder


@pytest.fixture(scope="module")
def trained(base):
    options = DataOptions(seed=3, val_fraction=0.3)
    given = {"concepts": base / "concepts.txt", "settings": QUICK, "options": options}
    return ccr_ray.train(base / "store", out=base / "model", **given)


@pytest.fixture
def image(base):
    return sorted((base / "images/test/dog").iterdir())[0]


def test_a_file_and_its_row_have_one_explanation(base, trained, image, tmp_path):
    plot = tmp_path / "why.png"
    (by_file,) = ccr_ray.explain(trained.model, image, versus="=cat", plot=plot).images
    (by_row,) = ccr_ray.explain(trained.model, data=base / "store", rows=[3]).images
    assert (by_row.image, by_row.label) == (f"test/dog/{image.name}", "dog")
    assert by_file.logit == pytest.approx(by_row.logit, abs=0.05)
    assert len(by_file.concepts) == 4
    total = sum(part.contribution for part in by_file.concepts) + by_file.bias
    assert total == pytest.approx(by_file.logit, abs=1e-5)
    assert Image.open(plot).format == "PNG"
    with pytest.raises(InputError, match="--overwrite"):
        ccr_ray.explain(trained.model, image, plot=image)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rows": [9]}, "rows are 0 to 8"),
        ({"rows": [0], "versus": "dgo"}, "no class 'dgo'"),
        ({"rows": [0], "without": ["red fir"]}, "Did you mean 'red fur'"),
        ({"rows": [0], "split": "tst"}, "Did you mean 'test'"),
        ({}, "--row"),
    ],
)
def test_explain_names_a_mistake(given, message, base, trained):
    with pytest.raises(InputError, match=message):
        ccr_ray.explain(trained.model, data=base / "store", **given)
