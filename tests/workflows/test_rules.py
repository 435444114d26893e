"""The recipe `rules` on embeddings of known content, and a person's corrections to it."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import ccr_ray
from ccr_ray import DataOptions, InputError
from ccr_ray.cli import app
from ccr_ray.core.concepts import Concepts
from ccr_ray.core.problem import Rows
from ccr_ray.data.sample import unpack_sample
from ccr_ray.io.storage import Location
from ccr_ray.method.explanation import explain_embeddings
from ccr_ray.method.rules.detectors import make_detectors
from ccr_ray.method.sample import Sample
from ccr_ray.method.training_set import TrainingSet
from tests import planted
from tests.layouts import write
from tests.sweeps import rows
from tests.synthetic import unit

QUICK = {"epochs": 2}


def train(inputs, out, recipe="rules", **more):
    data, concepts = inputs
    return ccr_ray.train(data, concepts=concepts, out=out, recipe=recipe, settings=QUICK, **more)


def names(model):
    return {name: {c.name for c in rule} for name, rule in ccr_ray.rules(model).rules.items()}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return planted.write(tmp_path_factory.mktemp("planted"))


@pytest.fixture(scope="module")
def trained(inputs):
    return train(inputs, inputs[0].with_name("model"))


def test_each_rule_is_the_parts_of_its_class(trained):
    assert names(trained.model) == {
        name: {planted.PARTS[part] for part in parts} for name, parts in planted.CLASSES.items()
    }
    assert (trained.test.accuracy, trained.test.effective_concepts) == (1, 2)
    said = CliRunner().invoke(app, ["rules", trained.model]).stdout.splitlines()
    assert [line.partition(" (")[0] for line in said] == [
        "cat: whiskers",
        "bird: a beak",
        "fish: fins",
    ]


def test_exactly_what_an_image_shows_is_listed(trained):
    x, _, shown = planted.images(300, seed=9)
    codes = ccr_ray.load_model(trained.model).codes(x).numpy()
    assert codes.min() == 0
    assert ((codes > 0) == shown).mean() > 0.995


def test_an_image_of_nothing_known_is_unfamiliar_and_has_no_reason(trained):
    model = ccr_ray.load_model(trained.model)
    (why,) = explain_embeddings(model, np.eye(planted.DIM)[-1:], ["blank"], abstain_below=0.5)
    assert (why.concepts, why.bias_decides, why.unfamiliar) == ([], True, True)
    assert (why.prediction, why.probability) == (None, pytest.approx(1 / 3, abs=0.05))
    (why,) = explain_embeddings(model, np.eye(planted.DIM)[-1:], ["blank"], assume=["fins"])
    assert why.assuming.prediction == "fish"


def test_predictions_are_withheld_below_the_probability(inputs, trained, tmp_path):
    for least, withheld in ((0.5, 0), (1.0, 120)):
        file = tmp_path / f"{least}.csv"
        ccr_ray.predict(trained.model, inputs[0], out=file, split="test", abstain_below=least)
        assert sum(row["prediction"] == "" for row in rows(file)) == withheld
    assert sum(row["unfamiliar"] == "True" for row in rows(file)) < 12


def test_relevance_is_the_share_of_reasons_that_the_key_lists(inputs, trained, tmp_path):
    key = {"Cats": ["whiskers"], "bird": ["a beak", "fins"], "fish": ["Fins"]}
    (tmp_path / "key.json").write_text(json.dumps(key))
    options = DataOptions(relevance_key=str(tmp_path / "key.json"))
    result = ccr_ray.evaluate(trained.model, inputs[0], options=options)
    assert result.relevance == pytest.approx(1 / result.ael, abs=0.02)
    assert result.key_was_prior is False
    assert result.readability > 0.9  # A text model knows that whiskers mean a cat.
    (tmp_path / "key.json").write_text('{"dog": ["a tail"]}')
    with pytest.raises(InputError, match="lists none of the concepts"):
        ccr_ray.evaluate(trained.model, inputs[0], options=options)


def test_rules_and_bans_hold_and_outlast_later_edits(inputs, trained, tmp_path):
    given = {"rule": ["Fish: scales, shiny, a sail"], "forbid": ["cat: whiskers"]}
    first = ccr_ray.edit(trained.model, data=inputs[0], out=tmp_path / "a", **given).model
    second = ccr_ray.edit(first, data=inputs[0], out=tmp_path / "b", remove=["a roof"]).model
    for model in (first, second):
        assert names(model)["fish"] == {"scales, shiny", "a sail"}
        assert names(model)["cat"] == {"a mane"}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rule": ["fish"]}, "CLASS: a, b"),
        ({"rule": ["fish:"]}, "names no concept"),
        ({"rule": ["fsh: fins"]}, "no class 'fsh'"),
        ({"forbid": ["fish: fin"]}, "Did you mean 'fins'"),
        ({"rule": {"fish": planted.PARTS}}, "`rule_size` is 5"),
        ({"rule": ["fish: fins"], "forbid": ["fish: fins"]}, "both in the rule"),
        ({"erase": ["fins"]}, "cannot be told from the class"),
    ],
)
def test_a_bad_correction_is_refused(given, message, inputs, trained, tmp_path):
    with pytest.raises(InputError, match=message):
        ccr_ray.edit(trained.model, data=inputs[0], out=tmp_path, **given)


def test_erasing_a_shortcut_makes_the_model_blind_to_it(tmp_path):
    marked = ((0.9, 0.05, 0.05), (0, 1, 1), (0, 1, 1))
    inputs = planted.write(tmp_path, sizes=(300, 300, 300), marked=marked, noise=0.3, mark=3)
    settings = {"epochs": 4, "min_batches": 10, "trainer": "plain"}
    fooled = ccr_ray.train(
        inputs[0], concepts=inputs[1], out=tmp_path / "fooled", settings=settings
    )
    edit = ccr_ray.edit(fooled.model, data=inputs[0], out=tmp_path / "e", erase="A watermark")
    assert edit.before.accuracy < 0.9 < 0.95 < edit.after.accuracy
    model = ccr_ray.load_model(edit.model)
    assert "a watermark" not in model.concepts
    (pattern,) = model.erased_patterns
    assert pattern[planted.MARK] > 0.85 * pattern.norm()
    torch.testing.assert_close(model.after_erasure(pattern), 0 * pattern, atol=1e-5, rtol=0)
    with pytest.raises(InputError, match="already erased"):
        ccr_ray.edit(edit.model, data=inputs[0], out=tmp_path / "again", erase=["a watermark"])


def test_predict_marks_the_predictions_that_no_concept_supports(trained, inputs, tmp_path):
    x, _, shown = planted.images(200, seed=4)
    x[:20] = -np.load(inputs[1])["embeddings"].sum(axis=0)
    np.save(tmp_path / "x.npy", x)
    ccr_ray.predict(trained.model, tmp_path / "x.npy", out=tmp_path / "p.csv")
    marked = [row["bias_decides"] == "True" for row in rows(tmp_path / "p.csv")]
    assert marked == [n < 20 or not shown[n].any() for n in range(200)]


def test_blank_frames_and_noise_are_unfamiliar_and_training_images_are_not(tmp_path):
    unpack_sample(Location.of(tmp_path))
    inputs, rng = (tmp_path / "images/test", tmp_path / "concepts.txt"), np.random.default_rng(1)
    model = train(inputs, tmp_path / "model", options=DataOptions(encoder="lite")).model
    images = [Image.new("RGB", (90, 60), colour) for colour in ("black", "yellow", "#223")]
    images += [Image.fromarray(rng.integers(0, 256, (n, n, 3), np.uint8)) for n in (28, 500)]
    for number, image in enumerate(images):
        write(tmp_path / f"odd/{number}.png", image)
    assert [why.unfamiliar for why in ccr_ray.explain(model, tmp_path / "odd").images] == [True] * 5
    ccr_ray.predict(model, inputs[0], out=tmp_path / "known.csv")
    assert sum(row["unfamiliar"] == "True" for row in rows(tmp_path / "known.csv")) < 8


def test_with_two_classes_most_images_of_each_pass_a_cut():
    """A phrase that suits one of two classes is in half of the images, and not in a hundredth."""
    rng, y = np.random.default_rng(0), np.arange(2000) % 2
    x = unit(np.eye(200)[y] * 3 + rng.normal(size=(2000, 200)))
    data = TrainingSet(Rows(x.astype(np.float16), y, np.arange(2000)), ("a", "b"))
    listed = Concepts(tuple(map(str, range(100))), np.eye(100, 200, dtype=np.float32))
    cuts = make_detectors(
        Sample.of(data, False), listed, ccr_ray.recipe("rules")
    ).model.cuts.numpy()
    shown = x[:, :2] > cuts[:2]
    assert shown[np.arange(2000), y].mean() > 0.65
    assert shown[np.arange(2000), 1 - y].mean() < 0.02
