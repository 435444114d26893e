"""Runs a `Search` on Ray Tune, reusing its actors."""

from __future__ import annotations

import logging
import math
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from ccr_ray.cluster import ray_internals, require
from ccr_ray.cluster.connection import environment
from ccr_ray.cluster.resources import seconds_setting, warn_of_unused_gpu
from ccr_ray.cluster.trainings import Cluster, Slots, plan_slots
from ccr_ray.core.errors import CCRError
from ccr_ray.core.options import SweepOptions
from ccr_ray.core.progress import announce, progress
from ccr_ray.io.lock import LockLost
from ccr_ray.io.redaction import redact
from ccr_ray.sweep.folder import SUMMARY
from ccr_ray.sweep.search import Search
from ccr_ray.sweep.trainable import Assignment, TrialActor
from ccr_ray.sweep.trial import Finished, TrialRecord

log = logging.getLogger(__name__)

_CHECKPOINT_SECONDS = 60.0
_IDLE_SECONDS = 30.0  # with no trial running, before checking that some node could run one
_SECONDS_BETWEEN_TABLES = 5.0


def slots_for(search: Search, sweep: SweepOptions) -> Slots:
    """A sampler learns only from finished trials, so by default they run in four waves or more."""
    most = sweep.concurrency or max(2, search.trials // 4)
    return plan_slots(min(most, search.trials - len(search.study.records)), sweep.gpus_per_trial)


def run_trials(search: Search, cluster: Cluster | None, track: Callable[[], None]) -> None:
    """Run the remaining trials and keep the tables up to date. `track` is called after each."""
    study, written = search.study, -math.inf

    def on_record(record: TrialRecord) -> None:
        nonlocal written
        advance(1)
        track()
        if time.monotonic() - written > _SECONDS_BETWEEN_TABLES:
            study.write_tables()
            written = time.monotonic()

    search.on_record = on_record
    (study.folder / SUMMARY).remove()  # Only a finished sweep has a summary.
    try:
        track()
        if cluster:
            with progress("Trials", search.trials, done=len(study.records)) as advance:
                run_search(search, cluster)
        search.check_lock()
    except (KeyboardInterrupt, CCRError) as error:
        if not isinstance(error, LockLost):
            with suppress(OSError, CCRError):  # The tables can be written again from the study.
                study.write_tables()
        raise
    if cluster and (done := len(study.records)) < search.trials:
        if search.has_stalled:
            announce(f"The front stopped improving after {done} trials. Give --trials to run more.")
        else:
            announce(f"The time budget ended the search after {done} trials.")
    search.tidy()
    study.write_tables()
    search.require_a_success()


def run_search(search: Search, cluster: Cluster) -> None:
    slots, state = cluster.slots, _SharedState(search, cluster.slots)
    resources = {"cpu": slots.cpus, "gpu": slots.gpus}
    actor = tune.with_parameters(TrialActor, cluster=cluster)
    # The study is the record, so Tune's own logs, snapshots and Ctrl-C handling are turned off.
    settings = {
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",
        "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
        "TUNE_MAX_PENDING_TRIALS_PG": str(slots.count),
        "RAY_AIR_NEW_OUTPUT": "0",
        "RAY_CHDIR_TO_TRIAL_DIR": "0",
    }
    log.info("Workers: %d, each with %d CPUs and %g GPUs.", slots.count, slots.cpus, slots.gpus)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with (
        environment(settings),
        ray_internals.lost_workers_fail_only_their_trials(),
        tempfile.TemporaryDirectory(prefix="ccr-tune-") as scratch,
    ):
        tune.Tuner(
            tune.with_resources(actor, resources),
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(state),
                scheduler=_Scheduler(),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                callbacks=[_Callback(state)],
                stop=_Stopper(state),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        ).fit()
    if state.failure:
        raise state.failure


class _SharedState:
    """The state that Tune's searcher, callback and stopper share."""

    def __init__(self, search: Search, slots: Slots) -> None:
        self.search, self.slots = search, slots
        self.numbers: dict[str, int] = {}  # Tune's id of a running trial -> its number in the study
        self.failure: Exception | None = None
        self.checkpoint_seconds = seconds_setting("CCR_CHECKPOINT_SECONDS", _CHECKPOINT_SECONDS)

    def guarded(self, action: Callable[[], Any]) -> Any:
        """Tune would wrap an error in its own, so it is kept and raised once Tune has stopped."""
        try:
            return None if self.failure else action()
        except Exception as error:
            self.failure = error
            return None

    def __reduce__(self) -> tuple[Any, ...]:
        # Tune pickles its hooks, for a restore that is never used.
        return type(None), ()

    def __deepcopy__(self, memo: Any) -> _SharedState:
        return self


class _Searcher(Searcher):
    def __init__(self, state: _SharedState) -> None:
        super().__init__()
        self._state = state

    def suggest(self, trial_id: str) -> Any:
        suggestion = self._state.guarded(lambda: self._suggest(trial_id))
        # With nothing running, Tune would wait ten minutes for a suggestion before it stopped.
        return Searcher.FINISHED if self._state.failure else suggestion

    def _suggest(self, trial_id: str) -> Any:
        state, search = self._state, self._state.search
        if len(search.running) >= state.slots.count or not search.wants_more:
            # While a trial runs the search is not finished, because its worker may still die.
            return None if search.running else Searcher.FINISHED
        request = search.next_request()
        state.numbers[trial_id] = request.number
        saved = search.checkpoint(request.number)
        checkpoint = ray.put(saved.read_bytes()) if saved.is_file() else None
        return {"assignment": Assignment(request, checkpoint, state.checkpoint_seconds)}

    def on_trial_complete(self, *args: Any, **kwargs: Any) -> None:
        """`_Callback` takes the results."""

    def set_search_properties(self, *args: Any, **kwargs: Any) -> bool:
        return True

    def save(self, checkpoint_path: str) -> None:
        """The study holds all the state."""


class _Scheduler(FIFOScheduler):
    """Gives a freed actor to the oldest trial that has none on its way.

    Tune would give it to the oldest of all, and discard that trial's own half-started actor. With
    short trials, a new node would never get to run one.
    """

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        return ray_internals.first_trial_without_actor(tune_controller)


class _Callback(tune.Callback):
    def __init__(self, state: _SharedState) -> None:
        self._state, self._busy_at, self._warned = state, time.monotonic(), False

    def on_trial_result(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, result: Any, **info: Any
    ) -> None:
        search, number = self._state.search, self._state.numbers[trial.trial_id]
        if self._state.slots.gpus and not result["on_gpu"] and not self._warned:
            self._warned = True
            warn_of_unused_gpu("Trials")
        try:
            outcome: Any = ray.get(result["actor"].outcome.remote())
        except ray.exceptions.RayError:
            if result["done"]:  # Otherwise its next step reports the death.
                self._crashed(trial, "its result was lost")
            return
        if isinstance(outcome, Finished):
            del self._state.numbers[trial.trial_id]
            self._state.guarded(lambda: search.finish(outcome, result["node"]))
        else:
            self._state.guarded(lambda: search.advanced(number, outcome))

    def on_trial_error(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any
    ) -> None:
        lines = str(trial.get_error() or "no cause was reported").strip().splitlines()
        self._crashed(trial, redact(lines[-1]))

    def _crashed(self, trial: TuneTrial, cause: str) -> None:
        if (number := self._state.numbers.pop(trial.trial_id, None)) is not None:
            self._state.guarded(lambda: self._state.search.crashed(number, cause))

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        if any(trial.status == TuneTrial.RUNNING for trial in reversed(trials)):
            self._busy_at = time.monotonic()
        elif time.monotonic() - self._busy_at > _IDLE_SECONDS:
            slots = self._state.slots
            self._state.guarded(lambda: require(slots.cpus, slots.gpus, "a trial"))
            announce("Waiting for the cluster to have room for a trial.")
            self._busy_at = time.monotonic()


class _Stopper(tune.Stopper):
    def __init__(self, state: _SharedState) -> None:
        self._state = state

    def __call__(self, trial_id: str, result: Any) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._state.failure is not None
