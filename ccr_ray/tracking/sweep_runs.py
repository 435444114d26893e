"""A sweep's MLflow runs: a parent, and a child for each trial.

Each method makes the runs match the study from wherever they were left, so repeating one after
a crash or an outage adds nothing twice.
"""

from __future__ import annotations

import json
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from mlflow import MlflowClient
from mlflow.entities import Run

from ccr_ray.io.formats import plain
from ccr_ray.method.saved import CONFIG, WEIGHTS
from ccr_ray.sweep import folder as files
from ccr_ray.sweep.front import hypervolumes, pareto_front
from ccr_ray.sweep.study import Study
from ccr_ray.sweep.trial import TrialRecord
from ccr_ray.tracking.client import LONGEST_VALUE, as_metrics, copy_files, experiment_id, log_values
from ccr_ray.tracking.pyfunc import export_model

_STATUS = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}


class SweepRuns:
    def __init__(self, client: MlflowClient, study: Study) -> None:
        self._client, self._study, info = client, study, study.info
        self._experiment, self.responded_at = experiment_id(client), time.monotonic()
        encoder = info.encoder.spec or "not named"
        self._common = {"sweep": study.folder.name, "sweep_id": info.id, "encoder": encoder}
        self._ours = f"tags.sweep_id = '{int(info.id, 16):032x}'"
        # A run sorts after its empty duplicate, and so replaces it. The parent has no `trial`.
        found = sorted(self._search(self._ours), key=lambda run: bool(run.data.params))
        runs = {run.data.tags.get("trial", ""): run for run in found}
        parent = runs.pop("", None) or self._create(study.folder.name, info.created, kind="sweep")
        self.parent_id = str(parent.info.run_id)
        self._volumes_logged = int(parent.data.metrics.get("trials", 0))
        self._ids = {int(n): run.info.run_id for n, run in runs.items()}
        self._tags = {int(n): dict(run.data.tags) for n, run in runs.items()}
        self._ended = {int(n) for n, run in runs.items() if run.info.status != "RUNNING"}
        self._describe_parent(parent.data.params)
        client.update_run(self.parent_id, "RUNNING")

    def update(self) -> None:
        records = list(self._study.records)  # Another thread adds to the study's list.
        front = {trial.number for trial in pareto_front(records, self._study.objectives)}
        for record in records:
            # If the parent was deleted and created again, the children move to the new one.
            tags = {"pareto_front": str(record.number in front).lower()}
            tags["mlflow.parentRunId"] = self.parent_id
            if record.number not in self._ended:
                self._log_trial(record, tags)
            self._tag(record.number, tags)
        volumes, metrics = hypervolumes(records, self._study.objectives), []
        for at in range(self._volumes_logged, len(records)):
            values = {"hypervolume": volumes[at], "trials": at + 1}
            metrics += as_metrics(values, records[at].ended, at + 1)
        if metrics:
            self._log(self.parent_id, metrics=metrics)
        self._volumes_logged = len(records)

    def conclude(self) -> None:
        """Put the finished sweep's results on the parent run."""
        self.update()
        summary = json.loads((self._study.folder / files.SUMMARY).read_bytes())
        best, verdict, records = summary["best"], summary["verdict"], self._study.records
        for record in records:
            self._tag(record.number, {"chosen": str(record.number == best["trial"]).lower()})
        values = {f"{s}_{name}": v for s in ("val", "test") for name, v in (best[s] or {}).items()}
        values |= {f"trials_{state}": count for state, count in summary["states"].items()}
        values |= {"front_size": len(summary["front"]), "gain_over_random": verdict["difference"]}
        tables = json.dumps([{"path": "front.json", "type": "table"}])
        self._upload()
        self._log(
            self.parent_id,
            # Another choice from the same trials has the same step, and wins by its later time.
            metrics=as_metrics(values, summary["finished"], len(records)),
            tags={"chosen_trial": best["trial"], "verdict": verdict["words"]}
            | {"mlflow.loggedArtifacts": tables},
        )
        # If the response to `create_run` is lost, MLflow retries, which leaves an empty duplicate.
        for run in list(self._search(f"{self._ours} and attributes.status = 'RUNNING'")):
            if run.info.run_id not in {self.parent_id, *self._ids.values()} and not run.data.params:
                self._client.delete_run(run.info.run_id)
        self.end("FINISHED")

    def end(self, status: str) -> None:
        self._client.set_terminated(self.parent_id, status)

    def _upload(self) -> None:
        study, folder = self._study, self._study.folder
        with tempfile.TemporaryDirectory(prefix="ccr-artifacts-") as scratch:
            target, chosen = Path(scratch, "artifacts"), Path(scratch, "chosen")
            copy_files((folder / name for name in files.OUTPUTS), target)
            copy_files((folder / files.PLOTS).children(), target / files.PLOTS)
            columns, rows = study.table(study.front)
            (target / "front.json").write_text(json.dumps({"columns": columns, "data": rows}))
            space = yaml.safe_dump(study.info.space.written(), sort_keys=False)
            (target / "space.yaml").write_text(space)
            if (folder / files.MODEL / CONFIG).is_file():
                copy_files((folder / files.MODEL / name for name in (CONFIG, WEIGHTS)), chosen)
                export_model(chosen, target / files.MODEL)
            for artifact in target.iterdir():  # One at a time, so a slow upload is no outage.
                self.responded_at = time.monotonic()
                self._client.log_artifact(self.parent_id, str(artifact))

    def _describe_parent(self, logged: Mapping[str, str]) -> None:
        info, space = self._study.info, self._study.info.space.written()
        params = {
            "recipe": space["recipe"],
            "objectives": ", ".join(space["objectives"]),
            "seed": info.options.seed,
            "val_fraction": info.options.val_fraction,
            "train_fraction": info.options.train_fraction,
            "encoder": self._common["encoder"],
            "encoder_fingerprint": info.encoder.fingerprint,
            "data_fingerprint": info.data_fingerprint,
            "concepts_fingerprint": info.concepts_fingerprint,
            **{f"fixed.{name}": value for name, value in space["fixed"].items()},
            **{f"search.{name}": json.dumps(values) for name, values in space["search"].items()},
        }
        # These can change from one command to the next, which MLflow forbids for a parameter.
        tags = {"folder": self._study.folder, "data": info.data, "concepts": info.concepts}
        fresh = {name: value for name, value in params.items() if name not in logged}
        self._log(self.parent_id, params=fresh, tags=tags | info.choice_limits.model_dump())

    def _log_trial(self, record: TrialRecord, tags: dict[str, str]) -> None:
        number, started = record.number, record.ended - record.seconds
        if number not in self._ids:
            tags = tags | {"kind": "trial", "trial": str(number), "state": record.state}
            tags |= {"error": record.error[:LONGEST_VALUE]} if record.error else {}
            run = self._create(f"trial-{number}", started, **tags)
            self._ids[number], self._tags[number] = run.info.run_id, tags
        metrics = as_metrics({"seconds": record.seconds}, record.ended)
        for step, epoch in enumerate(record.curve, 1):
            when = started + record.seconds * step / len(record.curve)
            metrics += as_metrics(plain(epoch.val) | {"loss": epoch.loss}, when, step)
        run_id = self._ids[number]
        self._log(run_id, metrics=metrics, params=plain(record.params) | {"cut": record.cut})
        self._client.set_terminated(run_id, _STATUS[record.state], int(record.ended * 1000))
        self._ended.add(number)

    def _tag(self, number: int, tags: dict[str, str]) -> None:
        known = {"chosen": "false"} | self._tags[number]  # Most trials never need that tag.
        if changed := {name: value for name, value in tags.items() if known.get(name) != value}:
            self._log(self._ids[number], tags=changed)
            self._tags[number] |= changed

    def _create(self, name: str, started: float, **tags: str) -> Run:
        stamp = int(started * 1000)
        return self._client.create_run(self._experiment, stamp, self._common | tags, name)

    def _log(self, run_id: str, **values: Any) -> None:
        log_values(self._client, run_id, **values)
        self.responded_at = time.monotonic()

    def _search(self, query: str) -> Iterator[Run]:
        page = self._client.search_runs([self._experiment], query)
        yield from page
        while page.token:
            page = self._client.search_runs([self._experiment], query, page_token=page.token)
            yield from page
