"""Two things that Ray Tune does badly where workers come and go. Both need its private names."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ray.air.execution._internal.actor_manager import RayActorManager
from ray.exceptions import RayActorError, RayError, RayTaskError
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler

from ccr_ray.cluster.connection import replaced


class SparesStartingActors(FIFOScheduler):
    """Gives a freed actor to the oldest trial that has none on its way.

    Tune would give it to the oldest of all, and discard that trial's own half-started actor. With
    short trials, a new node would never get to run one.
    """

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        controller = tune_controller._tune_controller
        for trial in controller.get_trials():
            if trial.status == Trial.PENDING:
                actor = controller._trial_to_actor.get(trial)
                if actor is None or not controller._actor_manager.is_actor_started(actor):
                    return trial
        return None


@contextmanager
def kills_as_deaths() -> Iterator[None]:
    """A kill by Ray's memory monitor comes as an error that Tune does not expect, and aborts it."""
    on_failure = RayActorManager._actor_task_failed
    first_result = Trial._get_default_result_or_future

    def failed(self: RayActorManager, tracked_actor_task: Any, exception: Exception) -> None:
        handled = isinstance(exception, RayActorError | RayTaskError)
        if isinstance(exception, RayError) and not handled:
            exception = RayActorError(error_msg=str(exception).strip().partition("\n")[0])
        on_failure(self, tracked_actor_task, exception)

    def first_result_or_none(self: Trial) -> Any:
        try:
            return first_result(self)
        except RayError:
            self._default_result_or_future = None
            return None

    with (
        replaced(RayActorManager, "_actor_task_failed", failed),
        replaced(Trial, "_get_default_result_or_future", first_result_or_none),
    ):
        yield
