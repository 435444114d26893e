import csv
import dataclasses
import json

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from typer.testing import CliRunner

import ccr_ray
from ccr_ray.cli import app
from ccr_ray.comparison.results import TITLES
from ccr_ray.comparison.tables import latex, markdown
from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import LITE_NOTICE
from ccr_ray.tracking.client import open_client
from ccr_ray.tracking.comparison_runs import record_comparison
from ccr_ray.workflows.compare import compare
from tests import synthetic

IMAGES, CONCEPTS = synthetic.arrays(noise=1.6)
NAMES = synthetic.unit(np.stack([CONCEPTS["embeddings"][c::5].mean(axis=0) for c in range(5)]))
SPLITS = ("train", "val", "test")
IDS = [f"{split}[{at}]" for split in SPLITS for at in range(len(IMAGES[f"{split}_y"]))]
# A concept is shown by the quarter of the images that are nearest to it.
SCORES = np.vstack([IMAGES[f"{split}_x"] for split in SPLITS]) @ CONCEPTS["embeddings"].T
SHOWN = (np.quantile(SCORES, 0.75, axis=0) < SCORES).astype(int)


def inputs(folder, **changes):
    arrays = {key: value for key, value in (IMAGES | changes).items() if value is not None}
    np.savez(folder / "data.npz", **arrays)
    np.savez(folder / "concepts.npz", **CONCEPTS)
    return folder / "data.npz", folder / "concepts.npz"


def table(file):
    return list(csv.DictReader(file.read_text().splitlines()))


