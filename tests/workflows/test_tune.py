import json
import shutil
import socket

import mlflow
import numpy as np
import pytest

import ccr_ray
from ccr_ray import DataOptions, InputError, SweepOptions
from ccr_ray.tracking.client import open_client
from tests import planted, synthetic
from tests.sweeps import assert_all_agree, mlflow_runs, rows

TRIALS = 8
QUICK = {"epochs": 4, "min_batches": 4, "trainer": "plain"}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tune")
    synthetic.write(folder, noise=1.6)
    open_client(f"sqlite:///{folder}/empty.db")
    shutil.copy(folder / "empty.db", folder / "mlflow.db")
    return folder


@pytest.fixture
def uri(base, tmp_path):
    """A new MLflow database. Copying one is far quicker than creating its tables."""
    return f"sqlite:///{shutil.copy(base / 'empty.db', tmp_path)}"


@pytest.fixture(scope="module")
def tune(base, ray_instance):
    def call(out, data=base / "data.npz", uri=f"sqlite:///{base}/mlflow.db", workers=1, **changes):
        given = {"concepts": base / "concepts.npz", "trials": TRIALS, "settings": QUICK}
        given["sweep"] = SweepOptions(tracking_uri=uri, concurrency=workers)
        return ccr_ray.tune(data, out=out, **given | changes)

    return call


@pytest.fixture(scope="module")
def result(base, tune):
    return tune(base / "sweep", register="shapes")


@pytest.fixture
def copy(base, result, tmp_path):
    return shutil.copytree(base / "sweep", tmp_path / "sweep")


def test_a_sweep_is_recorded_everywhere(base, result):
    assert_all_agree(base / "sweep", TRIALS)
    client, parent, _ = mlflow_runs(base / "sweep")
    assert {file.path for file in client.list_artifacts(parent.info.run_id)} >= {
        *("front.csv", "front.json", "plots", "model", "space.yaml", "report.html", "audit.csv")
    }
    assert json.loads((base / "sweep/summary.json").read_text())["best"]["names_doubtful"] is False
    assert parent.data.params.keys() >= {"seed", "data_fingerprint", "concepts_fingerprint"}
    assert parent.data.metrics["test_accuracy"] == result.best.test.accuracy


def test_the_chosen_model_is_the_best_within_the_spaces_limits(base, result):
    within = [m.val.accuracy for m in result.front if m.val.ael <= 10 and m.val.text_drift <= 0.1]
    assert result.best.val.accuracy == max(within) > 0.6
    data, model = np.load(base / "data.npz"), ccr_ray.load_model(result.best.model)
    for split, metrics in (("val", result.best.val), ("test", result.best.test)):
        right = model.logits(data[f"{split}_x"]).argmax(dim=1).numpy() == data[f"{split}_y"]
        assert right.mean() == metrics.accuracy
    (score,) = json.loads((base / "sweep/test_scores.json").read_text())
    assert score["trial"] == result.best.trial


def test_the_registered_model_answers(base, result):
    assert result.registered == "models:/shapes/1"
    version = mlflow_runs(base / "sweep")[0].get_model_version("shapes", "1")
    x, model = np.load(base / "data.npz")["val_x"][:3], ccr_ray.load_model(result.best.model)
    answers = mlflow.pyfunc.load_model(version.source).predict(x)
    assert [a["prediction"] for a in answers] == [
        model.classes[c] for c in model.logits(x).argmax(1)
    ]


@pytest.mark.slow
def test_the_test_set_plays_no_part(base, tune, result, tmp_path):
    data = dict(np.load(base / "data.npz"))
    np.savez(tmp_path / "scrambled.npz", **data | {"test_y": np.roll(data["test_y"], 1)})
    scrambled = tune(tmp_path / "sweep", tmp_path / "scrambled.npz")
    assert (result.front, result.verdict) == (scrambled.front, scrambled.verdict)
    assert result.best.val == scrambled.best.val
    assert scrambled.best.test.accuracy < 0.3 < result.best.test.accuracy


