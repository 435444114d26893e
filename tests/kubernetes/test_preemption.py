"""The Places365 RayJob loses a worker, then its whole cluster, and finishes on a new one."""

import json
from types import SimpleNamespace

import pytest

from ccr_ray.tracking.client import open_client
from tests.kubernetes.kuberay import WORKER_CPUS, WORKERS, RayCluster
from tests.kubernetes.manifests import ROOT, Manifests, image_environment
from tests.kubernetes.sweeps import (
    CHEAP,
    TRIAL_ACTOR,
    Sweep,
    everything_written,
    holding,
    job_variables,
)
from tests.kubernetes.waiting import http
from tests.layouts import places365

pytestmark = pytest.mark.cluster

EPOCHS = 24
ENCODER = "/opt/tiny-clip"


@pytest.fixture(scope="module")
def story(services, test_data, tiny_clip, tmp_path_factory, stack):
    manifests, folder = Manifests("overlays/cpu"), tmp_path_factory.mktemp("preemption")
    given = job_variables(manifests)
    services.upload(places365(folder / "places365", train=25, val=5), given["CCR_DATA"])
    concepts = f"{image_environment()['CCR_HOME']}/concepts/places365.txt"
    files = {
        concepts: test_data / "concepts/places365.txt",
        ENCODER: tiny_clip.removeprefix("local-dir:"),
    }
    sizes = {
        "CCR_ENCODER": f"local-dir:{ENCODER}",
        "CCR_SET": f"epochs={EPOCHS} {CHEAP}",
        "CCR_FOLDS": 0,
        "CCR_CHECKPOINT_SECONDS": 0,
        "CCR_CONCURRENCY": WORKERS * WORKER_CPUS,
    }
    story = SimpleNamespace(sweep=Sweep(services, given["CCR_OUT"]), name=given["CCR_REGISTER"])

    story.first = RayCluster(services.namespace, manifests, folder / "first", stack, files)
    lose_a_worker_and_then_all(story, sizes)

    story.second = RayCluster(services.namespace, manifests, folder / "second", stack, files)
    retry(story, sizes)
    return story


def lose_a_worker_and_then_all(story, sizes):
    cluster, sweep = story.first, story.sweep

    def with_far_to_go():
        return [n for n, epochs in sweep.checkpoints().items() if epochs < EPOCHS / 2]

    cluster.add_workers()
    story.victim, story.survivor = cluster.node_ids(cluster.workers)
    job = cluster.submit(sizes)
    job.until(lambda: sweep.file(".lock"), "it holds the sweep")
    story.rival_log = cluster.submit(sizes).finish(exit_code=2).log

    job.until(lambda: sweep.file("sweep.json"), "the images are embedded")
    job.until(
        lambda: {r["node"] for r in sweep.records().values()} >= {story.victim, story.survivor},
        "both workers have finished a trial",
    )
    # More than one worker can hold, so the victim has at least one of them.
    job.until(lambda: len(with_far_to_go()) > WORKER_CPUS, "both workers are early in a trial")
    cluster.workers[0].kill()
    job.until(
        lambda: any(record["resumed_at"] for record in sweep.records().values()),
        "a trial of the dead worker has finished elsewhere",
    )

    job.until(with_far_to_go, "a trial is under way")
    story.first_log = job.log
    cluster.kill()


def retry(story, sizes):
    cluster, sweep = story.second, story.sweep
    story.before = sweep.records()
    story.checkpoints = {n: e for n, e in sweep.checkpoints().items() if n not in story.before}
    # The first attempt had the manifest's many trials, so that it could not finish too soon.
    story.trials = len(sweep.trials()) + 2
    # As with the autoscaler, a worker comes only once the job asks for one.
    job = cluster.submit(sizes | {"CCR_TRIALS": story.trials, "CCR_CONCURRENCY": 1})
    job.until(lambda: cluster.state("placement_groups"), "it asks for a node")
    cluster.add_workers(1)
    story.second_log = job.finish().log


