"""Which images `ccr evaluate` scores, and what concept labels add."""

import dataclasses
import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import ccr_ray
from ccr_ray import InputError
from ccr_ray.cli import app
from ccr_ray.method.saved import save_model
from ccr_ray.method.sketches import are_among, sketches
from tests import synthetic

IMAGES, CONCEPTS = synthetic.arrays(sizes=(200, 200), noise=2)
OLD, NEW = ((IMAGES[f"{split}_x"], IMAGES[f"{split}_y"]) for split in ("train", "val"))


def write(file, **splits):
    arrays = {f"{s}_{k}": v for s, pair in splits.items() for k, v in zip("xy", pair, strict=True)}
    np.savez(file, classes=IMAGES["classes"], **arrays)
    return file


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluate")
    data = write(folder / "data.npz", train=OLD)
    np.savez(folder / "concepts.npz", **CONCEPTS)
    given = {
        "concepts": folder / "concepts.npz",
        "settings": {"epochs": 1, "length": 4, "min_batches": 16, "trainer": "plain"},
    }
    return ccr_ray.train(data, out=folder / "model", recipe="default", **given), data


def test_the_training_data_is_scored_on_its_validation_images_unless_asked(trained):
    result, data = trained
    found = ccr_ray.evaluate(result.model, data)
    assert (found.split, found.images, found.accuracy) == ("val", 20, result.val.accuracy)
    assert ccr_ray.evaluate(result.model, data, split="all").images == 200


def test_the_training_data_is_recognised_when_another_cpu_has_rounded_it(trained, tmp_path):
    error = synthetic.unit(np.random.default_rng(0).normal(size=OLD[0].shape))
    again = write(tmp_path / "again.npz", train=(OLD[0] + 0.1 * error, OLD[1]))  # as int8 does
    found = ccr_ray.evaluate(trained[0].model, again)
    assert (found.split, found.images) == ("val", 20)


def test_other_data_of_the_same_shape_is_scored_whole(trained, tmp_path):
    found = ccr_ray.evaluate(trained[0].model, write(tmp_path / "new.npz", train=NEW))
    assert (found.split, found.images) == ("all", 200)


@pytest.mark.parametrize("split", ["train", "test"])
def test_training_images_are_left_out_wherever_they_lie(trained, tmp_path, split):
    order = np.random.default_rng(0).permutation(250)
    mixed = [np.concatenate([old, new[:50]])[order] for old, new in zip(OLD, NEW, strict=True)]
    data = write(tmp_path / "mixed.npz", **{"train": NEW, split: mixed})
    found = ccr_ray.evaluate(trained[0].model, data)
    assert (found.split, found.images) == ("unseen", 20 + 50)


def test_training_images_alone_are_refused(trained, tmp_path):
    learned = are_among(OLD[0], ccr_ray.load_model(trained[0].model).training_sketches, None)
    data = write(tmp_path / "old.npz", train=[array[learned] for array in OLD])
    with pytest.raises(InputError, match="learned from all 180"):
        ccr_ray.evaluate(trained[0].model, data)


def test_a_model_without_sketches_still_finds_its_validation_images(trained, tmp_path):
    model = dataclasses.replace(ccr_ray.load_model(trained[0].model), training_sketches=None)
    save_model(model, tmp_path / "model")
    assert ccr_ray.evaluate(tmp_path / "model", trained[1]).images == 20


@pytest.mark.parametrize(("precision", "error"), [("float32", 3e-4), ("bfloat16", 5e-3)])
def test_a_sketch_outlasts_rounding_and_tells_like_images_apart(precision, error):
    rng = np.random.default_rng(0)
    x = synthetic.unit(1 + 0.2 * rng.normal(size=(4000, 64)))  # Any two have a cosine of 0.96.
    again = (x + error * synthetic.unit(rng.normal(size=x.shape))).astype(np.float16)
    found = are_among(again, sketches(x[:2000].astype(np.float16)), precision)
    assert found[:2000].all()
    assert found[2000:].mean() < 0.005


def test_concept_labels_add_interventions_and_each_concepts_figures(trained, tmp_path):
    result, data = trained
    shown = OLD[1][:, None] == np.arange(5)  # Concept i was drawn near class i.
    rows = (f"train[{at}],{','.join(map(str, row))}" for at, row in enumerate(shown.astype(int)))
    labels = tmp_path / "labels.csv"
    labels.write_text("\n".join([",".join(["image", *CONCEPTS["names"][:5]]), *rows]))
    words = ["evaluate", result.model, str(data), "--concept-labels", str(labels), "--split"]
    found = json.loads(CliRunner().invoke(app, [*words, "train", "--json"]).stdout)
    assert [point["corrected"] for point in found["interventions"]] == list(range(6))
    first, last = (found["interventions"][at]["accuracy"] for at in (0, -1))
    assert found["accuracy"] == first < last
    assert {c["present"] + c["absent"] for c in found["by_concept"].values()} == {180}
    auroc = roc_auc_score(shown[:, 0], ccr_ray.load_model(result.model).scores(OLD[0])[:, 0])
    text = CliRunner().invoke(app, [*words, "all"]).stdout
    (line,) = (line for line in text.splitlines() if line.startswith("concept 0"))
    assert line.split()[2:4] + line.split()[-1:] == ["40", "160", f"{auroc:.2f}"]
    assert "Concepts corrected  Accuracy" in text


def test_what_the_class_alone_gives_is_not_learned_from_the_scored_images(trained, tmp_path):
    result, data = trained
    learned = are_among(OLD[0], ccr_ray.load_model(result.model).training_sketches, None)
    rows = (f"train[{at}]{f',{int(seen)}' * 40}" for at, seen in enumerate(learned))
    labels = tmp_path / "labels.csv"
    labels.write_text("\n".join([",".join(["image", *CONCEPTS["names"]]), *rows]))
    found = ccr_ray.evaluate(result.model, data, concept_labels=labels)
    assert (found.true_reasons, found.true_reasons_by_class) == (0, 1)
