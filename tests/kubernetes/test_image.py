"""The manifests' own commands inside the built image, to a finished sweep."""

import json
import os
import subprocess
from types import SimpleNamespace

import pytest

from ccr_ray.core.options import DEFAULT_ENCODER
from ccr_ray.tracking.client import open_client
from tests.kubernetes.kuberay import RayCluster
from tests.kubernetes.manifests import Manifests
from tests.kubernetes.services import Services
from tests.kubernetes.sweeps import Sweep, job_variables
from tests.layouts import places365

pytestmark = [pytest.mark.cluster, pytest.mark.image]

PHRASES = [
    f"{shade} {colour}"
    for shade in ("dark", "bright")
    for colour in ("red", "green", "blue", "yellow", "grey", "purple")
]


@pytest.fixture(scope="module")
def container(stack):
    if not (image := os.environ.get("CCR_TEST_IMAGE")):
        pytest.skip("needs the image: run `make test-image`")
    name = subprocess.check_output(["buildah", "from", "--pull-never", image], text=True).strip()
    stack.callback(subprocess.run, ["buildah", "rm", name], check=True)
    return name


@pytest.fixture(scope="module")
def story(container, tmp_path_factory, stack):
    """The RayJob, with the README's encoder and recipe, on a miniature of its data."""
    manifests, folder = Manifests("overlays/cpu"), tmp_path_factory.mktemp("image")
    services, given = Services(folder / "services", stack, container), job_variables(manifests)
    data = places365(folder / "places365", train=10, val=2)
    services.upload(data, given["CCR_DATA"])
    services.s3.put_object(Bucket="ccr", Key="phrases.txt", Body="\n".join(PHRASES).encode())
    cluster = RayCluster(services.namespace, manifests, folder / "ray", stack, {})
    cluster.add_workers(1)
    choices = {"CCR_ENCODER": "siglip2", "CCR_SPACE": "grounded", "CCR_TRIALS": 2, "CCR_FOLDS": 0}
    cluster.submit(choices | {"CCR_CONCEPTS": "s3://ccr/phrases.txt"}).finish()
    return SimpleNamespace(
        services=services,
        pods=[services.pods["mlflow"], cluster.head, *cluster.workers],
        sweep=Sweep(services, given["CCR_OUT"]),
        name=given["CCR_REGISTER"],
    )


def test_the_pods_are_in_the_image_as_its_user_with_only_loopback(story):
    checks = """
    set -e
    test "$(id -un)" = ray
    test "$(command -v ccr)" = /usr/local/bin/ccr
    test -z "$(find /opt/ccr-ray -writable -not -type l -print -quit)"
    test "$(grep -o '^ *[^ ]*:' /proc/net/dev | tr -d ' ')" = lo:
    """
    assert [pod.folder.name for pod in story.pods if not pod.succeeds("sh", "-c", checks)] == []


def test_the_papers_encoder_loads_offline_as_the_jobs_need(story):
    assert story.pods[1].succeeds("ccr", "fetch-encoder", DEFAULT_ENCODER)


def test_the_sweep_finishes_with_its_report(story):
    summary = json.loads(story.sweep.file("summary.json"))
    assert [row["state"] for row in story.sweep.table()] == ["complete"] * 2
    assert "siglip2" in summary["encoder"]
    assert summary["best"]["val"]["readability"] is not None  # Its text model is in the image.
    assert story.sweep.file("report.html")


def test_mlflow_holds_the_runs_and_the_registered_model(story):
    client = open_client(story.services.tracking_uri)
    assert [run.info.status for run in story.sweep.runs(client)] == ["FINISHED"] * 3
    assert len(client.search_model_versions(f"name = '{story.name}'")) == 1
