"""`k8s/` against a real API server, and against the rules that no server enforces."""

import copy
import gzip
import json
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
import ray
from ray.autoscaler._private.kuberay.autoscaling_config import (
    _derive_autoscaling_config_from_ray_cr,
)

from tests.kubernetes.apiserver import ApiServer
from tests.kubernetes.manifests import OVERLAYS, ROOT, Manifests, dockerfile
from tests.kubernetes.waiting import until

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def server(test_data, tmp_path_factory, stack):
    """With KubeRay's CRDs, and the namespace that enforces the restricted Pod Security level."""
    server = ApiServer(tmp_path_factory.mktemp("apiserver"), stack)
    for name in ("rayjobs", "rayclusters"):
        crd = gzip.decompress((test_data / f"kuberay-crds/ray.io_{name}.yaml.gz").read_bytes())
        server.must("apply", "--server-side", "--filename=-", text=crd.decode())
    until(lambda: server.kubectl("get", "rayjobs,rayclusters").returncode == 0, "the CRDs")
    server.must("apply", "--kustomize", ROOT / "k8s/base/storage")
    return server


@pytest.fixture(scope="module", params=OVERLAYS)
def overlay(request):
    return request.param


@pytest.fixture(scope="module")
def manifests(overlay):
    return Manifests(f"overlays/{overlay}")