@pytest.mark.slow
def test_it_extends_under_new_limits_and_then_has_nothing_to_do(tune, copy, uri):
    before = rows(copy / "trials.csv")
    extended = tune(copy, trials=11, uri=uri, workers=2, max_concepts=3, max_drift=0.05)
    after = rows(copy / "trials.csv")
    assert [row["accuracy"] for row in after[:TRIALS]] == [row["accuracy"] for row in before]
    assert all(float(row["ael"]) <= 3 and float(row["radius"]) <= 0.05 for row in after[TRIALS:])
    assert tune(copy, trials=11, uri=uri, max_concepts=3, max_drift=0.05).best == extended.best
    assert_all_agree(copy, 11)


def test_a_change_is_refused_by_name(base, tune, copy, tmp_path):
    data, concepts = synthetic.write(tmp_path / "other", seed=1)
    study = (copy / "study.log").read_bytes()
    for changes, message in (
        ({"data": data}, "changed: the data "),
        ({"concepts": concepts}, r"changed: the concepts\."),
        ({"settings": QUICK | {"epochs": 5}}, r"the search space \(fixed.epochs\)"),
        ({"options": DataOptions(seed=1)}, r"--seed \(it was 0\)"),
        ({"options": DataOptions(encoder="lite")}, r"the encoder \(it was unnamed\)"),
    ):
        with pytest.raises(InputError, match=message):
            tune(copy, **changes)
    assert (copy / "study.log").read_bytes() == study


def test_a_folder_with_other_results_is_not_overwritten(tune, tmp_path):
    (tmp_path / "model").mkdir()
    with pytest.raises(InputError, match="would overwrite its model"):
        tune(tmp_path)


def test_more_gpus_than_there_are_is_refused(tune, tmp_path):
    with pytest.raises(InputError, match="64 GPUs"):
        tune(tmp_path, sweep=SweepOptions(gpus_per_trial=64))


@pytest.mark.slow
def test_failures_are_recorded_while_mlflow_is_down_and_sync_fills_in(tune, uri, tmp_path, caplog):
    space = tmp_path / "space.yaml"
    space.write_text("search: {lr_head: {choices: [0.02, 1e30]}, radius: {low: 0, high: 0.1}}")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = f"http://ccr:hunter2secret@127.0.0.1:{closed.getsockname()[1]}"
        result = tune(tmp_path / "sweep", space=space, uri=down)
    assert result.mlflow_run_id is None
    assert result.states["failed"] * result.states["complete"] > 0
    assert "ccr sync" in caplog.text
    written = b"".join(f.read_bytes() for f in (tmp_path / "sweep").rglob("*") if f.is_file())
    assert b"hunter2" not in written + caplog.text.encode()
    for _ in range(2):
        ccr_ray.sync(tmp_path / "sweep", tracking_uri=uri)
        assert_all_agree(tmp_path / "sweep", TRIALS, uri)


def test_runs_left_by_a_repeated_request_are_removed(result, copy, uri):
    ccr_ray.sync(copy, tracking_uri=uri)
    client, parent, children = mlflow_runs(copy, uri)
    for run in (parent, children[0], children[5]):
        for offset in (-1, 1):
            client.create_run(run.info.experiment_id, run.info.start_time + offset, run.data.tags)
    ccr_ray.sync(copy, tracking_uri=uri)
    assert_all_agree(copy, TRIALS, uri)
    assert mlflow_runs(copy, uri)[1].info.run_id == parent.info.run_id


def test_status_shows_the_front(base, result):
    status = ccr_ray.status(base / "sweep")
    assert (status.state, status.trials, status.front) == ("finished", TRIALS, result.front)


def test_select_gives_the_model_whose_figures_the_front_shows(base, result, copy, tmp_path):
    for member in result.front:
        choice = ccr_ray.select(copy, out=tmp_path / str(member.trial), trial=member.trial)
        measured = ccr_ray.evaluate(choice.model, base / "data.npz", split="val")
        assert choice.val == member.val
        assert (measured.accuracy, measured.ael) == (member.val.accuracy, member.val.ael)
        assert len(rows(f"{choice.model}/audit.csv")) == 40
    assert len(json.loads((copy / "test_scores.json").read_text())) == 1 + len(result.front)


