"""Every use of Ray's private names: the things that Ray has no public option for.

`tests/cluster/test_ray_internals.py` fails when one of them moves, or is no longer needed.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest.mock import patch

from ccr_ray.io.redaction import redact


def loopback_only() -> AbstractContextManager[object]:
    """RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0, which Ray reads only when it is imported."""
    from ray._private import ray_constants

    return patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False)


def workers_share_this_environment() -> AbstractContextManager[object]:
    """RAY_ENABLE_UV_RUN_RUNTIME_ENV=0, likewise. Under `uv run`, each worker would build one."""
    from ray._private import ray_constants

    return patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False)


def redacted_entrypoint() -> AbstractContextManager[object]:
    """The cluster keeps the driver's command line, and its dashboard shows it."""
    from ray._private import utils

    command = redact(utils.get_entrypoint_name())
    return patch.object(utils, "get_entrypoint_name", lambda: command)


def first_trial_without_actor(scheduler_view: Any) -> Any:
    """The oldest pending trial of Tune's that has no actor on its way, or None."""
    controller = scheduler_view._tune_controller
    for trial in controller.get_trials():
        if trial.status == trial.PENDING:
            actor = controller._trial_to_actor.get(trial)
            if actor is None or not controller._actor_manager.is_actor_started(actor):
                return trial
    return None


@contextmanager
def lost_workers_fail_only_their_trials() -> Iterator[None]:
    """Tune aborts when Ray's memory monitor kills a worker, or a result is lost with its node."""
    from ray.air.execution._internal.actor_manager import RayActorManager
    from ray.exceptions import RayActorError, RayError, RayTaskError
    from ray.tune.experiment import Trial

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
        patch.object(RayActorManager, "_actor_task_failed", failed),
        patch.object(Trial, "_get_default_result_or_future", first_result_or_none),
    ):
        yield
