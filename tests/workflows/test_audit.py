import csv
import json
import re

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

from ccr_ray import DataOptions, train
from ccr_ray.cli import app
from ccr_ray.core.errors import InputError
from ccr_ray.method.config import recipe
from ccr_ray.method.saved import save_model
from ccr_ray.method.training import fit
from ccr_ray.workflows.audit import audit
from tests import synthetic

QUICK = {"epochs": 1, "trainer": "plain"}
SHAPE = {"noise": 2.0}
IMAGES, CONCEPTS = synthetic.arrays(**SHAPE)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    data, concepts, _ = synthetic.task(**SHAPE)
    model = fit(data, concepts, recipe(length=3, epochs=1, lr_concepts=0.01, trainer="plain"))
    save_model(model, folder / "model")
    return model, folder / "model", synthetic.write(folder, **SHAPE)[0]


def test_labels_score_detection_before_and_after_on_validation(trained, tmp_path):
    model, folder, data = trained
    shown = IMAGES["val_y"] == 2
    lines = [f"val[{row}],{int(mark)}" for row, mark in enumerate(shown)]
    (tmp_path / "labels.csv").write_text("\n".join(["image,concept 2", *lines, "test[0],1"]))
    words = ["audit", folder, data, "--out", tmp_path, "--concept-labels", tmp_path / "labels.csv"]
    said = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout

    x = synthetic.unit(IMAGES["val_x"].astype(float))
    before = roc_auc_score(shown, x @ CONCEPTS["embeddings"][2])
    after = roc_auc_score(shown, x @ model.concept_vectors[2].numpy())
    assert f"from {before:.3f} to {after:.3f}" in said
    rows = list(csv.DictReader((tmp_path / "audit.csv").read_text().splitlines()))
    assert [row["concept"] for row in rows if row["auroc_after"]] == ["concept 2"]
    assert (rows[2]["labelled_images"], rows[2]["positive_images"]) == ("100", "20")
    assert sum(float(row["firing_rate"]) for row in rows) == pytest.approx(3)


@pytest.mark.parametrize(
    ("keys", "images"), [(("train_x", "train_y", "val_x", "val_y"), 20), (("train_x",), 200)]
)
def test_it_audits_the_carved_split_or_all_of_unlabelled_data(trained, tmp_path, keys, images):
    np.savez(tmp_path / "data.npz", **{key: IMAGES[key] for key in (*keys, "classes")})
    assert audit(trained[1], tmp_path / "data.npz", out=tmp_path).images == images


def test_an_unknown_concept_is_refused_before_the_data_is_read(trained, tmp_path):
    (tmp_path / "labels.csv").write_text("image,concept\nval[0],whiskers\n")
    with pytest.raises(InputError, match="line 2: 'whiskers' is not one of the concepts"):
        audit(trained[1], "absent", out=tmp_path, concept_labels=tmp_path / "labels.csv")


def test_labels_of_no_validation_image_are_refused(trained, tmp_path):
    (tmp_path / "labels.csv").write_text("image,concept 2\ntest[0],1\n")
    with pytest.raises(InputError, match="labels no validation image"):
        audit(*trained[1:], out=tmp_path, concept_labels=tmp_path / "labels.csv")


def test_it_audits_the_models_own_split_whatever_the_seed(tmp_path):
    data, concepts = synthetic.write(tmp_path, sizes=(200,), **SHAPE)
    given = {"settings": QUICK, "options": DataOptions(seed=7, val_fraction=0.3)}
    train(data, concepts=concepts, out=tmp_path / "model", **given)
    assert audit(tmp_path / "model", data, out=tmp_path, options=DataOptions(seed=1)).images == 60
    assert (tmp_path / "audit.csv").read_text() == (tmp_path / "model/audit.csv").read_text()


def test_a_small_training_reports_the_confusions_of_cross_validation(tmp_path):
    data, concepts = synthetic.write(tmp_path, sizes=(200, 20, 20), **SHAPE)
    train(data, concepts=concepts, out=tmp_path / "model", settings=QUICK)
    html = (tmp_path / "model/report.html").read_text()
    wrong = int(re.search(r"(\d+) of 220 predictions in cross-validation are wrong", html)[1])
    cells = json.loads(re.search(r'id="data">(.*?)</script>', html)[1])["confusions"]
    counts = [times for _, _, times, _ in cells]
    assert counts == sorted(counts, reverse=True)
    assert 20 < sum(counts) <= wrong  # more than validation has images
    assert {images for *_, images in cells} == {44}
