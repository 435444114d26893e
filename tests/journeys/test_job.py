"""`ray job submit jobs/tune_places365.py`, on a real head and a miniature of Places365."""

import json

import pytest

from tests import layouts
from tests.journeys.commands import finished_trials, ray_head, run, titled, trial_workers
from tests.kubernetes.waiting import until
from tests.processes import survivors
from tests.sweeps import assert_all_agree, mlflow_runs

pytestmark = pytest.mark.slow

SUBMIT = ["ray", "job", "submit"]
JOB = "jobs/tune_places365.py"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("head")
    layouts.places365(home / "data/places365", train=10)
    (home / "concepts.txt").write_text("a runway\nbalconies\nsand\ntrees\nwaves\nwindows\n")
    return home


@pytest.fixture(scope="module")
def cluster(home, tiny_clip):
    options = {"CCR_CONCEPTS": f"{home}/concepts.txt", "CCR_ENCODER": tiny_clip}
    with ray_head(home, **options, CCR_CONCURRENCY="1", CCR_FOLDS="0") as started:
        yield started


def test_a_stopped_job_leaves_no_worker_and_resumed_puts_a_front_in_mlflow(home, cluster):
    (head, client), out = cluster, home / "sweeps/places365"
    run(*SUBMIT, "--submission-id", "long", "--no-wait", JOB, "--", "--trials", 9999, **client)
    until(lambda: len(finished_trials(out)) >= 2, "two trials")
    workers, drivers = trial_workers(head), titled(head, JOB)
    run("ray", "job", "stop", "long", **client)
    assert workers
    assert drivers
    assert survivors(workers + drivers) == []

    total = len(finished_trials(out)) + 2
    done = run(*SUBMIT, JOB, "--", "--trials", total, **client)
    assert f" of the {total}: those that no other beats" in done.stdout
    assert_all_agree(out, total, f"sqlite:///{home}/mlflow.db")
    runs, parent, _ = mlflow_runs(out)
    with open(runs.download_artifacts(parent.info.run_id, "front.json")) as table:
        assert len(json.load(table)["data"]) == parent.data.metrics["front_size"] > 0
    assert parent.data.metrics["test_accuracy"] > 0.5
