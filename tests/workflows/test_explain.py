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
from ccr_ray.core.regions import Grid
from ccr_ray.inputs.pairing import cpu_encoder
from ccr_ray.io.storage import Location
from ccr_ray.method.explanation import Contribution, Explanation
from ccr_ray.method.saved import save_model
from ccr_ray.report.explanation_plot import draw_explanations
from ccr_ray.report.highlights import MappedContribution
from ccr_ray.tracking.responder import Responder
from ccr_ray.workflows.explain import Explanations
from tests import layouts, synthetic
from tests.evaluation import problems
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
        Contribution("fur", 2, 1, 2, role="reason"),
        Contribution("grass", 3, 0, 0, role="unused"),
        Contribution("wings", 1, -1, -1, role="against"),
    ],
)


@pytest.fixture(scope="module")
def base(tmp_path_factory, tiny_clip):
    folder = tmp_path_factory.mktemp("explain")
    layouts.class_folders(folder / "images", ("=cat", "dog", "fox"), {"train": 20, "test": 3})
    (folder / "concepts.txt").write_text("\n".join(PHRASES))
    ccr_ray.embed(folder / "images", out=folder / "store", options=DataOptions(encoder=tiny_clip))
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


def mapped(name, scores):
    return MappedContribution(name, 2, 1, 2, scores, scores, role="reason")


def plotted(folder, *explanations, image=None):
    file = Location.of(folder / "plot.png")
    draw_explanations(file, grounded.model(), explanations, [image] * len(explanations), Grid(8, 8))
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
        ({"rows": [0], "assume": ["red fur"], "without": ["Red fur"]}, "given to both"),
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
    assert f"no prediction, as the likeliest class is only dog ({why['probability']:.1%})" in text
    assert f"Assuming {absent}, the prediction" in text
    assert f"The total for dog goes from {why['logit']:.3f}" in text


def test_without_and_assume_give_one_prediction(model, image):
    (why,), loaded = ccr_ray.explain(model, image).images, ccr_ray.load_model(model)
    gone = why.reasons[0]
    added = next(p for p in PHRASES if p not in {part.name for part in why.concepts})
    (both,) = ccr_ray.explain(model, image, without=[gone.name], assume=[added]).images
    gain = both.assuming.logit - why.logit
    assert gain * dict(loaded.rules()[why.prediction])[added] > 0
    assert both.corrected.logit == pytest.approx(why.logit - gone.contribution + gain, abs=1e-4)
    text = in_words(Explanations([both], None, None))
    assert f"Without {gone.name} and assuming {added}, the prediction" in text
    assert text.count(", the prediction") == 1


@pytest.fixture
def doubtful(tmp_path):
    """For its one image, "lobes" scores −0.6 and has a weight of −5, so it adds the most."""
    axes = np.eye(3)
    model = problems.model(["lobes", "granules", "rim"], axes, axes, k=3)
    weights = torch.tensor([[-5.0, 0], [2, 0], [1, 0]])
    changes = {"weights": weights, "unconfirmed": ["granules"], "names_doubtful": True}
    save_model(dataclasses.replace(model, **changes), Location.of(tmp_path / "model"))
    x = np.array([[-0.6, 0.64, 0.48]])
    np.savez(
        tmp_path / "x.npz", train_x=-x, train_y=[1], test_x=x, test_y=[0], classes=model.classes
    )
    return tmp_path / "model", tmp_path / "x.npz"


def test_an_absent_concept_is_no_reason_anywhere(doubtful, tmp_path):
    model, data = doubtful
    result = ccr_ray.explain(model, data=data, rows=[0], plot=tmp_path / "why.svg")
    (why,), plot = result.images, (tmp_path / "why.svg").read_text()
    assert [part.role for part in why.concepts] == ["absent", "reason", "reason"]
    assert sum(part.contribution for part in why.concepts) == pytest.approx(why.logit)
    assert re.search(r"Reasons:.*granules.*rim.*Absent.*lobes", in_words(result), re.DOTALL)
    assert ("lobes" in plot, "absent concepts (1)" in plot, "+3.00" in plot) == (False, True, True)
    ccr_ray.predict(model, data, out=tmp_path / "out.jsonl", split="test")
    assert json.loads((tmp_path / "out.jsonl").read_text())["concepts"] == "granules; rim"
    assert ccr_ray.evaluate(model, data).reasons_per_image == 2


def test_an_unconfirmed_reason_is_marked_everywhere(doubtful, tmp_path):
    model, data = doubtful
    text = explained(model, "--data", data, "--row", 0, "--plot", tmp_path / "why.svg")
    assert text.startswith("The concept names cannot be trusted")
    assert "granules (unconfirmed)" in text
    assert "<!-- unconfirmed -->" in (tmp_path / "why.svg").read_text()
    (why,) = json.loads(explained(model, "--data", data, "--row", 0, "--json"))["images"]
    (served,) = Responder(ccr_ray.load_model(model)).answer(np.load(data)["test_x"])
    for parts in (why["concepts"], served["concepts"]):
        assert [part["unconfirmed"] for part in parts] == [False, True, False]
    rules = CliRunner().invoke(app, ["rules", str(model)]).stdout
    assert "granules (2.00, unconfirmed); rim (1.00);" in rules
    ccr_ray.predict(model, data, out=tmp_path / "out.jsonl", split="test")
    assert json.loads((tmp_path / "out.jsonl").read_text())["unconfirmed"] == "granules"
    classifier = ccr_ray.ConceptClassifier.load(model)
    for view in (classifier.rules(), classifier.explain(np.load(data)["test_x"])):
        frame = view.to_frame()
        assert frame["concept"][frame["unconfirmed"]].tolist() == ["granules"]
        assert re.search(r"granules \(\S+, unconfirmed\)", repr(view))
        assert re.search("cannot be trusted.*granules.*unconfirmed", view._repr_html_(), re.DOTALL)


