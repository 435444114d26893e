"""Runs a pod template with no kubelet.

A pod has its own user, processes and volumes. Only the network is shared. Given a container of our
image, buildah runs our pods in it. Otherwise bubblewrap lends a pod this machine's programs.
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
    """What pods find by name: Services, Secrets, ConfigMaps and, if it is built, our image."""

    def __init__(self, manifests, secrets, container=None):
        self.secrets, self.container = secrets, container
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
        self._environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        self._environment["AWS_EC2_METADATA_DISABLED"] = "true"
        self._environment |= namespace.environment(container) | (variables or {})
        names = " ".join(["localhost", folder.name, *namespace.services])
        (folder / "hosts").write_text(f"127.0.0.1 {names}\n")
        self._files["/etc/hosts"] = folder / "hosts"
        ours = "ccr-ray" in container["image"]
        self._sandbox = self._buildah() if ours and namespace.container else self._bubblewrap(ours)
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

    def _buildah(self):
        """As the template's user, to whom the image is read-only. /dev/shm is the machine's."""
        user = "{runAsUser}:{runAsGroup}".format(**self._spec["securityContext"])
        options = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "buildah", "run"]
        options += ["--isolation=chroot", "--no-hosts", f"--user={user}"]
        options += [f"--hostname={self.folder.name}"]
        options += [f"--env={name}={value}" for name, value in self._environment.items()]
        for mount in self._container["volumeMounts"]:
            here, writable = self._volume(mount)
            options.append(f"--volume={here}:{mount['mountPath']}:{'rw' if writable else 'ro'}")
        options += [f"--volume={here}:{inside}:ro" for inside, here in self._files.items()]
        self._environment["PATH"] = os.environ["PATH"]  # buildah's own
        return [*options, "--", self._namespace.container]

    def _bubblewrap(self, ours):
        user, workdir, files = str(self._spec["securityContext"]["runAsUser"]), "/", self._files
        programs = Path(shutil.which("bwrap")).parent
        self._environment["PATH"] = f"{Path(sys.executable).parent}:{programs}:/usr/bin:/bin"
        if ours:
            self._environment = image_environment() | self._environment
            ((workdir,),) = dockerfile("WORKDIR")
            files[f"{workdir}/jobs"] = ROOT / "jobs"
        files |= {str(path): path for path in (ROOT, sys.prefix, sys.base_prefix, programs.parent)}
        files["/etc/passwd"] = self.folder / "passwd"
        files["/etc/passwd"].write_text(f"pod:x:{user}:{user}::/:/bin/sh\n")
        options = ["bwrap", "--die-with-parent", "--unshare-pid", "--unshare-ipc"]
        options += ["--unshare-user", "--uid", user, "--gid", user, "--unshare-uts"]
        options += ["--hostname", self.folder.name, "--proc", "/proc", "--dev", "/dev"]
        for path in _SYSTEM:
            options += ["--ro-bind-try", path, path]
        for mount in self._container["volumeMounts"]:
            here, writable = self._volume(mount)
            bind = ["--bind" if writable else "--ro-bind", str(here)]
            options += [*(["--tmpfs"] if self._in_memory(mount) else bind), mount["mountPath"]]
        for inside, here in files.items():
            options += ["--ro-bind", str(here), inside]
        if self._container["securityContext"].get("readOnlyRootFilesystem"):
            options += ["--remount-ro", "/"]
        return [*options, "--chdir", workdir, "--"]

    def _declared(self, mount):
        (volume,) = (v for v in self._spec["volumes"] if v["name"] == mount["name"])
        return volume

    def _in_memory(self, mount):
        return self._declared(mount).get("emptyDir", {}).get("medium") == "Memory"

    def _volume(self, mount):
        """Its path here, and whether the pod may write to it."""
        volume, folder = self._declared(mount), self.folder / mount["name"]
        folder.mkdir()
        folder.chmod(0o777)  # as an emptyDir is
        if "configMap" not in volume:
            return folder, True
        for name, content in self._namespace.config[volume["configMap"]["name"]].items():
            (folder / name).write_text(content)
        return folder / mount.get("subPath", ""), False
