"""Reads what a sweep left in S3, PostgreSQL and MLflow, with each one's own client."""

import csv
import io
import json

import optuna
import yaml

from tests.kubernetes.services import BUCKET

# Epochs of two batches, by the trainer that no new pod has to compile first.
CHEAP = "min_batches=2 trainer=plain"
TRIAL_ACTOR = "ResourceTrainable"  # the class in which Tune wraps a trial's


def job_variables(manifests):
    return yaml.safe_load(manifests.one("RayJob")["spec"]["runtimeEnvYAML"])["env_vars"]


class Sweep:
    def __init__(self, services, uri):
        self._services, self.uri, self._study = services, uri, None

    def file(self, name):
        return self._services.read(f"{self.uri}/{name}")

    @property
    def id(self):
        return json.loads(self.file("sweep.json"))["id"]

    def trials(self):
        """Every trial of the Optuna study, finished or not."""
        if self._study is None:
            storage = self._services.database("study")
            self._study = optuna.load_study(study_name=f"ccr-{self.id}", storage=storage)
        return self._study.get_trials(deepcopy=False)

    def records(self):
        return {t.number: t.user_attrs["record"] for t in self.trials() if t.state.is_finished()}

    def checkpoints(self):
        """Trial -> the epochs that its checkpoint holds."""
        found = {}
        for uri in self._services.list(f"{self.uri}/checkpoints/"):
            if content := self._services.read(uri):
                header = json.loads(content.partition(b"\n")[0])
                found[int(uri.rpartition("/")[2])] = len(header["curve"])
        return found

    def table(self):
        return list(csv.DictReader(io.StringIO(self.file("trials.csv").decode())))

    def runs(self, client):
        experiment = client.get_experiment_by_name("ccr").experiment_id
        return client.search_runs([experiment], f"tags.sweep_id = '{self.id}'")


def everything_written(services, *clusters):
    """Name -> content: the pods' logs, both databases, and S3."""
    logs = [file for cluster in clusters for file in cluster.folder.glob("*/output.log")]
    # Not SeaweedFS's, which names the id of its own access key.
    logs += [services.pods[name].folder / "output.log" for name in ("mlflow", "postgres")]
    for cluster in clusters:
        logs += cluster.folder.glob("*/tmp/ray/session_2*/logs/**/*")
    written = {str(file): file.read_bytes() for file in logs if file.is_file()}
    written |= {f"database {name}": services.dump(name) for name in ("study", "mlflow")}
    for folder in ("sweeps", "embeddings", "mlflow"):
        written |= {uri: services.read(uri) for uri in services.list(f"s3://{BUCKET}/{folder}/")}
    return written


def holding(written, *texts):
    return [name for name, content in written.items() if any(t.encode() in content for t in texts)]
