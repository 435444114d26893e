"""What `k8s/` says: the overlays as kustomize renders them, and the image's Dockerfile."""

import copy
import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
OVERLAYS = sorted(folder.name for folder in (ROOT / "k8s" / "overlays").iterdir())


class Manifests:
    def __init__(self, folder):
        command = ["kustomize", "build", str(ROOT / "k8s" / folder)]
        self.objects = list(yaml.safe_load_all(subprocess.check_output(command)))

    def all(self, *kinds):
        return [item for item in self.objects if item["kind"] in kinds]

    def one(self, kind, name=None):
        (found,) = (item for item in self.all(kind) if name in (None, item["metadata"]["name"]))
        return found

    @property
    def ray(self):
        """The spec of the Ray cluster, whether it is the team's or a job's own."""
        (owner,) = self.all("RayJob", "RayCluster")
        return owner["spec"].get("rayClusterSpec", owner["spec"])

    def pods(self):
        """Each pod template by name, with the containers and volumes that controllers add to it."""
        head = copy.deepcopy(self.ray["headGroupSpec"]["template"]["spec"])
        given = {
            key: self.ray["autoscalerOptions"][key] for key in ("resources", "securityContext")
        }
        image = head["containers"][0]["image"]
        head["containers"].append({"name": "autoscaler", "image": image, **given})
        pods = {"head": head}
        for group in self.ray["workerGroupSpecs"]:
            pods[group["groupName"]] = copy.deepcopy(group["template"]["spec"])
        for job in self.all("RayJob"):
            pods["submitter"] = copy.deepcopy(job["spec"]["submitterPodTemplate"]["spec"])
        for owner in self.all("Deployment", "StatefulSet"):
            pod = pods[owner["metadata"]["name"]] = copy.deepcopy(owner["spec"]["template"]["spec"])
            for claim in owner["spec"].get("volumeClaimTemplates", []):
                name = claim["metadata"]["name"]
                pod["volumes"].append({"name": name, "persistentVolumeClaim": {"claimName": name}})
        return pods


def dockerfile(instruction):
    """The words after each use of `instruction`."""
    lines = (ROOT / "k8s" / "Dockerfile").read_text().replace("\\\n", "").splitlines()
    return [line.split()[1:] for line in lines if line.startswith(f"{instruction} ")]


def image_environment():
    return dict(word.split("=", 1) for words in dockerfile("ENV") for word in words)
