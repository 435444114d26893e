"""`ConceptClassifier` on embeddings of known content."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.utils.estimator_checks import parametrize_with_checks

import ccr_ray
from ccr_ray import ConceptClassifier, InputError
from ccr_ray.estimator import fitting
from tests import planted
from tests.synthetic import unit

QUICK = {"epochs": 1}
NAMES = np.array(list(planted.CLASSES))
PHRASES = planted.PARTS + planted.NEVER_SHOWN
X, Y, SHOWN = planted.images(90, seed=0)
NEW_X, NEW_Y, NEW_SHOWN = planted.images(90, seed=1)


@pytest.fixture
def classifier(ready_concepts):
    return ConceptClassifier(ready_concepts, **QUICK)


def in_regions(shown, seed):
    """Images x 9 regions x dim, in which each part that is shown fills two regions."""
    rng, axes = np.random.default_rng(seed), np.eye(planted.DIM)
    x = axes[-1] + 0.05 * rng.normal(size=(len(shown), 9, planted.DIM))
    for row, part in np.argwhere(shown):
        x[row, 3 * (part % 2) + np.arange(2)] += axes[part]
    return x / np.linalg.norm(x, axis=2, keepdims=True)


CANNOT_APPLY = {"check_estimators_dtypes": "Its integers have a row of zeros, which is refused."}


@parametrize_with_checks(
    [ConceptClassifier(**QUICK)], expected_failed_checks=lambda _: CANNOT_APPLY, xfail_strict=True
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("dtype", [np.float16, np.int8, object])
def test_embeddings_may_have_any_type_and_length(classifier, dtype):
    classifier.fit((100 * X).astype(dtype), Y)
    assert classifier.score((50 * NEW_X).astype(dtype), NEW_Y) > 0.95


def test_each_rule_is_the_parts_of_its_class(classifier):
    classifier.fit(X, NAMES[Y])
    rules = classifier.rules().to_frame().groupby("class")["concept"].agg(set).to_dict()
    assert rules == {c: {planted.PARTS[p] for p in parts} for c, parts in planted.CLASSES.items()}
    assert classifier.score(NEW_X, NAMES[NEW_Y]) > 0.97
    codes = classifier.set_output(transform="pandas").transform(NEW_X)
    assert list(codes.columns) == PHRASES
    assert ((codes["whiskers"] > 0) == NEW_SHOWN[:, 0]).mean() > 0.95


def test_every_row_teaches(classifier):
    mean = classifier.fit(X, Y).model_.training_mean
    np.testing.assert_allclose(mean, X.astype(float).mean(axis=0), atol=1e-4)


def test_probabilities_are_calibrated_on_rows_that_were_held_out(classifier, monkeypatch):
    """The labels are random, so a model that is judged on its own rows would be too sure."""
    monkeypatch.setattr(fitting, "FEW_IMAGES", 100)
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 60, planted.DIM)), rng.integers(0, 2, 60)
    classifier.set_params(recipe="default", epochs=50, radius=1, lr_concepts=0.02)
    classifier.set_params(settings={"min_batches": 4, "trainer": "plain"}).fit(x[0], y)
    assert classifier.score(x[0], y) > 0.9
    assert classifier.predict_proba(x[1]).max(axis=1).mean() < 0.65


@pytest.mark.parametrize(
    "labels",
    [
        np.array([30, -1, 7], np.int16),
        np.array([True, False, False]),
        np.array([2.0, 10.0, 1.0]),
        np.array(["10", "9", "=été <b>"]),
        np.array(["a", "a ", ""], object),
        pd.Series([5, 3, 4], dtype="Int64"),
        pd.Series([True, False, False], dtype="boolean"),
        pd.Series(["z", "y", "x"], dtype="category"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_keep_their_type_through_save_and_load(classifier, labels, tmp_path):
    expected = [labels.tolist()[number] for number in NEW_Y]
    classifier.fit(X, labels[Y]).save(tmp_path)
    for fitted in (classifier, ConceptClassifier.load(tmp_path)):
        predicted = fitted.predict(NEW_X).tolist()
        assert np.mean([a == b for a, b in zip(predicted, expected, strict=True)]) > 0.95
        assert set(map(type, predicted)) == set(map(type, expected))
        assert fitted.classes_.tolist() == sorted(set(expected))


def test_a_model_is_overwritten_only_when_asked_and_takes_no_stale_labels(classifier, tmp_path):
    classifier.fit(X, Y).save(tmp_path / "model")
    with pytest.raises(InputError, match="already holds"):
        classifier.save(tmp_path / "model")
    data, concepts = planted.write(tmp_path)
    ccr_ray.train(
        data,
        concepts=concepts,
        out=tmp_path / "model",
        recipe="rules",
        settings={"epochs": 1},
        overwrite=True,
    )
    assert ConceptClassifier.load(tmp_path / "model").classes_.tolist() == sorted(NAMES)


def test_a_loaded_model_gives_the_commands_predictions_in_sorted_columns(tmp_path):
    data, concepts = planted.write(tmp_path, noise=0.5)
    trained = ccr_ray.train(
        data,
        concepts=concepts,
        out=tmp_path / "m",
        settings={"epochs": 2, "min_batches": 4, "trainer": "plain"},
    )
    ccr_ray.predict(trained.model, data, out=tmp_path / "p.jsonl", split="test")
    rows = pd.DataFrame(map(json.loads, (tmp_path / "p.jsonl").read_text().splitlines()))
    loaded, x = ConceptClassifier.load(trained.model), np.load(data)["test_x"]
    assert loaded.model_.classes == ["cat", "bird", "fish"]
    assert loaded.predict(x).tolist() == rows["prediction"].tolist()
    columns = np.searchsorted(loaded.classes_, rows["prediction"])
    chances = loaded.predict_proba(x)
    np.testing.assert_allclose(chances[np.arange(len(x)), columns], rows["probability"], atol=1e-4)
    assert log_loss(rows["label"], chances) < np.log(3)
    assert (loaded.decision_function(x).argmax(axis=1) == columns).all()


def test_a_grid_searches_it_inside_a_pipeline(classifier):
    pipeline = make_pipeline(Normalizer(), classifier)
    grid = {"conceptclassifier__rule_size": [1, 2], "conceptclassifier__radius": [0.05]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, Y)
    params = search.best_estimator_[-1].model_.params
    assert params.radius == 0.05
    assert params.rule_size == search.best_params_["conceptclassifier__rule_size"]
    assert pickle.loads(pickle.dumps(search)).score(NEW_X, NEW_Y) > 0.95
    on_codes = make_pipeline(classifier, LogisticRegression())
    assert on_codes.fit(X, Y).score(NEW_X, NEW_Y) > 0.95


def test_without_concepts_or_an_encoder_it_discovers_patterns_inside_each_fold():
    classifier = ConceptClassifier(**QUICK).fit(X, Y)
    assert classifier.score(NEW_X, NEW_Y) > 0.95
    assert set(classifier.rules().to_frame()["source"]) == {"discovered"}
    rng = np.random.default_rng(0)
    noise, labels = unit(rng.normal(size=(200, 256))), np.arange(200) % 2
    assert cross_val_score(clone(classifier), noise, labels, cv=2).mean() < 0.6


def test_embeddings_of_regions_get_the_recipe_grounded(classifier):
    classifier.fit(torch.tensor(in_regions(SHOWN, 0), requires_grad=True), Y)
    assert classifier.model_.takes_regions
    assert classifier.score(list(in_regions(NEW_SHOWN, 1)), NEW_Y) > 0.95
    with pytest.raises(InputError, match="these are pooled"):
        classifier.predict(NEW_X)
    with pytest.raises(InputError, match="4 regions"):
        classifier.predict(in_regions(NEW_SHOWN, 1)[:, :4])


@pytest.mark.parametrize("rows", [3, 4])
@pytest.mark.parametrize("regions", [False, True])
def test_a_row_or_two_a_class_is_enough(classifier, rows, regions):
    x = in_regions(SHOWN, 0) if regions else X
    assert classifier.set_params(epochs=2).fit(x[:rows], Y[:rows]).score(x, Y) > 0.8


@pytest.mark.parametrize("form", ["array", "masked", "frame", "indexed", "long", "file"])
def test_concept_labels_follow_their_rows_into_each_fold(classifier, form, tmp_path):
    names = [f"part-{at}" for at in range(len(X))]
    cells = np.where(np.random.default_rng(0).random(SHOWN.shape) < 0.5, SHOWN, np.nan)
    wide = pd.DataFrame(cells, pd.Index(names, name="image"), PHRASES)
    long = wide.reset_index().melt("image", var_name="concept", value_name="present")
    long.to_csv(tmp_path / "labels.csv", index=False)
    given = {
        "array": cells,
        "masked": np.ma.array(SHOWN, mask=np.isnan(cells)),
        "frame": wide.reset_index(drop=True).astype("boolean").iloc[:, ::-1],
        "indexed": wide.iloc[::-1].reindex([*names[::-1], "another part"]),
        "long": long,
        "file": tmp_path / "labels.csv",
    }[form]
    folds = cross_validate(
        classifier,
        pd.DataFrame(X, names),
        Y,
        cv=2,
        params={"concept_labels": given},
        return_estimator=True,
        return_indices=True,
        error_score="raise",
    )
    for fitted, rows in zip(folds["estimator"], folds["indices"]["train"], strict=True):
        expected = {name: wide[name].iloc[rows].dropna().astype(bool).to_dict() for name in PHRASES}
        assert fitted.model_.taught == expected


def test_a_table_as_long_as_x_reaches_each_fold_from_the_constructor_and_names_the_concepts():
    x = pd.DataFrame(X, [f"part-{at}" for at in range(len(X))])
    table = pd.DataFrame(SHOWN[:, :6], x.index, PHRASES[:6]).sample(frac=1, random_state=0)
    alone = ConceptClassifier(recipe="rules", epochs=1)
    with pytest.raises(InputError, match="Pass it to the constructor"):
        cross_validate(alone, x, Y, cv=2, params={"concept_labels": table}, error_score="raise")
    alone.set_params(concept_labels=table)
    folds = cross_validate(alone, x, Y, cv=2, return_estimator=True, return_indices=True)
    for fitted, rows in zip(folds["estimator"], folds["indices"]["train"], strict=True):
        assert fitted.model_.concepts == PHRASES[:6]
        assert fitted.model_.taught == table.loc[x.index[rows]].to_dict()


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (SHOWN[:5], "5 rows and X has 90"),
        (SHOWN[:, :2], "2 columns, and there are 10 concepts"),
        (pd.DataFrame({"wiskers": SHOWN[:, 0]}), "Did you mean 'whiskers'"),
        (pd.DataFrame({"whiskers": [0.5] * 90}), "`concept_labels`, row 1.*'0.5' does not say"),
        ("labels.csv", "the rows of X have no names"),
    ],
)
def test_bad_concept_labels_are_refused(classifier, labels, message):
    with pytest.raises(InputError, match=message):
        classifier.fit(X, Y, labels)


@pytest.mark.parametrize(
    ("params", "x", "y", "message"),
    [
        ({}, "photos/", Y, "give its files"),
        ({}, X, Y[1:], "90 rows and y has 89"),
        ({}, X, [None, *NAMES[Y[1:]]], "Row 0 of y has no label"),
        ({}, X, ["a", "b", float("nan")] * 30, "Row 2 of y has no label"),
        ({}, X, ["a", "b", 1] * 30, "all strings, or all whole numbers"),
        ({}, X * (np.arange(90) != 7)[:, None], Y, "Row 7 of X has an embedding of all zeros"),
        ({}, np.zeros((90, 90, 3), np.uint8), Y, "a single image"),
        ({}, X, 0 * Y, "only one class"),
        ({}, X[:, :8], Y, "width 8, but those of `concepts` have width 48"),
        ({}, pd.DataFrame({"path": "a.png", "size": Y}), Y, "only the column of images"),
        ({}, ["a.png"] * 90, Y, "which encoder made the vectors of `concepts`"),
        ({"concepts": ["fur"]}, X, Y, "which encoder made the vectors of X"),
        ({"concepts": ["fur", 3]}, X, Y, "item 1: 3 is not a phrase"),
        ({"concepts": []}, X, Y, "holds no concepts"),
        ({"concepts": None, "recipe": "paper"}, X, Y, "There are no concepts"),
        ({"recipe": "grounded"}, X, Y, "`grounded` takes images"),
        ({"radius": -1}, X, Y, "`radius` must be"),
        ({"settings": {"epoch": 3}}, X, Y, "Did you mean 'epochs'"),
    ],
)
def test_bad_input_is_refused_with_its_cause(classifier, params, x, y, message):
    with pytest.raises(InputError, match=message):
        classifier.set_params(**params).fit(x, y)


def test_the_contributions_and_the_bias_add_up_to_the_logit(classifier):
    frame = classifier.fit(X, Y).explain(NEW_X).to_frame()
    by_row = frame.groupby("row")
    logits = by_row["contribution"].sum() + by_row["bias"].first()
    np.testing.assert_allclose(logits, classifier.decision_function(NEW_X).max(axis=1), atol=1e-4)
    assert by_row["prediction"].first().tolist() == classifier.predict(NEW_X).tolist()
    assert set(classifier.explain(NEW_X)[3:5].to_frame()["row"]) == {3, 4}


@pytest.mark.parametrize(
    "call",
    [
        lambda out: ccr_ray.train(X, concepts=planted.write(out.parent)[1], out=out),
        lambda out: ccr_ray.train("photos", concepts=["fur", "fins"], out=out),
        lambda out: ccr_ray.tune(pd.DataFrame(X), out=out),
        lambda out: ccr_ray.embed(torch.zeros(2, 3), out=out),
        lambda out: ccr_ray.load_model(X),
    ],
)
def test_a_function_of_paths_points_to_the_estimator(call, tmp_path):
    with pytest.raises(InputError, match="ConceptClassifier"):
        call(tmp_path / "out")
