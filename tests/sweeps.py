"""What must hold of any finished sweep, read without ccr-ray's own readers."""

import csv
import json
import sys
from pathlib import Path

import optuna
from mlflow import MlflowClient
from optuna.storages.journal import JournalFileBackend

CCR = [sys.executable, "-m", "ccr_ray"]
_STATES = {"COMPLETE": "complete", "PRUNED": "pruned", "FAIL": "failed"}


def rows(file):
    with open(file, newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def study_trials(folder):
    storage = optuna.storages.JournalStorage(JournalFileBackend(str(Path(folder, "study.log"))))
    return optuna.load_study(study_name=None, storage=storage).trials


def mlflow_runs(folder, uri=None):
    """The client, the sweep's one parent run, and its children in order."""
    header = json.loads(Path(folder, "sweep.json").read_text())
    client = MlflowClient(uri or header["tracking_uri"])
    experiment = client.get_experiment_by_name("ccr").experiment_id
    runs = client.search_runs([experiment], f"tags.sweep_id = '{header['id']}'")
    (parent,) = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    children = [run for run in runs if run is not parent]
    assert {run.data.tags["mlflow.parentRunId"] for run in children} <= {parent.info.run_id}
    return client, parent, sorted(children, key=lambda run: int(run.data.tags["trial"]))


def assert_all_agree(folder, trials, uri=None):
    """The study, the CSV files, the summary, the models and MLflow."""
    folder, study = Path(folder), study_trials(folder)
    summary, table = json.loads((folder / "summary.json").read_text()), rows(folder / "trials.csv")
    client, parent, children = mlflow_runs(folder, uri)
    assert summary["trials"] == len(study) == len(table) == len(children) == trials
    assert (parent.info.run_id, parent.info.status) == (summary["mlflow_run_id"], "FINISHED")
    for trial, row, run in zip(study, table, children, strict=True):
        assert str(trial.number) == row["trial"] == run.data.tags["trial"]
        assert _STATES[trial.state.name] == row["state"] == run.data.tags["state"]
        if trial.values:
            goal = summary["objectives"][0]
            assert trial.values[0] == float(row[goal]) == run.data.metrics[goal]
            curve = client.get_metric_history(run.info.run_id, "accuracy")
            assert sorted(point.step for point in curve) == list(range(1, int(row["epochs"]) + 1))
    front = {str(member["trial"]) for member in summary["front"]}
    assert front == {row["trial"] for row in rows(folder / "front.csv")}
    assert front == {
        r.data.tags["trial"] for r in children if r.data.tags["pareto_front"] == "true"
    }
    assert front == {model.name for model in (folder / "trials").iterdir()}
    volumes = client.get_metric_history(parent.info.run_id, "hypervolume")
    assert sorted(point.step for point in volumes) == list(range(1, trials + 1))
    assert parent.data.metrics["hypervolume"] == summary["hypervolume"]
