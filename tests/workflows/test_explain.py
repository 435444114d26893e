"""Explaining a saved model's decisions: in JSON, in words and in a plot."""

import dataclasses
import io
import json
import re

import numpy as np
import pytest
import torch
from matplotlib import font_manager
from PIL import Image
from scipy.special import expit
from typer.testing import CliRunner

import ccr_ray
from ccr_ray import DataOptions, InputError
from ccr_ray.cli import app
from ccr_ray.cli.explain import in_words
from ccr_ray.inputs.pairing import cpu_encoder
from ccr_ray.io.storage import Location
from ccr_ray.method.explanation import Contribution, Explanation
from ccr_ray.method.saved import save_model
from ccr_ray.report.explanation_plot import draw_explanations
from ccr_ray.report.where import MappedContribution
from ccr_ray.workflows.explain import Explanations
from tests import layouts, synthetic
from tests.report import grounded

PHRASES = ["red fur", "green fur", "blue fur", "=cmd|' /c calc'!A1", "a = b", "$x^$ <b>"]
QUICK = {"epochs": 3, "length": 4, "trainer": "plain"}
WHY = Explanation(
    image="a.png",
    prediction="dog",
    likeliest="dog",
    probability=0.9,
    logit=1.5,
    bias=0.5,
    concepts=[
        Contribution("fur", 2, 1, 2),
        Contribution("grass", 3, 0, 0),
        Contribution("wings", 1, -1, -1),
    ],
)


@pytest.fixture(scope="module")
def base(tmp_path_factory, tiny_clip):
    folder = tmp_path_factory.mktemp("explain")
    layouts.class_folders(folder / "images", ("=cat", "dog", "fox"), {"train": 20, "test": 3})
    (folder / "concepts.txt").write_text("\n".join(PHRASES))
    ccr_ray.embed(folder / "images", out=folder / "store", encoder=tiny_clip)
    return folder


@pytest.fixture(scope="module")
def model(base):
    options = DataOptions(seed=3, val_fraction=0.3)
    given = {"concepts": base / "concepts.txt", "settings": QUICK, "options": options}
    return ccr_ray.train(base / "store", out=base / "model", **given).model


@pytest.fixture
def image(base):
    return sorted((base / "images/test/dog").iterdir())[0]


def explained(*arguments):
    result = CliRunner().invoke(app, ["explain", *map(str, arguments)], catch_exceptions=False)
    return result.stdout


def words(**changes):
    return in_words(Explanations([dataclasses.replace(WHY, **changes)], None, None))


def plotted(folder, *explanations, picture=None):
    file = Location.of(folder / "plot.png")
    draw_explanations(file, grounded.model(), explanations, [picture] * len(explanations))
    return np.asarray(Image.open(io.BytesIO(file.read_bytes())).convert("RGB"))


def test_a_file_and_its_row_have_one_explanation(base, model, image, tmp_path):
    plot = tmp_path / "why.png"
    (by_file,) = ccr_ray.explain(model, image, versus="=cat", plot=plot).images
    (by_row,) = ccr_ray.explain(model, data=base / "store", rows=[3]).images
    assert (by_row.image, by_row.label) == (f"test/dog/{image.name}", "dog")
    assert by_file.logit == pytest.approx(by_row.logit, abs=0.05)
    assert len(by_file.concepts) == 4
    total = sum(part.contribution for part in by_file.concepts) + by_file.bias
    assert total == pytest.approx(by_file.logit, abs=1e-5)
    assert Image.open(plot).format == "PNG"
    with pytest.raises(InputError, match="--overwrite"):
        ccr_ray.explain(model, image, plot=image)


def test_a_folder_gives_the_images_that_predict_gives(base, model, image, tmp_path):
    ccr_ray.predict(model, base / "images", out=tmp_path / "out.jsonl")
    predicted = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    got = ccr_ray.explain(model, base / "images").images
    assert len(got) == 69
    expected = [(row["image"], row["label"], row["prediction"]) for row in predicted]
    assert [(why.image, why.label, why.prediction) for why in got] == expected
    with pytest.raises(InputError, match="one folder, or only files"):
        ccr_ray.explain(model, [image, image.parent])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rows": [9]}, "rows are 0 to 8"),
        ({"rows": [0], "versus": "dgo"}, "no class 'dgo'"),
        ({"rows": [0], "without": ["red fir"]}, "Did you mean 'red fur'"),
        ({"rows": [0], "assume": ["red fir"]}, "Did you mean 'red fur'"),
        ({"rows": [0], "abstain_below": 50}, "from 0 to 1"),
        ({"rows": [0], "split": "tst"}, "Did you mean 'test'"),
        ({}, "--row"),
    ],
)
def test_explain_names_a_mistake(given, message, base, model):
    with pytest.raises(InputError, match=message):
        ccr_ray.explain(model, data=base / "store", **given)


