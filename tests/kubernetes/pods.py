"""Runs a pod template with no container engine.

Bubblewrap gives a pod its own user, processes and file system. That holds this machine's programs,
read-only, in place of an image, and the template's volumes. Only the network is shared.
"""

import copy
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.kubernetes.manifests import ROOT, dockerfile, image_environment
from tests.kubernetes.waiting import answers, free_port, until
from tests.processes import descendants, survivors

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/sys")
# These say how to compute on this processor, and nothing about the sweep.
_INHERITED = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


class PodEnded(Exception):
    """It should still have been running."""


class Namespace:
    """What pods find by name: Services, Secrets and ConfigMaps."""

    def __init__(self, manifests, secrets):
        self.secrets = secrets
        self.config = {
            item["metadata"]["name"]: item["data"] for item in manifests.all("ConfigMap")
        }
        self.services = {
            item["metadata"]["name"]: item["spec"]["ports"][0]["port"]
            for item in manifests.all("Service")
        }
        self.ports = {port: free_port() for port in self.services.values()}

    def with_secrets(self, secrets):
        other = copy.copy(self)
        other.secrets = secrets
        return other

    def port(self, service):
        return self.ports[self.services[service]]

    def localise(self, text):
        """The addresses in `text`, moved to free ports on loopback."""
        ports = re.compile(rf"\b({'|'.join(map(str, self.ports))})\b")
        return ports.sub(lambda m: str(self.ports[int(m[0])]), text).replace("0.0.0.0", "127.0.0.1")

    def environment(self, container):
        variables = {}
        for source in container.get("envFrom", []):
            ((kind, reference),) = source.items()
            known = self.secrets if kind == "secretRef" else self.config
            variables |= known[reference["name"]]
        for variable in container.get("env", []):
            if "value" in variable:
                variables[variable["name"]] = variable["value"]
            else:
                reference = variable["valueFrom"]["secretKeyRef"]
                variables[variable["name"]] = self.secrets[reference["name"]][reference["key"]]
        return {name: self.localise(value) for name, value in variables.items()}


class Pod:
    """The template's first container. `files` adds to its image: path in the pod -> path here."""

    def __init__(self, namespace, spec, folder, command=None, *, variables=None, files=None):
        self.folder, self._namespace, self._spec = folder, namespace, spec
        self._container = container = spec["containers"][0]
        self._files = dict(files or {})
        folder.mkdir(parents=True)
        programs = Path(shutil.which("bwrap")).parent
        self._environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        self._environment["PATH"] = f"{Path(sys.executable).parent}:{programs}:/usr/bin:/bin"
        self._environment["AWS_EC2_METADATA_DISABLED"] = "true"
        self._workdir = "/"
        if "ccr-ray" in container["image"]:
            self._environment |= image_environment()
            ((self._workdir,),) = dockerfile("WORKDIR")
            self._files[f"{self._workdir}/jobs"] = ROOT / "jobs"
        self._environment |= namespace.environment(container) | (variables or {})
        for path in (ROOT, sys.prefix, sys.base_prefix, programs.parent):
            self._files[str(path)] = path
        self._sandbox = self._build_sandbox()
        command = command or map(namespace.localise, container["command"])
        with (folder / "output.log").open("wb") as log:
            self.process = self._start(command, stdout=log, stderr=log)

    @property
    def output(self):
        return (self.folder / "output.log").read_text(errors="replace")

    def wait_until_ready(self, ports=None):
        """By the template's own probe."""
        probe = self._container["readinessProbe"]

        def passes():
            if "exec" in probe:
                return self.succeeds(*map(self._namespace.localise, probe["exec"]["command"]))
            named = {p["name"]: p["containerPort"] for p in self._container.get("ports", [])}
            wanted = named.get(probe["httpGet"]["port"], probe["httpGet"]["port"])
            actual = (self._namespace.ports | (ports or {}))[wanted]
            return answers(f"http://127.0.0.1:{actual}{probe['httpGet']['path']}")

        until(passes, f"{self.folder.name} to be ready", unless=self.require_alive)

    def succeeds(self, *command):
        """Whether `command` does, given this pod's files and variables."""
        return self._start(command, stdout=subprocess.DEVNULL).wait() == 0

    def require_alive(self):
        if self.process.poll() is not None:
            raise PodEnded(f"{self.folder.name}:\n{self.output[-4000:]}")

    def kill(self):
        """As when its machine loses power: every process at once, with no warning."""
        if self.process.poll() is None:
            inside = descendants(self.process)
            self.process.kill()
            self.process.wait()
            assert not survivors(inside)

    def _start(self, command, **streams):
        return subprocess.Popen(
            [*self._sandbox, *command], env=self._environment, stdin=subprocess.DEVNULL, **streams
        )

    def _build_sandbox(self):
        user = str(self._spec["securityContext"]["runAsUser"])
        hostname = self.folder.name
        names = " ".join(["localhost", hostname, *self._namespace.services])
        (self.folder / "hosts").write_text(f"127.0.0.1 {names}\n")
        (self.folder / "passwd").write_text(f"pod:x:{user}:{user}::/:/bin/sh\n")
        files = self._files | {f"/etc/{name}": self.folder / name for name in ("hosts", "passwd")}
        options = ["bwrap", "--die-with-parent", "--unshare-pid", "--unshare-ipc"]
        options += ["--unshare-user", "--uid", user, "--gid", user]
        options += ["--unshare-uts", "--hostname", hostname, "--proc", "/proc", "--dev", "/dev"]
        for path in _SYSTEM:
            options += ["--ro-bind-try", path, path]
        for mount in self._container["volumeMounts"]:
            options += [*self._volume(mount), mount["mountPath"]]
        for inside, here in files.items():
            options += ["--ro-bind", str(here), inside]
        if self._container["securityContext"].get("readOnlyRootFilesystem"):
            options += ["--remount-ro", "/"]
        return [*options, "--chdir", self._workdir, "--"]

    def _volume(self, mount):
        (volume,) = (v for v in self._spec["volumes"] if v["name"] == mount["name"])
        if volume.get("emptyDir", {}).get("medium") == "Memory":
            return ["--tmpfs"]
        folder = self.folder / volume["name"]
        folder.mkdir()
        if "configMap" not in volume:
            return ["--bind", str(folder)]
        for name, content in self._namespace.config[volume["configMap"]["name"]].items():
            (folder / name).write_text(content)
        return ["--ro-bind", str(folder / mount.get("subPath", ""))]