def test_where_maps_each_concept_over_the_upright_image(model, tiny_clip, tmp_path):
    upright, exif = layouts.make_image(1, 0, 64).crop((0, 0, 32, 64)), Image.Exif()
    exif[0x0112] = 6  # to be turned a quarter clockwise
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    text = explained(model, tmp_path / "turned.png", "--where", "--json")
    (why,), loaded = json.loads(text)["images"], ccr_ray.load_model(model)
    scores = loaded.scores(cpu_encoder(tiny_clip).encode_regions([upright])[1][0])
    for part in why["concepts"]:
        assert np.shape(part["map"]) == (32, 16)
        expected = scores[:, loaded.concepts.index(part["name"])]
        np.testing.assert_allclose(np.ravel(part["regions"]), expected, atol=1e-4)
    assert any(np.any(part["map"]) for part in why["concepts"])


def test_where_needs_images(tmp_path):
    data, concepts = synthetic.write(tmp_path)
    ready = ccr_ray.train(data, concepts=concepts, out=tmp_path / "m", settings=QUICK).model
    with pytest.raises(InputError, match=r"needs the image test\[0\]"):
        ccr_ray.explain(ready, data=data, rows=[0], where=True)


def test_words_lead_with_the_reasons():
    lines = [line.split()[0] for line in words().partition("\n\n")[0].splitlines()]
    assert lines == [
        "a.png:",
        "Reasons:",
        "fur",
        "Against:",
        "wings",
        "(bias)",
        "(total)",
        "Found,",
    ]
    assert "not in the rule for dog: grass\n" in words()
    assert "bias decides" in words(bias_decides=True)
    assert "Only a guess" in words(concepts=[], no_concept=True, bias_decides=True)
    assert "Unfamiliar" in words(unfamiliar=True)
    corner = mapped("fur", [[0, 0, 1], [0, 0, 0]])
    assert "fur (top right)" in words(concepts=[corner])


def test_many_images_make_a_grid(tmp_path):
    height, width, _ = plotted(tmp_path, *[WHY] * 8, image=layouts.make_image(0, 0)).shape
    assert 0.5 < width / height < 2


def test_the_overlay_keeps_the_hot_region_bright(tmp_path):
    left = mapped("fur", np.tile([1, 1, 0, 0, 0, 0, 0, 0], (8, 1)).tolist())
    why, red = dataclasses.replace(WHY, concepts=[left]), Image.new("RGB", (64, 64), "red")
    pixels = plotted(tmp_path, why, image=red).astype(int)
    pixels = pixels[:, pixels.shape[1] * 42 // 100 :]  # right of the plain image
    reddish = (pixels[..., 0] > 2 * pixels[..., 1]) & (pixels[..., 1] < 10)
    row = np.flatnonzero(reddish.any(axis=1))[-10]  # near the foot of the overlay
    across = pixels[row, reddish[row], 0]
    assert across[len(across) // 10] > 240
    assert across[len(across) // 2 :].max() < 200


def test_chinese_and_japanese_are_drawn_or_the_font_is_named(tmp_path, caplog, monkeypatch):
    def drawn(name):
        return plotted(tmp_path, dataclasses.replace(WHY, concepts=[mapped(name, [[1]])]))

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
    part = mapped(phrase, [[0, 1], [0, 0]])
    why, file = dataclasses.replace(WHY, concepts=[part]), Location.of(tmp_path / "plot.svg")
    draw_explanations(file, grounded.model(), [why], [layouts.make_image(0, 0)], Grid(2, 2))
    written = re.findall(r"word\d+", file.read_bytes().decode())
    assert written == 2 * phrase.split()  # at its bar, and under its map


@pytest.fixture(scope="module")
def grounded_model(base, tiny_clip):
    """The written-down model on tiny_clip's regions, with cuts that a third of images pass."""
    encoder, planted = cpu_encoder(tiny_clip), grounded.model()
    images = [Image.open(file).convert("RGB") for file in sorted(base.glob("images/test/*/*"))]
    regions = encoder.encode_regions(images)[1]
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
    assert result["concept_notes"]["a tabby cat"]["restates"] == "cat"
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


def test_an_image_with_no_concept_is_called_a_guess(grounded_model, image, tmp_path, caplog):
    loaded = ccr_ray.load_model(grounded_model)
    save_model(dataclasses.replace(loaded, cuts=loaded.cuts + 2), Location.of(tmp_path / "strict"))
    text = explained(tmp_path / "strict", image, "--where", "--plot", tmp_path / "why.svg")
    assert "Only a guess: no concept is present" in text
    assert "Only a guess" in (tmp_path / "why.svg").read_text()
    ccr_ray.predict(tmp_path / "strict", image.parent, out=tmp_path / "out.jsonl")
    assert "No concept is present in 3 of the 3" in caplog.text