def test_assuming_and_withholding_on_the_command_line(model, image):
    (why,) = json.loads(explained(model, image, "--json"))["images"]
    assert not any("map" in part for part in why["concepts"])
    absent = next(p for p in PHRASES if p not in {part["name"] for part in why["concepts"]})
    text = explained(model, image, "--assume", absent, "--abstain-below", 1)
    assert f"withheld, as the likeliest is only dog ({why['probability']:.1%})" in text
    assert f"Assuming {absent}, the logit of dog goes from {why['logit']:.3f}" in text


def test_where_maps_each_concept_over_the_upright_picture(model, tiny_clip, tmp_path):
    upright, exif = layouts.picture(1, 0, 64).crop((0, 0, 32, 64)), Image.Exif()
    exif[0x0112] = 6  # to be turned a quarter clockwise
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    text = explained(model, tmp_path / "turned.png", "--where", "--json")
    (why,), loaded = json.loads(text)["images"], ccr_ray.load_model(model)
    for part in why["concepts"]:
        concept = loaded.concepts.index(part["name"])
        along = loaded.concept_vectors[[concept]] * loaded.scales[concept]
        (expected,) = cpu_encoder(tiny_clip).score_maps(upright, along)
        assert np.shape(part["map"]) == (32, 16)
        np.testing.assert_allclose(part["map"], expected, rtol=1e-3, atol=1e-6)
    assert any(np.any(part["map"]) for part in why["concepts"])


def test_where_needs_pictures(tmp_path):
    data, concepts = synthetic.write(tmp_path)
    ready = ccr_ray.train(data, concepts=concepts, out=tmp_path / "m", settings=QUICK).model
    with pytest.raises(InputError, match=r"needs the picture of test\[0\]"):
        ccr_ray.explain(ready, data=data, rows=[0], where=True)


def test_words_lead_with_the_reasons():
    lines = [line.split()[0] for line in words().splitlines()]
    assert lines == [
        "a.png:",
        "Reasons:",
        "fur",
        "Against:",
        "wings",
        "(bias)",
        "(logit)",
        "Present,",
    ]
    assert words().endswith("not in the rule for dog: grass")
    assert "The bias decides" in words(bias_decides=True)
    assert "bias alone decides" in words(concepts=[], bias_decides=True)
    assert "Unfamiliar" in words(unfamiliar=True)
    corner = MappedContribution("fur", 2, 1, 2, [[0, 0, 1], [0, 0, 0]])
    assert "fur (top right)" in words(concepts=[corner])


def test_many_pictures_make_a_grid(tmp_path):
    height, width, _ = plotted(tmp_path, *[WHY] * 18, picture=layouts.picture(0, 0)).shape
    assert 0.5 < width / height < 2


