"""The Optuna study, which is the record of a sweep. Tables and MLflow runs are rebuilt from it."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import optuna
import sqlalchemy
from optuna.storages import JournalStorage, RDBStorage
from optuna.storages.journal import BaseJournalBackend
from optuna.trial import TrialState

from ccr_ray.core.errors import CCRError, InputError
from ccr_ray.io.formats import plain, write_csv
from ccr_ray.io.redaction import redact
from ccr_ray.io.storage import Location
from ccr_ray.io.writing import replacing
from ccr_ray.method.config import PARAMETERS, TrainConfig
from ccr_ray.method.metrics import Metrics
from ccr_ray.sweep.folder import FRONT, JOURNAL, TRIALS, SweepInfo
from ccr_ray.sweep.front import excess, is_candidate, pareto_front
from ccr_ray.sweep.sampling import NarrowedSpace
from ccr_ray.sweep.trial import TrialRecord

STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


class Study:
    """A trial keeps its number through any crash: it stays RUNNING here until it has a result."""

    def __init__(
        self, folder: Location, info: SweepInfo, url: str | None = None, *, create: bool = False
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.folder, self.info, self.objectives = folder, info, info.objectives
        url = info.study_storage and (url or os.getenv("CCR_STUDY_STORAGE") or info.study_storage)
        self._journal = AtomicJournal(folder / JOURNAL)  # With a database, it stays empty.
        self._storage = open_database(url) if url else JournalStorage(self._journal)
        name = f"ccr-{info.id}"
        with self._transaction():
            if create:
                goals: Any = ["maximize" if o.maximise else "minimize" for o in self.objectives]
                optuna.create_study(storage=self._storage, study_name=name, directions=goals)
            elif name not in optuna.get_all_study_names(self._storage):
                place = redact(url) if url else folder / JOURNAL
                raise InputError(f"The study of the sweep {folder} is not in {place}. Restore it.")
            self.optuna = optuna.load_study(storage=self._storage, study_name=name)
            trials = self.optuna.get_trials(deepcopy=False)
        self.unfinished = [trial.number for trial in trials if not trial.state.is_finished()]
        records = (trial.user_attrs["record"] for trial in trials if trial.state.is_finished())
        self.records = sorted(map(TrialRecord.from_json, records), key=lambda r: r.ended)

    @property
    def started(self) -> int:
        return len(self.records) + len(self.unfinished)

    @property
    def front(self) -> list[TrialRecord]:
        return pareto_front(self.records, self.objectives)

    def begin(
        self, number: int, space: NarrowedSpace, sampler: optuna.samplers.BaseSampler
    ) -> TrainConfig:
        """The config of an unfinished trial, or of a new one if `number` is the next."""
        with self._transaction():
            self.optuna.sampler = sampler
            if number == self.started:
                self.unfinished.append(self.optuna.ask().number)
            trial = self._trial(number)
            if "config" not in trial.user_attrs:
                trial.set_user_attr("config", plain(space.suggest(trial)))
            return TrainConfig(**trial.user_attrs["config"])

    def finish(self, record: TrialRecord) -> None:
        """Record the result. The constraint steers the sampler towards the command's limits."""
        usable = is_candidate(record) or record.state == "pruned"
        violation = excess(record.val, self.objectives, self.info.limits) if usable else 1.0
        values = [o.of(record.val) for o in self.objectives] if record.state == "complete" else None
        with self._transaction():
            trial = self._trial(record.number)
            trial.set_user_attr("record", plain(record))
            if not trial.constraints:
                trial.set_constraint("limits", violation)
            self.optuna.tell(trial, values, STATES[record.state])
        self.unfinished.remove(record.number)
        self.records.append(record)

    def table(self, trials: Sequence[TrialRecord]) -> tuple[list[str], list[list[Any]]]:
        """The columns, and a row for each of `trials`. Metrics are those of its last epoch."""
        front = {trial.number for trial in self.front}
        metrics = [field.name for field in dataclasses.fields(Metrics)]
        rows = [
            [
                *(trial.number, trial.state, trial.number in front),
                *(getattr(trial.val, n) if trial.state != "failed" else None for n in metrics),
                *(getattr(trial.params, name) for name in PARAMETERS),
                *(trial.cut, len(trial.curve), round(trial.seconds, 3), trial.node, trial.error),
            ]
            for trial in trials
        ]
        last = ["cut", "epochs_run", "seconds", "node", "error"]
        return ["trial", "state", "pareto_front", *metrics, *PARAMETERS, *last], rows

    def write_tables(self) -> None:
        with replacing(self.folder) as new:
            write_csv(new / TRIALS, *self.table(sorted(self.records, key=lambda r: r.number)))
            write_csv(new / FRONT, *self.table(self.front))

    def _trial(self, number: int) -> optuna.Trial:
        study = self._storage.get_study_id_from_name(self.optuna.study_name)
        trial = self._storage.get_trial_id_from_study_id_trial_number(study, number)
        return optuna.Trial(self.optuna, trial)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        try:
            yield
        except (sqlalchemy.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
            raise CCRError(
                f"The study's database failed: {_cause(error)}. Finished trials are safe in it. "
                "Run the same command again when the database is back."
            ) from None
        self._journal.commit()


class AtomicJournal(BaseJournalBackend):
    """Optuna's journal for one writer, in a file that `commit` replaces whole.

    Optuna's own file backend appends, which an object store cannot do, and which a kill or a full
    disk can leave half done. The format is the same, so that backend reads this file.
    """

    def __init__(self, file: Location) -> None:
        self._file = file
        self._lines = file.read_bytes().splitlines(keepends=True) if file.is_file() else []
        self._committed = len(self._lines)

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        try:
            return [json.loads(line) for line in self._lines[log_number_from:]]
        except ValueError as error:
            raise InputError(f"{self._file} is damaged: {error}. Restore it from a copy.") from None

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self._lines += [json.dumps(log, separators=(",", ":")).encode() + b"\n" for log in logs]

    def commit(self) -> None:
        if len(self._lines) > self._committed:
            self._file.write_bytes(b"".join(self._lines))
            self._committed = len(self._lines)


def storage_name(url: str) -> str:
    """A database URL that is safe to save: with its user, and without its password."""
    try:
        parsed = sqlalchemy.make_url(url)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise InputError(
            "--study-storage is not a database URL. Write it as postgresql://USER@HOST/NAME or "
            "sqlite:///PATH."
        ) from None
    if parsed.host and "@" in parsed.host:
        raise InputError("The password in --study-storage has an @ in it. Write that as %40.")
    if parsed.get_backend_name() == "sqlite" and parsed.database:
        parsed = parsed.set(database=os.path.abspath(parsed.database))
    secret = [key for key in parsed.query if "pass" in key.lower() or "pwd" in key.lower()]
    kept = parsed.difference_update_query(secret)
    return sqlalchemy.URL.create(
        kept.drivername, kept.username, None, kept.host, kept.port, kept.database, kept.query
    ).render_as_string()


def open_database(url: str) -> RDBStorage:
    try:
        return RDBStorage(url, engine_kwargs={"pool_pre_ping": True})
    except ImportError as error:
        raise InputError(
            f"The database driver for {redact(url)} is missing ({error.__cause__ or error}). For "
            "PostgreSQL, install ccr-ray[cluster]."
        ) from None
    except sqlalchemy.exc.SQLAlchemyError as error:
        raise CCRError(
            f"Cannot open the study's database {redact(url)}: {_cause(error)}. Check that it is "
            "running. Give its password in --study-storage, CCR_STUDY_STORAGE or PGPASSWORD."
        ) from None


def _cause(error: BaseException) -> str:
    return redact(str(error.__cause__ or error).splitlines()[0]).rstrip(".")