def test_select_says_when_nothing_fits_or_a_model_was_not_kept(result, copy, tmp_path, caplog):
    nearest = ccr_ray.select(copy, out=tmp_path / "model", max_concepts=0.5)
    assert (nearest.within_limits, nearest.val.ael) == (False, 2)
    assert "No model is within the limits" in caplog.text
    off = min(set(range(TRIALS)) - {member.trial for member in result.front})
    with pytest.raises(InputError, match=rf"Trial {off} is (dominated by|pruned)"):
        ccr_ray.select(copy, out=tmp_path / "other", trial=off)
    with pytest.raises(InputError, match="--overwrite"):
        ccr_ray.select(copy, out=tmp_path / "model")


def test_a_registered_version_outlives_a_new_choice(base, tune, copy, uri):
    x = np.load(base / "data.npz")["val_x"][:1]
    logits = []
    for number, most in enumerate((2, 10), 1):
        chosen = tune(copy, uri=uri, max_concepts=most, register="shapes")
        assert chosen.registered == f"models:/shapes/{number}"
        logits.append(ccr_ray.load_model(copy).logits(x).max().item())
    assert logits[0] != logits[1]
    for number, logit in enumerate(logits, 1):
        source = mlflow_runs(copy)[0].get_model_version("shapes", str(number)).source
        assert mlflow.pyfunc.load_model(source).predict(x)[0]["logit"] == pytest.approx(logit)


@pytest.mark.slow
def test_small_data_is_cross_validated_and_meaning_can_be_searched_for(tune, tmp_path, monkeypatch):
    data, concepts = planted.write(tmp_path, sizes=(60, 9, 30))
    monkeypatch.chdir(tmp_path)
    space, key, out = tmp_path / "space.yaml", tmp_path / "key.json", tmp_path / "sweep"
    space.write_text(
        "recipe: rules\nobjectives: [readability, relevance, accuracy]\n"
        "search: {rule_size: {low: 1, high: 3}}"
    )
    key.write_text('{"cat": ["whiskers"]}')
    given = {"data": data, "concepts": concepts, "space": space, "trials": 2}
    given["settings"] = {"epochs": 2}
    with pytest.raises(InputError, match="--relevance-key"):
        tune(out, **given)
    given["options"] = DataOptions(relevance_key="key.json")
    result = tune(out, **given)
    assert_all_agree(out, 2)
    assert (result.folds, result.objectives) == (4, ("accuracy", "readability", "relevance"))
    assert "on 69 cross-validated images" in result.verdict.words
    with pytest.raises(InputError, match="--max-concepts limits `ael`, which is not among"):
        tune(out, max_concepts=2, **given)

    # The key is saved by its absolute path, is compared by its content, and may be deleted.
    assert json.loads((out / "sweep.json").read_text())["options"]["relevance_key"] == str(key)
    key.write_text('{"fish": ["fins"]}')
    with pytest.raises(InputError, match="this changed: the relevance key"):
        tune(out, **given)
    key.unlink()
    assert ccr_ray.select(out, out=tmp_path / "model", data=data).test.accuracy == 1


def test_each_damaged_file_is_rebuilt_or_named(tune, copy):
    """What can be derived again is cut short all at once, and each other file in turn."""
    best = json.loads((copy / "summary.json").read_text())["best"]["trial"]
    sources = [
        "sweep.json",
        "study.log",
        f"trials/{best}/config.json",
        f"trials/{best}/weights.safetensors",
    ]
    derived = [
        f for f in (*copy.glob("*.*"), *copy.glob("model/*")) if f.name not in (*sources, ".lock")
    ]

    def cut_short(file):
        whole = file.read_bytes()
        file.write_bytes(whole[: len(whole) // 2 - 3])
        return whole

    before = {file: cut_short(file) for file in derived}
    tune(copy)
    for name in ("control.json", "trials.csv", "audit.csv", "model/weights.safetensors"):
        assert (copy / name).read_bytes() == before[copy / name]
    assert len(json.loads((copy / "test_scores.json").read_text())) == 1
    for name in sources:
        whole = cut_short(copy / name)
        with pytest.raises(InputError, match=name):
            tune(copy)
        assert (copy / "summary.json").is_file()
        (copy / name).write_bytes(whole)
