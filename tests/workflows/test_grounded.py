"""The commands under `grounded`, on drawn images whose content is known."""

import csv
import logging

import numpy as np
import pytest
from PIL import Image

import ccr_ray
from ccr_ray import DataOptions, InputError, SweepOptions
from ccr_ray.data.concepts import read_concepts
from ccr_ray.embedding.encoders.vocabulary import vocabulary
from ccr_ray.inputs import loading
from ccr_ray.sweep.space import space_for
from tests.layouts import write
from tests.sweeps import mlflow_runs

COLOURS = {"red": (220, 20, 20), "blue": (20, 20, 220)}
QUICK = {"epochs": 1, "min_batches": 2}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, tiny_clip):
    """A store of grey images with a square in their class's colour, the list, and the labels."""
    folder, rng = tmp_path_factory.mktemp("squares"), np.random.default_rng(0)
    labels = [("image", "concept", "present")]
    for split, count in (("train", 30), ("test", 10)):
        for name, colour in COLOURS.items():
            for number in range(count):
                pixels, (top, left) = (
                    rng.integers(110, 140, (32, 32, 3), np.uint8),
                    16 * rng.integers(2, size=2),
                )
                pixels[top : top + 16, left : left + 16] = colour
                write(
                    folder / (file := f"photos/{split}/{name}/{number}.png"),
                    Image.fromarray(pixels),
                )
                labels += [(file, f"a {other} square", int(other == name)) for other in COLOURS]
    with open(folder / "labels.csv", "w", newline="") as table:
        csv.writer(table).writerows(labels)
    (folder / "list.txt").write_text("a red square\na blue square\n")
    options = DataOptions(encoder=tiny_clip)
    ccr_ray.embed(folder / "photos", out=folder / "store", regions=True, options=options)
    return folder / "store", folder / "list.txt", folder / "labels.csv"


def test_a_training_says_what_it_uses_and_is_taught_by_training_images_only(
    inputs, tmp_path, caplog
):
    store, concepts, labels = inputs
    given = {"concepts": concepts, "concept_labels": labels}
    with caplog.at_level(logging.INFO, "ccr_ray"):
        result = ccr_ray.train(store, out=tmp_path, settings=QUICK, **given)
    assert caplog.messages[0] == "Recipe: grounded (the default for these inputs)."
    assert caplog.messages[1].startswith("Encoder: local-dir:")
    taught = ccr_ray.load_model(tmp_path).taught["a red square"]
    assert (len(taught), {name.split("/")[0] for name in taught}) == (54, {"train"})
    again = ccr_ray.evaluate(tmp_path, store, concept_labels=labels)
    assert again.true_concepts == result.test.true_concepts is not None
    # Here the class says exactly what an image shows.
    assert again.true_concepts_by_class == again.true_concepts
    assert ccr_ray.evaluate(tmp_path, store).true_concepts is None
    assert (tmp_path / "report.html").is_file()


@pytest.mark.slow
def test_a_sweep_without_a_list_shows_its_patterns_and_resumes(
    inputs, tmp_path, ray_instance, monkeypatch
):
    monkeypatch.setattr(loading, "vocabulary", lambda: vocabulary()[:200])
    sweep = SweepOptions(tracking_uri=f"sqlite:///{tmp_path}/mlflow.db", folds=2, concurrency=1)
    given = {"out": tmp_path / "sweep", "space": "grounded", "settings": QUICK, "sweep": sweep}
    result = ccr_ray.tune(inputs[0], trials=1, **given)
    assert result.best.test.accuracy > 0.9
    model = ccr_ray.load_model(result.best.model)
    assert all(crop.jpeg for pattern in model.patterns.values() for crop in pattern.crops)
    if phrases := set(model.concepts) - set(model.patterns):
        assert set(read_concepts(tmp_path / "sweep/concepts.txt").names) == phrases
    assert "test_named_share" in mlflow_runs(tmp_path / "sweep")[1].data.metrics
    assert ccr_ray.tune(inputs[0], trials=1, **given).best.val == result.best.val
    with pytest.raises(InputError, match="Cannot resume"):
        ccr_ray.tune(inputs[0], concepts=inputs[1], trials=2, **given)


@pytest.mark.slow
def test_a_saved_model_is_compared_as_it_is(inputs, tmp_path, ray_instance):
    store, concepts, labels = inputs
    trained = ccr_ray.train(
        store, concepts=concepts, out=tmp_path / "m", settings=QUICK, concept_labels=labels
    )
    (tmp_path / "space.yaml").write_text(
        "recipe: grounded\nfixed: {epochs: 1, min_batches: 2}\nsearch: {radius: {choices: [0.3]}}"
    )
    result = ccr_ray.compare(
        store,
        model=trained.model,
        concept_labels=labels,
        out=tmp_path / "c",
        space=tmp_path / "space.yaml",
        **{"max_concepts": 2, "seeds": 1, "trials": 1},
        tracking_uri=f"sqlite:///{tmp_path}/mlflow.db",
    )
    mine = result.measured["model"].test
    assert (mine.accuracy, mine.true_concepts) == (
        trained.test.accuracy,
        trained.test.true_concepts,
    )
    assert "| Your model |" in (tmp_path / "c/comparison.md").read_text()


def test_a_users_list_gets_no_patterns_unless_they_are_asked_for():
    def discover(concepts, settings):
        space = space_for("grounded", concepts, settings, DataOptions())
        return space.fixed.get("discover", "searched")

    assert discover(None, None) == "searched"
    assert (discover("list.txt", None), discover("list.txt", {"discover": 1})) == (0, 1)