def as_pod(name, spec):
    metadata = {"name": name, "namespace": "ccr"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def test_kubectl_applies_the_overlay(server, overlay):
    folder = ROOT / "k8s/overlays" / overlay
    strictly = ("--validate=strict", "--warnings-as-errors")
    applied = server.must("apply", *strictly, "--kustomize", folder, "--output=name")
    wanted = "raycluster.ray.io/team" if overlay.startswith("team") else "rayjob.ray.io/places365"
    assert [name for name in applied.split() if "ray.io" in name] == [wanted]
    server.must("get", "--namespace=ccr", wanted)


def test_every_pod_template_is_a_valid_restricted_pod(server, manifests):
    pods = manifests.pods()
    assert pods.keys() >= {"head", "workers", "mlflow", "postgres", "s3"}
    assert server.objections(*(as_pod(*pod) for pod in pods.items())) == ""


def test_the_server_refuses_a_misspelt_field(server):
    job = Manifests("overlays/gpu").one("RayJob")
    job["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]["maxReplica"] = 3
    assert "maxReplica" in server.objections(job)


@pytest.mark.parametrize(
    ("change", "objection"),
    [
        ({"securityContext": {}}, 'violates PodSecurity "restricted'),
        ({"name": "Ray_Worker"}, "RFC 1123"),
        ({"volumeMounts": [{"name": "absent", "mountPath": "/data"}]}, 'Not found: "absent"'),
        ({"resources": {"requests": {"nvidia.com/gpu": "1"}}}, "Limit must be set"),
    ],
)
def test_the_server_refuses_a_broken_pod(server, change, objection):
    spec = Manifests("overlays/gpu").pods()["workers"]
    spec["containers"][0] |= change
    assert objection in server.objections(as_pod("broken", spec))


def test_every_container_has_requests_limits_and_probes(manifests):
    for name, pod in manifests.pods().items():
        for container in pod["containers"]:
            for bound in ("requests", "limits"):
                assert container["resources"][bound].keys() >= {"cpu", "memory"}, name
        if name != "submitter":  # It serves nothing, and ends with its job.
            assert pod["containers"][0].keys() >= {
                "startupProbe",
                "readinessProbe",
                "livenessProbe",
            }


def test_shared_memory_holds_the_object_store(manifests):
    for group in (manifests.ray["headGroupSpec"], *manifests.ray["workerGroupSpecs"]):
        pod = group["template"]["spec"]
        container = pod["containers"][0]
        (mount,) = (m for m in container["volumeMounts"] if m["mountPath"] == "/dev/shm")
        (volume,) = (v["emptyDir"] for v in pod["volumes"] if v["name"] == mount["name"])
        shared, limit = (
            int(size.removesuffix("Gi")) * 2**30
            for size in (volume["sizeLimit"], container["resources"]["limits"]["memory"])
        )
        assert volume["medium"] == "Memory"
        assert int(group["rayStartParams"]["object-store-memory"]) < shared < limit / 2


def test_nothing_is_exposed_and_no_password_is_written_down(manifests):
    assert manifests.ray["authOptions"] == {"mode": "token"}
    assert not manifests.all("Ingress", "Secret")
    assert not manifests.ray["headGroupSpec"].get("enableIngress")
    kinds = {service["spec"].get("type", "ClusterIP") for service in manifests.all("Service")}
    assert kinds | {manifests.ray["headGroupSpec"]["serviceType"]} == {"ClusterIP"}
    written = {
        variable["name"]: variable["value"]
        for pod in manifests.pods().values()
        for container in pod["containers"]
        for variable in container.get("env", [])
        if "value" in variable
    } | manifests.one("ConfigMap", "settings")["data"]
    assert not [n for n in written if any(word in n for word in ("PASSWORD", "KEY", "TOKEN"))]
    assert not re.search(r"://[^/\s]*:[^/\s]*@", json.dumps(manifests.objects))


def test_services_select_their_pods(manifests):
    for owner in manifests.all("Deployment", "StatefulSet"):
        service = manifests.one("Service", owner["metadata"]["name"])["spec"]
        template = owner["spec"]["template"]
        ports = {p["name"]: p["containerPort"] for p in template["spec"]["containers"][0]["ports"]}
        assert service["selector"] == template["metadata"]["labels"]
        assert {p["targetPort"]: p["port"] for p in service["ports"]} == ports


def test_the_driver_is_told_what_rays_autoscaler_may_add(manifests, overlay):
    resource = {"metadata": {"name": "any", "namespace": "ccr"}, "spec": manifests.ray}
    kinds = _derive_autoscaling_config_from_ray_cr(copy.deepcopy(resource))["available_node_types"]
    groups = [
        {"cpus": has["CPU"], "gpus": has.get("GPU", 0), "max_nodes": kind["max_workers"]}
        for kind in kinds.values()
        if kind["max_workers"] and (has := kind["resources"])
    ]
    variables = manifests.pods()["head"]["containers"][0]["env"]
    (told,) = (v["value"] for v in variables if v["name"] == "CCR_WORKER_GROUPS")
    assert manifests.ray["enableInTreeAutoscaling"]
    assert json.loads(told) == groups
    assert any(group["gpus"] for group in groups) == overlay.endswith("gpu")


def test_the_image_has_the_manifests_ray_and_user(manifests):
    assert manifests.ray["rayVersion"] == ray.__version__
    assert f"ray=={ray.__version__}" in (ROOT / "constraints.txt").read_text().split()
    (install,) = (" ".join(words) for words in dockerfile("RUN") if words[0] == "pip")
    assert "--constraint constraints.txt" in install
    user = "{runAsUser}:{runAsGroup}".format(**manifests.pods()["head"]["securityContext"])
    assert dockerfile("USER") == [[user]]


def test_what_the_dockerfile_copies_builds_the_package(tmp_path):
    sources = [source for words in dockerfile("COPY") for source in words[:-1]]
    allowed = [line[1:] for line in (ROOT / ".dockerignore").read_text().split() if line[0] == "!"]
    assert sorted(sources) == sorted(allowed)
    for source in sources:
        (shutil.copytree if (ROOT / source).is_dir() else shutil.copy)(
            ROOT / source, tmp_path / source
        )
    command = [sys.executable, "-m", "hatchling", "build", "--target", "wheel"]
    subprocess.run(command, cwd=tmp_path, check=True)
    (wheel,) = (tmp_path / "dist").iterdir()
    with zipfile.ZipFile(wheel) as archive:
        assert "ccr_ray/search_spaces/places365.yaml" in archive.namelist()
