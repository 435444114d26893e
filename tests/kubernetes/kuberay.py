"""Does for a RayJob what KubeRay's operator would: starts its nodes, and submits its entrypoint."""

import contextlib
import copy
import itertools
import json
import secrets
import shlex

import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.kubernetes.pods import Pod, PodEnded
from tests.kubernetes.waiting import answers, free_port, http, until

WORKERS, WORKER_CPUS = 2, 2
_AGENT_PORT = 52365
_ATTEMPTS = 8
_SMALL = {"object-store-memory": 300_000_000, "memory": 4_000_000_000}
_SETTINGS = {
    # Ray would otherwise look up an outward address, and listen on every interface.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # At Ray's usual low priority, trials starve on a busy machine.
    "RAY_worker_niceness": "0",
    "RAY_worker_register_timeout_seconds": "600",
    # Idle workers and the node's own statistics would take much of two cores.
    "RAY_enable_worker_prestart": "0",
    "REPORTER_UPDATE_INTERVAL_MS": "60000",
    # Ray takes five missed checks as a node's death, and trials run on until then.
    "RAY_health_check_period_ms": "500",
}
# The `ray` command, patched: when restricted to loopback, it refuses to start a worker node.
_RAY = """
from ray._private import ray_constants, services
from ray.scripts.scripts import main

ray_constants.ENABLE_RAY_CLUSTER = True
services.get_node_ip_address = lambda address=None: "127.0.0.1"
main()
"""


def _bearer(token):
    return {"Authorization": f"Bearer {token}"}


class Node(Pod):
    """`ray start` in a pod."""

    def __init__(self, namespace, group, folder, parameters, **options):
        self.name, self._agent, self._metrics = folder.name, free_port(), free_port()
        parameters = group["rayStartParams"] | _SMALL | parameters
        parameters |= {
            "include-log-monitor": "false",  # It would copy workers' output to no reader.
            "node-ip-address": "127.0.0.1",
            "node-name": self.name,
            "dashboard-agent-listen-port": self._agent,
            "metrics-export-port": self._metrics,
            "min-worker-port": 0,
            "max-worker-port": 0,
        }
        flags = [f"--{k}" if v is True else f"--{k}={v}" for k, v in parameters.items()]
        command = ["python", "-P", "-c", _RAY, "start", "--block", *flags]
        super().__init__(namespace, group["template"]["spec"], folder, command, **options)

    def wait(self):
        self.wait_until_ready({_AGENT_PORT: self._agent})

    def bytes_received(self):
        """From other nodes' object stores so far, by the raylet's latest report."""
        headers = _bearer(self._environment["RAY_AUTH_TOKEN"])
        answer = http.get(f"http://127.0.0.1:{self._metrics}/metrics", headers=headers, timeout=60)
        answer.raise_for_status()
        for family in text_string_to_metric_families(answer.text):
            for sample in family.samples:
                if (
                    sample.name == "ray_object_manager_bytes"
                    and sample.labels["Type"] == "Received"
                ):
                    return sample.value
        return 0


