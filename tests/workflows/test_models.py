"""Training one model on images, and then using it."""

import base64
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from mlflow.exceptions import MlflowException
from PIL import Image

import ccr_ray
from ccr_ray import DataOptions, InputError
from ccr_ray.tracking.responder import Responder
from tests import layouts, synthetic
from tests.sweeps import rows

PHRASES = ["red fur", "green fur", "blue fur", "=cmd|' /c calc'!A1", "a = b", "$x^$ <b>"]
QUICK = {"epochs": 3, "length": 4, "min_batches": 8, "trainer": "plain"}


@pytest.fixture(scope="module")
def base(tmp_path_factory, tiny_clip):
    folder = tmp_path_factory.mktemp("models")
    layouts.class_folders(folder / "images", ("=cat", "dog", "fox"), {"train": 20, "test": 3})
    (folder / "concepts.txt").write_text("\n".join(PHRASES))
    ccr_ray.embed(folder / "images", out=folder / "store", options=DataOptions(encoder=tiny_clip))
    return folder


@pytest.fixture(scope="module")
def trained(base):
    options = DataOptions(seed=3, val_fraction=0.3)
    given = {"concepts": base / "concepts.txt", "settings": QUICK, "options": options}
    return ccr_ray.train(base / "store", out=base / "model", **given)


@pytest.fixture
def image(base):
    return sorted((base / "images/test/dog").iterdir())[0]


def test_evaluate_finds_the_splits_of_training_again(base, trained):
    assert trained.test.accuracy == 1
    for split, images, expected in (("val", 18, trained.val), (None, 9, trained.test)):
        got = ccr_ray.evaluate(trained.model, base / "images", split=split)
        assert (got.images, got.text_drift) == (images, pytest.approx(expected.text_drift))


def test_labels_match_by_name(base, trained, tmp_path, caplog):
    for source, name in (("fox", "fox"), ("dog", "aardvark")):
        shutil.copytree(base / "images/test" / source, tmp_path / name)
    result = ccr_ray.evaluate(trained.model, tmp_path)
    assert (result.split, result.images, result.accuracy) == ("all", 3, 1)
    assert "aardvark" in caplog.text


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_predictions_in_each_format(suffix, base, trained, tmp_path):
    file = tmp_path / f"out{suffix}"
    assert ccr_ray.predict(trained.model, base / "store", out=file, split="test").rows == 9
    read = {".csv": pd.read_csv, ".jsonl": lambda f: pd.read_json(f, lines=True)}
    table = read.get(suffix, pd.read_parquet)(file)
    cat = "'=cat" if suffix == ".csv" else "=cat"
    assert table["prediction"].tolist() == [cat] * 3 + ["dog"] * 3 + ["fox"] * 3
    with pytest.raises(InputError, match="--overwrite"):
        ccr_ray.predict(trained.model, base / "store", out=file)


def test_one_unlabelled_image(trained, image, tmp_path):
    ccr_ray.predict(trained.model, image, out=tmp_path / "out.csv")
    assert [(row["label"], row["prediction"]) for row in rows(tmp_path / "out.csv")] == [
        ("", "dog")
    ]
    with pytest.raises(InputError, match="no labels"):
        ccr_ray.evaluate(trained.model, image)


