"""The GPU overlay on logical GPUs, with every password inside a URI and in no usual variable."""

import json
import time
from collections import Counter
from types import SimpleNamespace

import pytest

import ccr_ray
from ccr_ray.embedding.store import open_store
from tests.embedding.images import assert_holds
from tests.kubernetes.kuberay import WORKER_CPUS, WORKERS, RayCluster
from tests.kubernetes.manifests import Manifests
from tests.kubernetes.sweeps import CHEAP, TRIAL_ACTOR, Sweep, everything_written, holding
from tests.kubernetes.waiting import until
from tests.layouts import PLACES, places365
from tests.tiny_clip import write_tiny_clip

pytestmark = pytest.mark.cluster

IMAGES_A_CLASS, WIDTH, TRIALS = 70, 1024, 6
GENERAL_PHRASES = 535
EMBEDDING_BYTES = (2 * len(PLACES) * IMAGES_A_CLASS + 4 * GENERAL_PHRASES) * WIDTH
DATA, STORE, OUT = "s3://ccr/data/gpu", "s3://ccr/embeddings/gpu", "s3://ccr/sweeps/gpu"
CONCEPTS = "s3://ccr/data/gpu-concepts"
ENCODER = "/opt/tiny-clip"
REPORT_SECONDS = 10  # between a raylet's reports of its counts


def with_login(uri):
    """The head's shell fills it in, so that the entrypoint, which Ray shows, does not hold it."""
    return uri.replace("://", "://$S3_LOGIN@")


@pytest.fixture(scope="module")
def story(services, tmp_path_factory, stack):
    manifests, folder = Manifests("overlays/gpu"), tmp_path_factory.mktemp("gpu")
    services.upload(places365(folder / "places365", train=IMAGES_A_CLASS, val=5), DATA)
    (folder / "concepts").mkdir()
    (folder / "concepts/list.txt").write_text("sand\ntrees\na runway\nwindows\nwaves\nleaves\n")
    services.upload(folder / "concepts", CONCEPTS)
    spec = write_tiny_clip(folder / "clip", dim=WIDTH)

    # The Secret `postgres` is the head's alone, so workers learn a login only from the driver.
    logins = {
        "S3_LOGIN": services.s3_login,
        "CCR_CACHE": f"s3://{services.s3_login}@ccr/embeddings",
        "CCR_STUDY_STORAGE": f"postgresql+psycopg://{services.postgres_login}@postgres:5432/study",
        "MLFLOW_TRACKING_URI": f"http://ccr:{services.cores['mlflow']}@mlflow:5000",
    }
    namespace = services.namespace.with_secrets({"s3": {}, "postgres": logins})
    cluster = RayCluster(namespace, manifests, folder / "ray", stack, {ENCODER: folder / "clip"})
    cluster.add_workers()
    story = SimpleNamespace(cluster=cluster, sweep=Sweep(services, OUT), folder=folder, spec=spec)
    story.workers = cluster.node_ids(cluster.workers)

    options = f"--data {with_login(DATA)} --out {with_login(STORE)} --encoder local-dir:{ENCODER}"
    story.embed_log = cluster.submit(script=f"jobs/embed.py {options}").finish().log
    # Weights and pixels crossed between the nodes, in amounts that depend on the scheduler.
    time.sleep(REPORT_SECONDS + 2)
    story.received_in_embedding = {w: w.bytes_received() for w in cluster.workers}

    options = f"--data {with_login(STORE)} --out {with_login(OUT)}"
    options += f" --concepts {with_login(CONCEPTS)}/list.txt"
    sizes = {
        "CCR_SET": f"epochs=2 {CHEAP}",
        "CCR_FOLDS": 0,
        "CCR_TRIALS": TRIALS,
        "CCR_CONCURRENCY": WORKERS * WORKER_CPUS,
        "CCR_REGISTER": None,
    }
    entrypoint = f"{manifests.one('RayJob')['spec']['entrypoint']} {options}"
    story.tune_log = cluster.submit(sizes, entrypoint).finish().log
    return story


def actors(story, name):
    """Those that were given a node."""
    return [a for a in story.cluster.state("actors") if name in a["class_name"] and a["node_id"]]


def held(actor, resource):
    """Ray renames what an actor takes from a placement group."""
    amounts = actor["required_resources"].items()
    return max((v for name, v in amounts if name.split("_")[0] == resource), default=0)


def test_each_gpu_gets_one_encoder_which_holds_no_cpu(story):
    encoders = actors(story, "Encode")
    assert sorted(actor["node_id"] for actor in encoders) == sorted(story.workers)
    assert {(held(actor, "GPU"), held(actor, "CPU")) for actor in encoders} == {(1, 0)}


def test_the_store_holds_each_images_own_vector(story, services):
    assert_holds(open_store(services.reachable(STORE)), story.folder / "places365", story.spec)


def test_images_are_decoded_on_the_workers_cpus(story):
    tasks = [task for task in story.cluster.state("tasks") if "(decode)" in task["name"]]
    assert {task["node_id"] for task in tasks} == set(story.workers)
    assert {(held(task, "GPU"), held(task, "CPU")) for task in tasks} == {(0, 1)}


def test_trials_share_the_gpus_of_every_worker(story):
    trainers = actors(story, TRIAL_ACTOR)
    assert {(held(actor, "GPU"), held(actor, "CPU")) for actor in trainers} == {(0.25, 1)}
    assert Counter(a["node_id"] for a in trainers) == dict.fromkeys(story.workers, WORKER_CPUS)
    records = story.sweep.records()
    assert len(records) == TRIALS
    assert {record["node"] for record in records.values()} == set(story.workers)


def test_the_user_hears_once_that_the_gpus_go_unused(story):
    assert story.embed_log.count("The encoders run on a CPU") == 1
    assert story.tune_log.count("Trials run on a CPU") == 1


def test_each_node_fetches_the_embeddings_once(story):
    """Its several actors, their trials and the control all use that one copy."""

    def received():
        return [w.bytes_received() - before for w, before in story.received_in_embedding.items()]

    until(lambda: min(received()) >= EMBEDDING_BYTES, "the raylets' counts")
    assert max(received()) < 2 * EMBEDDING_BYTES


def test_a_model_and_a_store_are_read_from_s3(story, services):
    scores = ccr_ray.evaluate(services.reachable(f"{OUT}/model"), services.reachable(STORE))
    best = json.loads(story.sweep.file("summary.json"))["best"]
    assert (scores.accuracy, scores.ael) == (best["test"]["accuracy"], best["test"]["ael"])


def test_passwords_inside_uris_are_written_nowhere(story, services):
    written = everything_written(services, story.cluster)
    assert {f"{OUT}/report.html", f"{STORE}/store.json"} <= written.keys()
    mentions = " ".join(holding(written, OUT))
    assert all(place in mentions for place in ("job-driver", "database mlflow", "summary.json"))
    assert holding(written, *services.cores.values(), story.cluster.token) == []
