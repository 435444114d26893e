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
    options = {"CCR_CONCEPTS": f"{home}/concepts.txt", "CCR_ENCODER": tiny_clip, "CCR_TRIALS": "4"}
    with ray_head(home, **options, CCR_CONCURRENCY="1", CCR_FOLDS="0") as started:
        yield started


def test_the_job_as_written_puts_a_front_in_mlflow(home, cluster):
    done = run(*SUBMIT, JOB, **cluster[1])
    assert "The front of 4 trials" in done.stdout
    out = home / "sweeps/places365"
    assert_all_agree(out, 4, f"sqlite:///{home}/mlflow.db")
    client, parent, _ = mlflow_runs(out)
    with open(client.download_artifacts(parent.info.run_id, "front.json")) as table:
        assert len(json.load(table)["data"]) == parent.data.metrics["front_size"] > 0
    assert parent.data.metrics["test_accuracy"] > 0.5


def test_a_stopped_job_leaves_no_worker_and_resumes(home, cluster):
    (head, client), out = cluster, home / "stopped"
    run(
        *SUBMIT,
        "--submission-id",
        "long",
        "--no-wait",
        JOB,
        "--",
        "--out",
        out,
        "--trials",
        9999,
        **client,
    )
    until(lambda: len(finished_trials(out)) >= 2, "two trials")
    workers, drivers = trial_workers(head), titled(head, JOB)
    run("ray", "job", "stop", "long", **client)
    assert workers
    assert drivers
    assert survivors(workers + drivers) == []
    total = len(finished_trials(out)) + 3
    run(*SUBMIT, JOB, "--", "--out", out, "--trials", total, **client)
    assert_all_agree(out, total)