def test_an_edit_equals_training_on_the_edited_list(base, trained, tmp_path):
    original = (base / "model/weights.safetensors").read_bytes()
    edits = {"remove": ["red fur"], "add": ["a tail"], "reword": ["a = b=c = d"]}
    result = ccr_ray.edit(trained.model, data=base / "store", out=tmp_path / "edited", **edits)
    phrases = [*PHRASES[1:4], "c = d", PHRASES[5], "a tail"]
    (tmp_path / "list.txt").write_text("\n".join(phrases))
    options = DataOptions(seed=3, val_fraction=0.3)
    given = {"concepts": tmp_path / "list.txt", "settings": QUICK, "options": options}
    fresh = ccr_ray.train(base / "store", out=tmp_path / "fresh", **given)
    edited = ccr_ray.load_model(result.model)
    assert edited.concepts == phrases
    expected = ccr_ray.load_model(fresh.model).weights
    torch.testing.assert_close(edited.weights, expected, atol=0.02, rtol=0)
    assert (result.before, result.after.accuracy) == (trained.val, fresh.val.accuracy)
    assert np.mean([change.after for change in result.classes]) == result.after.balanced_accuracy
    assert (base / "model/weights.safetensors").read_bytes() == original


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "Nothing to edit"),
        ({"add": ["red fur"]}, "twice"),
        ({"remove": PHRASES}, "needs 1 to"),
        ({"reword": ["red fur"]}, "OLD=NEW"),
        ({"remove": ["red fur"], "out": "link", "overwrite": True}, "is the original"),
    ],
)
def test_a_bad_edit_is_refused(given, message, base, trained, tmp_path):
    (tmp_path / "link").symlink_to(trained.model)
    out = tmp_path / given.get("out", "edited")
    with pytest.raises(InputError, match=message):
        ccr_ray.edit(trained.model, data=base / "store", **given | {"out": out})


def test_ready_embeddings_are_edited_with_ready_concepts(tmp_path):
    data, concepts = synthetic.write(tmp_path)
    model = ccr_ray.train(data, concepts=concepts, out=tmp_path / "a", settings=QUICK).model
    np.savez(tmp_path / "more.npz", names=["new"], embeddings=np.ones((1, 24)))
    ccr_ray.edit(model, data=data, out=tmp_path / "b", add_from=tmp_path / "more.npz")
    assert json.loads((tmp_path / "b/config.json").read_text())["concepts"][-1] == "new"
    with pytest.raises(InputError, match="--encoder"):
        ccr_ray.edit(model, data=data, out=tmp_path / "c", add=["a phrase"])


def test_a_served_model_takes_each_form_of_request(trained, image):
    model = ccr_ray.load_model(trained.model)
    responder, text = Responder(model), base64.b64encode(image.read_bytes()).decode()
    for request in (
        [text],
        [f"data:image/png;base64,{text}"],
        [image.read_bytes()],
        [Image.open(image)],
        {"image": np.array([text])},
        [{"image": text}],
        pd.DataFrame({"image": [text]}),
    ):
        assert [answer["prediction"] for answer in responder.answer(request)] == ["dog"]
    x = model.text_vectors[:2].numpy()
    for request in (x, x.tolist(), pd.DataFrame(x), pd.DataFrame({"embedding": list(x)})):
        logits = [answer["logit"] for answer in responder.answer(request)]
        assert logits == pytest.approx(model.logits(x).amax(dim=1).tolist())
    for request in ([str(image)], [[1.0, 2.0]], {"pixels": [1]}):
        with pytest.raises(MlflowException) as refusal:
            responder.answer(request)
        assert refusal.value.get_http_status_code() == 400


def test_changed_data_warns_that_validation_is_another_split(base, trained, tmp_path, caplog):
    ccr_ray.evaluate(trained.model, base / "images", split="val")
    assert "too good" not in caplog.text
    fewer = shutil.copytree(base / "images", tmp_path / "images")
    next((fewer / "train/dog").iterdir()).unlink()
    ccr_ray.evaluate(trained.model, fewer, split="val")
    assert "too good" in caplog.text


def test_val_stands_in_for_a_test_split_without_labels(tmp_path):
    data, concepts = synthetic.write(tmp_path, sizes=(200, 70, 30))
    np.savez(data, **{key: v for key, v in np.load(data).items() if key != "test_y"})
    trained = ccr_ray.train(data, concepts=concepts, out=tmp_path / "m", settings=QUICK)
    evaluated = ccr_ray.evaluate(trained.model, data)
    assert (evaluated.images, evaluated.accuracy) == (70, trained.test.accuracy)
