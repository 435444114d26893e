"""The driver's side of a sweep: which trial runs next, and keeping each result safe.

It knows nothing of Ray. `runner` connects it to Tune.
"""

from __future__ import annotations

import dataclasses
import logging
import math
import time
from collections import Counter
from collections.abc import Callable

from ccr_ray.core.errors import CCRError
from ccr_ray.io.storage import Location
from ccr_ray.sweep.front import excess, hypervolume, is_candidate, pareto_front
from ccr_ray.sweep.narrowing import NarrowedSpace
from ccr_ray.sweep.sampling import sampler_for
from ccr_ray.sweep.study import Study
from ccr_ray.sweep.trial import Finished, TrialRequest
from ccr_ray.sweep.trial_record import TrialRecord

log = logging.getLogger(__name__)

_MOST_CRASHES = 4  # of one trial's workers, before the trial itself is blamed
_PATIENCE, _WORTH_SEARCHING = 3, 0.02  # trials, and the share of hypervolume that they must add
_MOST_FAILURES = 5  # with no success, or broken ones in a row, before the whole sweep is


def model_folder(folder: Location, number: int) -> Location:
    return folder / f"trials/{number}"


@dataclasses.dataclass(kw_only=True)
class Search:
    folder: Location
    study: Study
    space: NarrowedSpace
    trials: int
    seed: int
    folds: int = 0
    stops_early: bool = False  # before `trials`, once the front has stopped improving
    random: bool = False  # plain random search with no pruning, as a baseline
    time_budget: float = math.inf
    check_lock: Callable[[], None] = lambda: None
    on_record: Callable[[TrialRecord], None] = lambda record: None

    def __post_init__(self) -> None:
        self.running: dict[int, TrialRequest] = {}
        self._crashes: Counter[int] = Counter()
        self._broken: list[TrialRecord] = []
        self._deadline = math.inf  # The budget runs from the first trial, not through start-up.
        self._records_before = len(self.study.records)

    @property
    def front(self) -> list[TrialRecord]:
        return pareto_front(self.study.records, self.study.objectives)

    @property
    def has_stalled(self) -> bool:
        """Whether the last few trials have added next to nothing to the front's hypervolume."""
        records, objectives = self.study.records, self.study.objectives
        if not self.stops_early or len(records) <= _PATIENCE:
            return False
        before = hypervolume(records[:-_PATIENCE], objectives)
        return before > 0 and hypervolume(records, objectives) < before * (1 + _WORTH_SEARCHING)

    @property
    def wants_more(self) -> bool:
        if len(self.study.records) + len(self.running) >= self.trials or self.has_stalled:
            return False
        # Out of time, it still goes on until there is one model to choose.
        return time.monotonic() < self._deadline or not (self.running or self.front)

    def next_request(self) -> TrialRequest:
        """An interrupted trial if there is one, and otherwise a new one."""
        self.check_lock()
        self._deadline = min(self._deadline, time.monotonic() + self.time_budget)
        study, objectives = self.study, self.study.objectives
        number = next((n for n in study.unfinished if n not in self.running), study.started)
        sampler = sampler_for(number, self.space, study.records, self.seed, random=self.random)
        front_curves = [] if self.random or self.folds else self.front
        self.running[number] = TrialRequest(
            number=number,
            config=study.begin(number, self.space, sampler),
            seed=self.seed,
            objectives=objectives,
            folds=self.folds,
            front_curves=tuple(tuple(epoch.val for epoch in r.curve) for r in front_curves),
        )
        return self.running[number]

    def checkpoint(self, number: int) -> Location:
        return self.folder / f"checkpoints/{number}"

    def advanced(self, number: int, checkpoint: bytes) -> None:
        """A trial that gets somewhere between crashes is not their cause."""
        self.check_lock()
        self.checkpoint(number).write_bytes(checkpoint)
        self._crashes.pop(number, None)

    def crashed(self, number: int, cause: str) -> None:
        """The trial's worker died. It runs again, unless it keeps killing them."""
        self._crashes[number] += 1
        if self._crashes[number] < _MOST_CRASHES:
            log.warning("The worker of trial %d died. The trial will run again.", number)
            del self.running[number]
            return
        error = f"Its worker died {_MOST_CRASHES} times: {cause}"
        params = self.running[number].config
        record = TrialRecord(number=number, state="failed", params=params, error=error)
        self.finish(Finished(record, broken=True))

    def finish(self, finished: Finished) -> None:
        """Save the model before the result, so that every trial on the front has its model."""
        self.check_lock()
        records, objectives = self.study.records, self.study.objectives
        ended = max(time.time(), records[-1].ended + 1e-3 if records else 0)
        record = dataclasses.replace(finished.record, ended=ended)
        joins = any(r is record for r in pareto_front([*records, record], objectives))
        if joins and finished.model:
            finished.model.write(model_folder(self.folder, record.number))
        self.study.finish(record, self._excess(record))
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
            raise CCRError(
                f"All {len(records)} trials failed, so the sweep stops. The first cause: "
                f"{records[0].error}"
            )

    def tidy(self) -> None:
        """Remove the models that have left the front, and what a crash left behind."""
        wanted = {"trials": [r.number for r in self.front], "checkpoints": self.study.unfinished}
        for name, numbers in wanted.items():
            for child in (self.folder / name).children():
                if child.name.isdecimal() and int(child.name) not in numbers:
                    child.remove()

    def _excess(self, record: TrialRecord) -> float:
        if record.state == "failed" or (record.state == "complete" and not is_candidate(record)):
            return 1.0
        return excess(record.val, self.study.objectives, self.space.limits)