class RayCluster:
    """A head with no worker yet, as the manifests start it. Only the head has `head_files`."""

    def __init__(self, namespace, manifests, folder, stack, head_files):
        self._namespace, self._manifests, self._stack = namespace, manifests, stack
        self.folder, self.workers, self.token = folder, [], secrets.token_hex(32)
        self._headers = _bearer(self.token)
        self._numbers = itertools.count(1)
        (self._group,) = manifests.ray["workerGroupSpecs"]
        limits = self._group["template"]["spec"]["containers"][0]["resources"]["limits"]
        self._gpus = int(limits.get("nvidia.com/gpu", 0))
        sizes = {"cpus": WORKER_CPUS, "gpus": self._gpus, "max_nodes": WORKERS}
        self._variables = _SETTINGS | {
            "CCR_WORKER_GROUPS": json.dumps([sizes]),
            "RAY_AUTH_MODE": manifests.ray["authOptions"]["mode"],
            "RAY_AUTH_TOKEN": self.token,
        }
        gcs, dashboard = free_port(), free_port()
        self._gcs, self.url = f"127.0.0.1:{gcs}", f"http://127.0.0.1:{dashboard}"
        parameters = {"head": True, "no-monitor": True, "port": gcs, "dashboard-port": dashboard}
        parameters["ray-client-server-port"] = free_port()
        group = manifests.ray["headGroupSpec"]
        self.head = self._node("head", group, parameters, head_files)
        until(lambda: answers(f"{self.url}/api/jobs/", headers=self._headers), "the dashboard")

    def add_workers(self, count=WORKERS):
        sizes = {"num-cpus": WORKER_CPUS, "num-gpus": self._gpus}
        for _ in range(count):
            self.workers.append(self._node("worker", self._group, {"address": self._gcs} | sizes))

    def submit(self, variables=None, script=None):
        """The RayJob, with `variables` over its own (None takes one out), or a shell `script`."""
        spec = copy.deepcopy(self._manifests.one("RayJob")["spec"])
        runtime = yaml.safe_load(spec["runtimeEnvYAML"])
        merged = runtime["env_vars"] | (variables or {})
        runtime["env_vars"] = {name: str(v) for name, v in merged.items() if v is not None}
        name = f"job-{next(self._numbers)}"
        command = ["ray", "job", "submit", "--address", self.url, "--no-wait"]
        command += ["--runtime-env-json", json.dumps(runtime), "--submission-id", name]
        submitter = Pod(
            self._namespace,
            spec["submitterPodTemplate"]["spec"],
            self.folder / name,
            [
                *command,
                "--",
                *(["bash", "-c", script] if script else shlex.split(spec["entrypoint"])),
            ],
            variables=self._variables,
        )
        self._stack.callback(submitter.kill)
        assert submitter.process.wait(600) == 0, submitter.output
        return Job(self, name)

    def get(self, path):
        response = http.get(self.url + path, headers=self._headers, timeout=120)
        response.raise_for_status()
        return response.json()

    def state(self, kind):
        """Ray's own list of its nodes, actors or tasks."""
        return self.get(f"/api/v0/{kind}?detail=1&limit=10000")["data"]["result"]["result"]

    def node_ids(self, nodes):
        ids = {node["node_name"]: node["node_id"] for node in self.state("nodes")}
        return [ids[node.name] for node in nodes]

    def kill(self):
        for node in (self.head, *self.workers):
            node.kill()

    def _node(self, kind, group, parameters, files=None):
        """Replaces a pod that fails, as one does if a busy machine starts its agent too late."""
        options = {"variables": self._variables | {"RAY_ADDRESS": self._gcs}, "files": files}
        for _ in range(_ATTEMPTS):
            folder = self.folder / f"{kind}-{next(self._numbers)}"
            node = Node(self._namespace, group, folder, parameters, **options)
            self._stack.callback(node.kill)
            with contextlib.suppress(PodEnded):
                node.wait()
                return node
        raise PodEnded(node.output)


class Job:
    def __init__(self, cluster, name):
        self._cluster, self._path = cluster, f"/api/jobs/{name}"

    @property
    def info(self):
        return self._cluster.get(self._path)

    @property
    def log(self):
        return self._cluster.get(f"{self._path}/logs")["logs"]

    @property
    def has_ended(self):
        return self.info["status"] not in ("PENDING", "RUNNING")

    def finish(self, exit_code=0):
        until(lambda: self.has_ended, "the job to end")
        info = self.info
        assert info["driver_exit_code"] == exit_code, f"{info['message']}\n{self.log}"
        return self

    def until(self, condition, what):
        def require_running():
            assert not self.has_ended, f"The job ended before {what}:\n{self.log}"

        return until(condition, what, unless=require_running)