def test_nodes_share_no_disk(story):
    nodes = [story.second.head, *story.second.workers]
    for writer in nodes:
        for file in (f"/tmp/{writer.name}", f"/home/ray/{writer.name}"):
            assert writer.succeeds("touch", file)
            assert [node for node in nodes if node.succeeds("test", "-e", file)] == [writer]
        assert not any(node.succeeds("test", "-e", writer.folder) for node in nodes)
        assert not writer.succeeds("test", "-w", ROOT)
    assert [node for node in nodes if node.succeeds("test", "-e", ENCODER)] == nodes[:1]


def test_the_dashboard_wants_rays_token(story):
    assert http.get(f"{story.second.url}/api/jobs/", timeout=60).status_code == 401


def test_the_s3_store_wants_its_key(services):
    assert http.get(f"http://{services.s3_endpoint}/ccr/", timeout=60).status_code == 403


def test_a_second_driver_is_refused(story):
    assert f"Another driver is running the sweep {story.sweep.uri}" in story.rival_log


def test_a_dead_workers_trial_goes_on_from_its_checkpoint_on_the_other(story):
    resumed = {n: record for n, record in story.before.items() if record["resumed_at"]}
    assert {record["node"] for record in resumed.values()} == {story.survivor}
    for number in resumed:
        assert f"The worker of trial {number} died" in story.first_log


def test_a_dead_clusters_trials_go_on_from_their_checkpoints(story):
    records, new_nodes = story.sweep.records(), story.second.node_ids(story.second.workers)
    assert story.checkpoints
    assert {n: records[n]["resumed_at"] for n in story.checkpoints} == story.checkpoints
    assert all(records[number]["node"] in new_nodes for number in story.checkpoints)
    assert story.sweep.checkpoints() == {}


def test_no_finished_trial_is_lost_or_repeated(story):
    records = story.sweep.records()
    assert {number: records[number] for number in story.before} == story.before
    assert sorted(records) == [t.number for t in story.sweep.trials()] == [*range(story.trials)]
    assert {record["state"] for record in records.values()} <= {"complete", "pruned"}
    assert {len(r["curve"]) for r in records.values() if r["state"] == "complete"} == {EPOCHS}


def test_the_new_cluster_embeds_nothing_and_waits_for_a_worker(story):
    classes = " ".join(actor["class_name"] for actor in story.second.state("actors"))
    assert TRIAL_ACTOR in classes
    assert "Encode" not in classes
    assert "for the cluster to add one" in story.second_log


def test_the_study_the_table_and_mlflow_agree(story, services):
    runs = story.sweep.runs(open_client(services.tracking_uri))
    (parent,) = (run for run in runs if "mlflow.parentRunId" not in run.data.tags)
    children = [run.data for run in runs if run is not parent]
    in_study = sorted(
        (number, record["state"], record["curve"][-1]["val"]["text_drift"])
        for number, record in story.sweep.records().items()
    )
    in_table = [(int(r["trial"]), r["state"], float(r["text_drift"])) for r in story.sweep.table()]
    in_mlflow = sorted(
        (int(child.tags["trial"]), child.tags["state"], child.metrics["text_drift"])
        for child in children
    )
    assert in_study == in_table == in_mlflow
    assert {child.tags["mlflow.parentRunId"] for child in children} == {parent.info.run_id}
    assert "RUNNING" not in {run.info.status for run in runs}
    summary = json.loads(story.sweep.file("summary.json"))
    assert (summary["trials"], summary["mlflow_run_id"]) == (story.trials, parent.info.run_id)


def test_the_model_is_registered_with_its_files_on_s3(story, services):
    (version,) = open_client(services.tracking_uri).search_model_versions(f"name = '{story.name}'")
    stored = services.list(f"s3://ccr/mlflow/{version.source.removeprefix('mlflow-artifacts:/')}/")
    (weights,) = (uri for uri in stored if uri.endswith("weights.safetensors"))
    assert services.read(weights) == story.sweep.file("model/weights.safetensors")


def test_passwords_from_secrets_are_written_nowhere(story, services):
    written = everything_written(services, story.first, story.second)
    mentions = " ".join(holding(written, story.sweep.uri))
    assert all(place in mentions for place in ("job-driver", "database mlflow", "summary.json"))
    assert holding(written, *services.cores.values(), story.first.token, story.second.token) == []
