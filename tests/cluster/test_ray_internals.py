"""Each private name of Ray's that ccr-ray uses is where it was, and still does what it did."""

import ast
import inspect
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import ray
from ray.air.execution._internal.actor_manager import RayActorManager
from ray.exceptions import OutOfMemoryError, RayActorError
from ray.tune.execution.tune_controller import TuneController
from ray.tune.experiment import Trial

from ccr_ray.cluster import ray_internals

SOURCE = Path(ray_internals.__file__).parents[1]


def test_no_other_module_imports_a_private_name_of_ray_or_mlflow():
    private = set()
    for file in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [f"{getattr(node, 'module', '')}.{a.name}".lstrip(".") for a in node.names]
                if any(re.match(r"(ray|mlflow)\b.*\._[a-z]", name) for name in names):
                    private.add(file.name)
    assert private == {"ray_internals.py"}


def test_a_node_takes_the_loopback_address_and_looks_for_no_other(monkeypatch):
    monkeypatch.setattr(ray._private.worker, "_global_node", None)
    monkeypatch.setattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(ray._private.services, "node_ip_address_from_perspective", lambda a: "out")
    assert ray._private.services.get_node_ip_address() == "out"
    with ray_internals.loopback_only():
        assert ray._private.services.get_node_ip_address() in ("127.0.0.1", "::1")


def test_uv_run_changes_no_workers_environment(monkeypatch):
    hook = "ray._private.runtime_env.uv_runtime_env_hook"
    monkeypatch.setattr(f"{hook}._get_uv_run_cmdline", lambda: ["uv", "run"])
    monkeypatch.setattr(f"{hook}.hook", lambda environment: "rebuilt")
    monkeypatch.setattr("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", True)
    assert ray._private.worker._maybe_modify_runtime_env({}, True) == "rebuilt"
    with ray_internals.workers_share_this_environment():
        assert ray._private.worker._maybe_modify_runtime_env({}, True) == {}


def test_ray_asks_for_the_entrypoint_by_the_name_that_is_replaced():
    assert "ray._private.utils.get_entrypoint_name()" in inspect.getsource(ray._private.worker)


def test_tune_keeps_its_actors_where_the_scheduler_looks():
    source = inspect.getsource(inspect.getmodule(TuneController))
    for name in ("_tune_controller", "_trial_to_actor", "_actor_manager"):
        assert re.search(rf"self\.{name}\b[^\n]* = ", source)
    assert "tracked_actor" in inspect.signature(RayActorManager.is_actor_started).parameters


def test_a_kill_for_memory_reaches_tune_as_the_death_of_one_actor():
    heard, manager = [], RayActorManager(resource_manager=None)
    manager._cleanup_actor = lambda tracked_actor: None
    actor = SimpleNamespace(actor_id=1, _on_error=lambda actor, error: heard.append(error))
    task = SimpleNamespace(_tracked_actor=actor, _on_error=None)
    with pytest.raises(RuntimeError, match="unexpected"):
        manager._actor_task_failed(task, OutOfMemoryError("killed"))
    with ray_internals.lost_workers_fail_only_their_trials():
        manager._actor_task_failed(task, OutOfMemoryError("killed"))
    assert [type(error) for error in heard] == [RayActorError]


def test_a_lost_first_result_is_no_result(monkeypatch):
    def lost(reference):
        raise OutOfMemoryError("killed")

    monkeypatch.setattr(ray, "get", lost)
    trial = SimpleNamespace(_default_result_or_future=ray.ObjectRef.from_random())
    with pytest.raises(OutOfMemoryError):
        Trial._get_default_result_or_future(trial)
    with ray_internals.lost_workers_fail_only_their_trials():
        assert Trial._get_default_result_or_future(trial) is None
