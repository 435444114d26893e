"""A sweep's MLflow runs: a parent, and a child for each trial.

Each method makes the runs match the study from wherever they were left, so repeating one after
a crash or an outage adds nothing twice.
"""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

from ccr_ray.io.formats import plain
from ccr_ray.io.storage import Location
from ccr_ray.method.saved import CONFIG, WEIGHTS
from ccr_ray.sweep import folder as files
from ccr_ray.sweep.front import hypervolumes, pareto_front
from ccr_ray.sweep.info import SweepInfo
from ccr_ray.sweep.trial_record import TrialRecord, count_states
from ccr_ray.tracking.client import experiment_id

_STATUS = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}
_LONGEST_VALUE = 5000


class SweepRuns:
    def __init__(self, client: MlflowClient, folder: Location, info: SweepInfo) -> None:
        self._client, self._folder, self._info = client, folder, info
        self._experiment = experiment_id(client)
        self._common = {
            "sweep": folder.name,
            "sweep_id": info.id,
            "encoder": info.encoder.spec or "not named",
        }
        self._ours = f"tags.sweep_id = '{int(info.id, 16):032x}'"
        # Of a run and its empty twin, the run comes last.
        runs = sorted(self._search(self._ours), key=lambda run: bool(run.data.params))
        parent = next((run for run in runs[::-1] if run.data.tags.get("kind") == "sweep"), None)
        self.parent_id = str(parent.info.run_id) if parent else self._create_parent()
        self._volumes_logged = int(parent.data.metrics.get("trials", 0)) if parent else 0
        self._describe_parent(parent.data.params if parent else {})
        children = {
            int(r.data.tags["trial"]): r for r in runs if r.data.tags.get("kind") == "trial"
        }
        self._ids = {number: run.info.run_id for number, run in children.items()}
        self._whole = {n for n, run in children.items() if run.info.status != "RUNNING"}
        self._tags = {number: dict(run.data.tags) for number, run in children.items()}

    def update(self, records: Sequence[TrialRecord]) -> Iterator[None]:
        """Yields after each trial's calls, to show a waiting caller that MLflow is answering."""
        objectives = self._info.objectives
        front = {trial.number for trial in pareto_front(records, objectives)}
        for record in records:
            # A parent that was deleted and made again takes its children back.
            tags = {"pareto_front": str(record.number in front).lower()}
            tags["mlflow.parentRunId"] = self.parent_id
            if record.number not in self._whole:
                self._log_trial(record, tags)
            self._tag(record.number, tags)
            yield
        volumes = hypervolumes(records, objectives)
        metrics = [
            Metric(name, value, int(records[done].ended * 1000), done + 1)
            for done in range(self._volumes_logged, len(records))
            for name, value in (("hypervolume", volumes[done]), ("trials", done + 1))
        ]
        if metrics:
            self._log(self.parent_id, metrics=metrics)
        self._volumes_logged = len(records)

    def set_status(self, status: str) -> None:
        if status == "RUNNING":
            self._client.update_run(self.parent_id, status)
        else:
            self._client.set_terminated(self.parent_id, status)

    def conclude(self, records: Sequence[TrialRecord]) -> Iterator[None]:
        """Put what the sweep's folder holds of its result on the parent run."""
        from ccr_ray.tracking.pyfunc import export_model

        summary = json.loads((self._folder / files.SUMMARY).read_bytes())
        best, front = summary["best"], pareto_front(records, self._info.objectives)
        for record in records:
            self._tag(record.number, {"chosen": str(record.number == best["trial"]).lower()})
        values = {f"{s}_{name}": v for s in ("val", "test") for name, v in (best[s] or {}).items()}
        values |= {f"trials_{state}": count for state, count in count_states(records).items()}
        values |= {"front_size": len(front), "gain_over_random": summary["verdict"]["difference"]}
        # Another choice from the same trials has the same step, and only its later time wins.
        stamp = int(summary["finished"] * 1000)
        self._log(
            self.parent_id,
            metrics=_metrics(values, stamp, len(records)),
            tags={"chosen_trial": best["trial"], "verdict": summary["verdict"]["words"]},
        )
        with tempfile.TemporaryDirectory(prefix="ccr-artifacts-") as scratch:
            self._gather(Path(scratch), front)
            if (self._folder / files.MODEL / CONFIG).is_file():
                _copy(self._folder / files.MODEL, (CONFIG, WEIGHTS), Path(scratch, "chosen"))
                export_model(Path(scratch, "chosen"), Path(scratch, "artifacts", files.MODEL))
            for path in sorted(Path(scratch, "artifacts").iterdir()):
                if path.is_dir():
                    self._client.log_artifacts(self.parent_id, str(path), path.name)
                else:
                    self._client.log_artifact(self.parent_id, str(path))
                yield
        tables = json.dumps([{"path": "front.json", "type": "table"}])
        self._log(self.parent_id, tags={"mlflow.loggedArtifacts": tables})
        self._delete_twins()
        self.set_status("FINISHED")

    def _delete_twins(self) -> None:
        """A request for a run whose answer is lost is sent again, which leaves an empty one."""
        kept = {self.parent_id, *self._ids.values()}
        for run in list(self._search(f"{self._ours} and attributes.status = 'RUNNING'")):
            if run.info.run_id not in kept and not run.data.params:
                self._client.delete_run(run.info.run_id)

    def _gather(self, scratch: Path, front: list[TrialRecord]) -> None:
        target = scratch / "artifacts"
        _copy(self._folder, files.OUTPUTS, target)
        _copy(self._folder / files.PLOTS, ("front.png", "hypervolume.png"), target / files.PLOTS)
        columns, rows = files.trial_table(front, front)
        (target / "front.json").write_text(json.dumps({"columns": columns, "data": rows}))
        space = yaml.safe_dump(self._info.space.written(), sort_keys=False)
        (target / "space.yaml").write_text(space)

    def _create_parent(self) -> str:
        tags = self._common | {"kind": "sweep"}
        started = int(self._info.created * 1000)
        run = self._client.create_run(self._experiment, started, tags, self._folder.name)
        return str(run.info.run_id)

    def _describe_parent(self, logged: Mapping[str, str]) -> None:
        info, space = self._info, self._info.space.written()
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
        # These can change from one command to the next, which a parameter may not.
        tags = {"folder": self._folder, "data": info.data, "concepts": info.concepts}
        tags |= info.limits.over(info.space.choose).model_dump()
        fresh = {name: value for name, value in params.items() if name not in logged}
        self._log(self.parent_id, params=fresh, tags=tags)

    def _log_trial(self, record: TrialRecord, standing: dict[str, str]) -> None:
        number, ended = record.number, int(record.ended * 1000)
        started = ended - int(record.seconds * 1000)
        if number not in self._ids:
            tags = self._common | standing | {"kind": "trial", "trial": str(number)}
            tags |= {"state": record.state} | (
                {"error": record.error[:_LONGEST_VALUE]} if record.error else {}
            )
            run = self._client.create_run(self._experiment, started, tags, f"trial-{number}")
            self._ids[number], self._tags[number] = run.info.run_id, tags
        metrics = _metrics({"seconds": record.seconds}, ended, 0)
        for step, epoch in enumerate(record.curve, 1):
            stamp = started + (ended - started) * step // len(record.curve)
            metrics += _metrics(plain(epoch.val) | {"loss": epoch.loss}, stamp, step)
        params = plain(record.params) | {"cut": record.cut}
        self._log(self._ids[number], metrics=metrics, params=params)
        self._client.set_terminated(self._ids[number], _STATUS[record.state], ended)
        self._whole.add(number)

    def _tag(self, number: int, tags: dict[str, str]) -> None:
        # A trial that was never chosen needs no call to say so.
        known = {"chosen": "false"} | self._tags[number]
        if changed := {name: value for name, value in tags.items() if known.get(name) != value}:
            self._log(self._ids[number], tags=changed)
            self._tags[number] |= changed

    def _log(
        self,
        run_id: str,
        *,
        metrics: Sequence[Metric] = (),
        params: Mapping[str, Any] | None = None,
        tags: Mapping[str, Any] | None = None,
    ) -> None:
        self._client.log_batch(
            run_id,
            metrics=metrics,
            params=[Param(k, str(v)[:_LONGEST_VALUE]) for k, v in (params or {}).items()],
            tags=[RunTag(k, str(v)[:_LONGEST_VALUE]) for k, v in (tags or {}).items()],
        )

    def _search(self, query: str) -> Iterator[Run]:
        token = None
        while True:
            page = self._client.search_runs([self._experiment], query, page_token=token)
            yield from page
            if not (token := page.token):
                return


def _metrics(values: Mapping[str, float | None], stamp: int, step: int) -> list[Metric]:
    """MLflow refuses True and False. None is a metric that was not measured, and is left out."""
    return [Metric(name, float(v), stamp, step) for name, v in values.items() if v is not None]


def _copy(source: Location, names: Sequence[str], target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for name in names:
        if (source / name).is_file():
            (target / name).write_bytes((source / name).read_bytes())
