"""Which trial runs next, and saving each result. `runner` connects this to Ray Tune."""

from __future__ import annotations

import dataclasses
import logging
import math
import time
from collections import Counter
from collections.abc import Callable

from optuna.samplers import RandomSampler

from ccr_ray.core.errors import CCRError
from ccr_ray.io.storage import Location
from ccr_ray.sweep.folder import model_folder
from ccr_ray.sweep.front import hypervolume, pareto_front
from ccr_ray.sweep.sampling import NarrowedSpace
from ccr_ray.sweep.study import Study
from ccr_ray.sweep.trial import Finished, TrialRecord, TrialRequest

log = logging.getLogger(__name__)

_MOST_CRASHES = 4  # of one trial's workers in a row, before the trial counts as failed
_MOST_FAILURES = 5  # with no success, or errors in a row, before the sweep stops
_PATIENCE, _LEAST_GAIN = 3, 0.02  # trials, and the share of hypervolume that they must add


@dataclasses.dataclass(kw_only=True)
class Search:
    study: Study
    space: NarrowedSpace
    trials: int
    stops_early: bool = False  # before `trials`, once the front has stopped improving
    random: bool = False  # plain random search with no pruning, as a baseline
    time_budget: float = math.inf
    check_lock: Callable[[], None] = lambda: None
    on_record: Callable[[TrialRecord], None] = lambda record: None

    def __post_init__(self) -> None:
        self.running: dict[int, TrialRequest] = {}
        self._crashes: Counter[int] = Counter()
        self._broken: list[TrialRecord] = []
        self._deadline = math.inf  # The time budget starts with the first trial.
        self._records_before = len(self.study.records)

    @property
    def has_stalled(self) -> bool:
        """Whether the last few trials have added almost nothing to the front's hypervolume."""
        records, objectives = self.study.records, self.study.objectives
        before = hypervolume(records[:-_PATIENCE], objectives) if self.stops_early else 0
        return before > 0 and hypervolume(records, objectives) < before * (1 + _LEAST_GAIN)

    @property
    def wants_more(self) -> bool:
        if len(self.study.records) + len(self.running) >= self.trials or self.has_stalled:
            return False
        # After the deadline, the search still goes on until there is one model to choose.
        return time.monotonic() < self._deadline or not (self.running or self.study.front)

    def next_request(self) -> TrialRequest:
        """An interrupted trial if there is one, and otherwise a new one."""
        self.check_lock()
        self._deadline = min(self._deadline, time.monotonic() + self.time_budget)
        study, info = self.study, self.study.info
        number = next((n for n in study.unfinished if n not in self.running), study.started)
        # Each trial has a sampler with its own seed, so a resumed sweep never repeats a draw.
        seed = hash((info.options.seed, number)) % 2**32
        sampler = self.space.sampler(number, study.records, seed)
        rivals = [] if self.random or info.folds else study.front
        self.running[number] = TrialRequest(
            number=number,
            config=study.begin(number, self.space, RandomSampler(seed) if self.random else sampler),
            seed=info.options.seed,
            objectives=study.objectives,
            folds=info.folds,
            front_curves=tuple(tuple(epoch.val for epoch in rival.curve) for rival in rivals),
        )
        return self.running[number]

    def checkpoint(self, number: int) -> Location:
        return self.study.folder / f"checkpoints/{number}"

    def advanced(self, number: int, checkpoint: bytes) -> None:
        """Save a checkpoint. A trial that makes progress between crashes is not their cause."""
        self.check_lock()
        self.checkpoint(number).write_bytes(checkpoint)
        self._crashes.pop(number, None)

    def crashed(self, number: int, cause: str) -> None:
        """The trial's worker died. The trial runs again, unless that keeps happening."""
        self._crashes[number] += 1
        if self._crashes[number] < _MOST_CRASHES:
            log.warning("The worker of trial %d died. The trial will run again.", number)
            del self.running[number]
            return
        error = f"Its worker died {_MOST_CRASHES} times: {cause}"
        params = self.running[number].config
        record = TrialRecord(number=number, state="failed", params=params, error=error)
        self.finish(Finished(record, broken=True))

    def finish(self, finished: Finished, node: str | None = None) -> None:
        """Save the model before the result, so that every trial on the front has its model."""
        self.check_lock()
        records = self.study.records
        ended = max(time.time(), records[-1].ended + 1e-3 if records else 0)
        record = dataclasses.replace(finished.record, ended=ended, node=node)
        joins = any(r is record for r in pareto_front([*records, record], self.study.objectives))
        if joins and finished.model:
            finished.model.write(model_folder(self.study.folder, record.number))
        self.study.finish(record)
        del self.running[record.number]
        self.checkpoint(record.number).remove()
        if joins:
            self.tidy()
        if record.error:
            log.warning("Trial %d failed: %s", record.number, record.error)
        self.on_record(record)
        if len(records) - self._records_before >= _MOST_FAILURES:
            self.require_a_success()
        self._broken = [*self._broken, record] if finished.broken else []
        if len(self._broken) >= _MOST_FAILURES:
            raise CCRError(
                f"The last {len(self._broken)} trials failed, so the sweep stops. The same command "
                f"resumes it. The first cause: {self._broken[0].error}"
            )

    def require_a_success(self) -> None:
        records = self.study.records
        if records and all(record.state == "failed" for record in records):
            raise CCRError(f"All {len(records)} trials failed. The first cause: {records[0].error}")

    def tidy(self) -> None:
        """Remove the models that have left the front, and the files that a crash left behind."""
        front = [trial.number for trial in self.study.front]
        for name, wanted in (("trials", front), ("checkpoints", self.study.unfinished)):
            for child in (self.study.folder / name).children():
                if child.name.isdecimal() and int(child.name) not in wanted:
                    child.remove()