def test_the_overlay_keeps_the_hot_region_bright(tmp_path):
    left = MappedContribution("fur", 2, 1, 2, np.tile([1, 1, 0, 0, 0, 0, 0, 0], (8, 1)).tolist())
    why, red = dataclasses.replace(WHY, concepts=[left]), Image.new("RGB", (64, 64), "red")
    pixels = plotted(tmp_path, why, picture=red).astype(int)
    pixels = pixels[:, pixels.shape[1] * 42 // 100 :]  # right of the plain picture
    reddish = (pixels[..., 0] > 2 * pixels[..., 1]) & (pixels[..., 1] < 10)
    row = np.flatnonzero(reddish.any(axis=1))[-10]  # near the foot of the overlay
    across = pixels[row, reddish[row], 0]
    assert across[len(across) // 10] > 240
    assert across[len(across) // 2 :].max() < 200


def test_chinese_and_japanese_are_drawn_or_the_font_is_named(tmp_path, caplog, monkeypatch):
    def drawn(name):
        return plotted(tmp_path, dataclasses.replace(WHY, concepts=[Contribution(name, 1, 1, 1)]))

    with monkeypatch.context() as patch:
        patch.setattr(font_manager, "findSystemFonts", list)
        boxes = drawn("猫のひげ")
    assert "fonts-noto-cjk" in caplog.text
    caplog.clear()
    cat, dog = drawn("猫のひげ"), drawn("犬のひげ")
    if caplog.text:
        pytest.skip("needs a font for Chinese and Japanese")
    assert not np.array_equal(cat, dog)
    assert not np.array_equal(cat, boxes)


def test_a_plot_has_every_word_of_a_long_phrase(tmp_path):
    phrase = " ".join(f"word{number}" for number in range(30))
    part = MappedContribution(phrase, 2, 1, 2, [[0, 1], [0, 0]])
    why, file = dataclasses.replace(WHY, concepts=[part]), Location.of(tmp_path / "plot.svg")
    draw_explanations(file, grounded.model(), [why], [layouts.picture(0, 0)])
    written = re.findall(r"word\d+", file.read_bytes().decode())
    assert written == 2 * phrase.split()  # at its bar, and under its map


@pytest.fixture(scope="module")
def grounded_model(base, tiny_clip):
    """The written-down model on tiny_clip's regions, with cuts that a third of images pass."""
    encoder, planted = cpu_encoder(tiny_clip), grounded.model()
    pictures = [Image.open(file).convert("RGB") for file in sorted(base.glob("images/test/*/*"))]
    regions = encoder.encode_regions(pictures)[1]
    axes = torch.eye(encoder.dim)[: len(planted.concepts)]
    vectors = dict.fromkeys(("concept_vectors", "anchors", "text_vectors"), axes)
    model = dataclasses.replace(
        planted, **vectors, mean=torch.zeros(encoder.dim), encoder=encoder.id, grid=encoder.grid
    )
    cuts = model.scores(regions).quantile(0.67, dim=0)
    save_model(dataclasses.replace(model, cuts=cuts), Location.of(base / "grounded"))
    return base / "grounded"


def test_grounded_maps_are_the_scores_behind_each_presence(grounded_model, base, tmp_path):
    plot, loaded = tmp_path / "why.svg", ccr_ray.load_model(grounded_model)
    result = json.loads(
        explained(grounded_model, base / "images/test", "--where", "--json", "--plot", plot)
    )
    parts = [part for why in result["images"] for part in why["concepts"]]
    assert {part["source"] for part in parts} == {"phrase", "discovered", "examples"}
    for part in parts:
        at, score = loaded.concepts.index(part["name"]), np.sort(part["regions"], None)[-2:].mean()
        odds = (score - loaded.cuts[at].item()) / loaded.widths[at].item()
        assert part["presence"] == pytest.approx(expit(odds), abs=1e-4)
        assert np.shape(part["map"]) == (32, 32)
    assert result["warnings"] == loaded.warnings
    assert result["concept_notes"]["a cat's face"]["restates"] == "cat"
    assert "looks like" in plot.read_text()
    text = explained(grounded_model, base / "images/test")
    assert "pattern 1 (discovered)" in text
    assert "pattern 1: similar to “a scratch”" in text
    assert "pattern 2: everywhere" in text


def test_predict_gives_each_reason_its_presence_and_source(grounded_model, base, tmp_path):
    ccr_ray.predict(grounded_model, base / "images/test", out=tmp_path / "out.jsonl")
    rows = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    explanations = ccr_ray.explain(grounded_model, base / "images/test").images
    assert any(why.concepts for why in explanations)
    for row, why in zip(rows, explanations, strict=True):
        reasons = [part for part in why.concepts if part.contribution > 0]
        assert row["concepts"] == "; ".join(part.name for part in reasons)
        assert row["source"] == "; ".join(part.source for part in reasons)
        assert row["presence"] == "; ".join(f"{part.presence:.3f}" for part in reasons)
        assert row["no_concept"] == (not why.concepts)


def test_a_picture_with_no_concept_is_called_a_guess(grounded_model, image, tmp_path, caplog):
    loaded = ccr_ray.load_model(grounded_model)
    save_model(dataclasses.replace(loaded, cuts=loaded.cuts + 2), Location.of(tmp_path / "strict"))
    text = explained(tmp_path / "strict", image, "--where", "--plot", tmp_path / "why.svg")
    assert "Only a guess: no concept is present" in text
    assert "only a guess" in (tmp_path / "why.svg").read_text()
    ccr_ray.predict(tmp_path / "strict", image.parent, out=tmp_path / "out.jsonl")
    assert "No concept is present in 3 of the 3" in caplog.text
