"""The Optuna study, which is the record of a sweep. Everything else is rebuilt from it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

import optuna
import sqlalchemy
from optuna.storages import BaseStorage, JournalStorage, RDBStorage
from optuna.trial import TrialState

from ccr_ray.core.errors import CCRError, InputError
from ccr_ray.io.formats import plain
from ccr_ray.io.redaction import redact
from ccr_ray.io.storage import Location
from ccr_ray.method.config import TrainConfig
from ccr_ray.sweep.info import SweepInfo
from ccr_ray.sweep.journal import AtomicJournal
from ccr_ray.sweep.narrowing import NarrowedSpace
from ccr_ray.sweep.trial_record import TrialRecord

JOURNAL = "study.log"
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


class Study:
    """A trial keeps its number through any crash: it stays RUNNING here until it has a result."""

    def __init__(
        self, folder: Location, info: SweepInfo, url: str | None = None, *, create: bool = False
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.objectives, self._name = info.objectives, f"ccr-{info.id}"
        self._journal: AtomicJournal | None = None
        self._storage: BaseStorage
        if info.study_storage:
            url = url or os.environ.get("CCR_STUDY_STORAGE") or info.study_storage
            self._storage = open_database(url)
        else:
            self._journal = AtomicJournal(folder / JOURNAL)
            self._storage = JournalStorage(self._journal)
        with self._transaction(commit=create):
            known = self._name in optuna.get_all_study_names(self._storage)
            if not known and not create:
                place = redact(url) if url else folder / JOURNAL
                raise InputError(f"The study of the sweep {folder} is not in {place}. Restore it.")
            self.optuna = optuna.create_study(
                storage=self._storage,
                study_name=self._name,
                directions=["maximize" if o.maximise else "minimize" for o in self.objectives],
                load_if_exists=True,
            )
            trials = self.optuna.get_trials(deepcopy=False)
        self.started = len(trials)
        self.unfinished = [trial.number for trial in trials if not trial.state.is_finished()]
        records = (trial.user_attrs["record"] for trial in trials if trial.state.is_finished())
        self.records = sorted(map(TrialRecord.from_json, records), key=lambda r: r.ended)

    def begin(
        self, number: int, space: NarrowedSpace, sampler: optuna.samplers.BaseSampler
    ) -> TrainConfig:
        """The parameters of an unfinished trial, or of a new one if `number` is the next."""
        with self._transaction():
            self.optuna.sampler = sampler
            if number == self.started:
                self.optuna.ask()
                self.started += 1
                self.unfinished.append(number)
            trial = self._trial(number)
            if "config" not in trial.user_attrs:
                trial.set_user_attr("config", plain(space.suggest(trial)))
            return TrainConfig(**trial.user_attrs["config"])

    def finish(self, record: TrialRecord, excess: float) -> None:
        """`excess` above 0 tells the sampler that the trial is not what was asked for."""
        with self._transaction():
            trial = self._trial(record.number)
            trial.set_user_attr("record", plain(record))
            if not trial.constraints:
                trial.set_constraint("limits", excess)
            complete = record.state == "complete"
            values = [o.of(record.val) for o in self.objectives] if complete else None
            self.optuna.tell(trial, values, _STATES[record.state])
        self.unfinished.remove(record.number)
        self.records.append(record)

    def _trial(self, number: int) -> optuna.Trial:
        study = self._storage.get_study_id_from_name(self._name)
        return optuna.Trial(
            self.optuna, self._storage.get_trial_id_from_study_id_trial_number(study, number)
        )

    @contextmanager
    def _transaction(self, commit: bool = True) -> Iterator[None]:
        try:
            yield
        except (sqlalchemy.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
            raise CCRError(
                f"The study's database failed: {_cause(error)}. Finished trials are safe in it. "
                "Run the same command again when it is back."
            ) from None
        if self._journal and commit:
            self._journal.commit()


def storage_name(url: str) -> str:
    """A database URL as it may be written down: with its user, and without its password."""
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
            f"The driver for {redact(url)} is missing ({error.__cause__ or error}). The `cluster` "
            "extra of ccr-ray installs PostgreSQL's."
        ) from None
    except sqlalchemy.exc.SQLAlchemyError as error:
        raise CCRError(
            f"Cannot open the study's database {redact(url)}: {_cause(error)}. Check that it is "
            "up. Give its password in --study-storage, CCR_STUDY_STORAGE or PGPASSWORD."
        ) from None


def _cause(error: BaseException) -> str:
    return redact(str(error.__cause__ or error).splitlines()[0]).rstrip(".")