@pytest.fixture(scope="module")
def done(ray_instance, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare")
    data, concepts = inputs(folder, class_embeddings=NAMES, encoder=np.array("lite"))
    uri = f"sqlite:///{folder}/mlflow.db"
    rows = (f"{name},{','.join(map(str, row))}" for name, row in zip(IDS, SHOWN, strict=True))
    (folder / "labels.csv").write_text("\n".join([",".join(["image", *CONCEPTS["names"]]), *rows]))
    given = {"concept_labels": folder / "labels.csv", "seeds": 2, "trials": 2, "tracking_uri": uri}
    result = compare(data, concepts=concepts, out=folder, max_concepts=4, **given)
    return result, folder, uri


@pytest.mark.slow
def test_every_method_learns_and_keeps_to_the_limit_that_binds_it(done):
    methods = done[0].measured
    assert list(methods) == [name for name in TITLES if name != "model"]
    assert min(method.test.accuracy for method in methods.values()) > 0.35  # Chance is 0.2.
    for name in ("ccr", "unrefined", "random_concepts", "ip_omp"):
        assert (methods[name].test.ael, methods[name].within_limit) == (4, True)
    unbound = {name for name, method in methods.items() if not method.limit_applies}
    assert unbound == {"label_free_cbm", "supervised_cbm", "linear_probe", "zero_shot"}
    assert methods["unrefined"].test.text_drift < 1e-6 < methods["ccr"].test.text_drift <= 0.1
    assert methods["ccr_paper"].params["code"] == "threshold"


@pytest.mark.slow
def test_the_baselines_score_what_independent_ones_do(done):
    methods, x, y = done[0].measured, IMAGES["test_x"].astype(float), IMAGES["test_y"]
    assert methods["zero_shot"].test.accuracy == np.mean((x @ NAMES.T).argmax(axis=1) == y)
    probe = methods["linear_probe"]
    theirs = LogisticRegression(C=1 / (200 * probe.params["strength"]), max_iter=1000)
    theirs.fit(IMAGES["train_x"].astype(float), IMAGES["train_y"])
    assert probe.test.accuracy == pytest.approx(theirs.score(x, y), abs=0.025)


@pytest.mark.slow
def test_the_tables_agree_with_the_seeds_and_the_trials(done):
    result, folder, _ = done
    seeds, trials = (table(folder / f"comparison_{part}.csv") for part in ("seeds", "trials"))
    for row in table(folder / "comparison.csv"):
        name = row["method"]
        accuracies = [float(seed["accuracy"]) for seed in seeds if seed["method"] == name]
        assert len(accuracies) == 2
        assert float(row["accuracy"]) == pytest.approx(np.mean(accuracies))
        assert float(row["accuracy_std"]) == pytest.approx(np.std(accuracies, ddof=1))
        tried = [float(trial["val_accuracy"]) for trial in trials if trial["method"] == name]
        assert len(tried) == (1 if name == "zero_shot" else 2)
        assert name == "ccr_paper" or float(row["val_accuracy"]) == max(tried)
        if name != "ccr":
            gap = np.mean(accuracies) - result.methods["ccr"].test.accuracy
            assert float(row["difference"]) == pytest.approx(gap)
    control = result.methods["random_concepts"]
    assert result.verdict.difference == pytest.approx(-control.difference.mean)


@pytest.mark.slow
def test_meaning_is_measured_for_every_method_with_concepts(done):
    result = done[0]
    assert result.notice == LITE_NOTICE
    for name, method in result.measured.items():
        has_concepts = name not in ("linear_probe", "zero_shot")
        assert (method.test.readability is not None) == has_concepts
        assert (method.test.effective_concepts is not None) == has_concepts
        assert (method.test.accuracy_at_5_concepts is not None) == (
            name in ("ip_omp", "label_free_cbm", "supervised_cbm")
        )
        has_phrases = has_concepts and name not in ("random_concepts", "supervised_cbm")
        assert (method.test.text_drift is not None) == has_phrases
        assert (method.true_reasons_interval is not None) == has_concepts
        if has_concepts:
            low, high = method.true_reasons_interval
            assert low < method.test.true_reasons <= high < low + 0.3
    supervised, random = (result.methods[name] for name in ("supervised_cbm", "random_concepts"))
    assert supervised.true_reasons_interval[0] > 0.85 > random.true_reasons_interval[1]


@pytest.mark.slow
def test_mlflow_has_a_run_for_each_method_and_the_files(done):
    result, _, uri = done
    client = open_client(uri)
    parent = client.get_run(result.mlflow_run_id)
    runs = client.search_runs(
        [parent.info.experiment_id], f"tags.mlflow.parentRunId = '{result.mlflow_run_id}'"
    )
    logged = {run.info.run_name: run.data.metrics["test_accuracy"] for run in runs}
    assert logged == {name: method.test.accuracy for name, method in result.methods.items()}
    assert {run.info.status for run in (parent, *runs)} == {"FINISHED"}
    assert len(client.list_artifacts(result.mlflow_run_id)) == len(result.files)


@pytest.mark.slow
def test_a_broken_mlflow_store_costs_only_a_warning(done, tmp_path):
    (tmp_path / "file").write_text("")
    uri = f"sqlite:///{tmp_path}/file/mlflow.db"
    assert record_comparison(done[0], "x", [], uri) is None


@pytest.mark.slow
def test_a_users_text_stays_text(done):
    result = dataclasses.replace(done[0], encoder=r"local-dir:/a_b/$x$|<i>\&%")
    assert r"/a\_b/\$x\$\|\<i\>\\\&%" in markdown(result)
    assert r"/a\_b/\$x\$\textbar{}\textless{}i\textgreater{}\textbackslash{}\&\%" in latex(result)


@pytest.mark.slow
def test_test_labels_change_no_choice_and_zero_shot_says_why_it_cannot_run(done, tmp_path):
    data, concepts = inputs(tmp_path, test_y=(IMAGES["test_y"] + 1) % 5)
    words = ["compare", data, "--concepts", concepts, "--out", tmp_path, "--max-concepts", 4]
    words += ["--concept-labels", done[1] / "labels.csv"]
    words += ["--seeds", 1, "--trials", 2, "--tracking-uri", done[2], "--json"]
    ran = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    methods = json.loads(ran.stdout)["methods"]
    assert list(methods["zero_shot"]) == ["skipped"]
    assert "class_embeddings" in methods.pop("zero_shot")["skipped"]
    for name, method in methods.items():
        before = done[0].methods[name]
        assert (method["params"], method["val_accuracy"]) == (before.params, before.val_accuracy)
        assert method["test"]["accuracy"] < 0.25


@pytest.mark.slow
def test_each_seed_gives_what_ccr_train_gives_with_it(done, tmp_path):
    data, concepts = inputs(tmp_path, val_x=None, val_y=None)
    given = {"max_concepts": 4, "seeds": 2, "trials": 1, "tracking_uri": done[2]}
    settings = compare(data, concepts=concepts, out=tmp_path, **given).methods["ccr"].params
    seeds = table(tmp_path / "comparison_seeds.csv")
    options = ccr_ray.DataOptions(seed=1)
    given = {"settings": {name: settings[name] for name in ("length", "radius")}}
    alone = ccr_ray.train(
        data, concepts=concepts, out=tmp_path / "m", recipe="default", options=options, **given
    )
    assert (seeds[1]["method"], seeds[1]["seed"]) == ("ccr", "1")
    assert float(seeds[1]["accuracy"]) == alone.test.accuracy
    assert float(seeds[1]["text_drift"]) == pytest.approx(alone.test.text_drift, rel=1e-3)
    # The probe has one optimum, so only its training images can tell its seeds apart.
    errors = [float(row["calibration_error"]) for row in seeds if row["method"] == "linear_probe"]
    assert abs(errors[0] - errors[1]) > 1e-3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seeds": 0}, "--seeds must be"),
        ({"trials": -1}, "--trials must be"),
        ({"max_concepts": 0.5}, "--max-concepts must be 1 or more"),
        ({"max_concepts": float("nan")}, "--max-concepts"),
        ({"max_drift": -1}, "--max-drift"),
        ({"tracking_uri": "./mlruns"}, "names a folder"),
        ({"out": __file__}, "Cannot make the folder"),
    ],
)
def test_bad_options_are_refused_before_the_data_is_read(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        compare("absent", **{"concepts": "absent", "out": tmp_path, "max_concepts": 4} | change)
