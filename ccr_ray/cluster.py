"""The connection to Ray, and what the cluster behind it can hold.

Importers need do nothing: this module imports Ray only when called, and `connect` works whether
or not `ray` was imported before. Only never call Ray outside `connect`: Ray would start an
instance of its own, which listens on every interface and asks cloud metadata addresses.
"""

from __future__ import annotations

import json
import logging
import math
import os
import secrets
import signal
import site
import socket
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ccr_ray.errors import CCRError, InputError
from ccr_ray.redaction import redact

log = logging.getLogger(__name__)

_LAUNCHER_CONFIG = "ray_bootstrap_config.yaml"
_SECONDS_TO_SCALE_UP = 900.0
_SECONDS_TO_JOIN = 20.0  # for workers of a fixed cluster that are starting beside the head


@contextmanager
def connect(address: str | None = None) -> Iterator[None]:
    """Ray for the length of the block.

    A Ray that is already initialised is used and left up. Otherwise the cluster at `address` or
    RAY_ADDRESS is joined, and with neither, an embedded instance runs on loopback.
    """
    import ray

    if ray.is_initialized():
        yield
        return
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    with ExitStack() as stack:
        if address == "local":
            _start_embedded(stack)
        else:
            _join(stack, address)
        yield


def _init(stack: ExitStack, **options: Any) -> None:
    import ray

    # Under `uv run`, each worker would otherwise build the environment again.
    _override(stack, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False)
    stack.callback(ray.shutdown, wait_for_processes=True)
    # Ray installs a SIGTERM handler of its own, which would skip the caller's clean-up.
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(logging_level=logging.ERROR, log_to_driver=False, **options)
    finally:
        if callable(on_sigterm) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)


def _start_embedded(stack: ExitStack) -> None:
    log.info("Starting Ray on this machine.")
    # The head asks cloud metadata addresses who hosts it, unless its HOME holds the launcher's
    # file. It looks some time after starting, so the folder has to outlive it.
    home = Path.home()
    private = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ccr-ray-home-")))
    (private / _LAUNCHER_CONFIG).write_text("{}")
    variables = {
        "HOME": str(private),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        # Workers started ahead have the wrong HOME, and would never be used.
        "RAY_enable_worker_prestart": "0",
        **_token_variables(home),
    }
    _override(stack, "ENABLE_RAY_CLUSTER", False)
    with _environment(variables):
        _init(
            stack,
            address="local",
            include_dashboard=False,
            runtime_env={"env_vars": {"HOME": str(home)}},
        )


def _token_variables(home: Path) -> dict[str, str]:
    """Make the user's Ray token if there is none, and say where it is to another HOME."""
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled

    try:
        ensure_token_if_auth_enabled()
    except RuntimeError:
        # HOME is read-only. Ray reads its token once in a process, so this one has to stay.
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    if "RAY_AUTH_TOKEN" in os.environ or "RAY_AUTH_TOKEN_PATH" in os.environ:
        return {}
    return {"RAY_AUTH_TOKEN_PATH": str(home / ".ray" / "auth_token")}


def _join(stack: ExitStack, address: str) -> None:
    shown = redact(address)
    if "://" in address:
        kind = "Ray Client" if address.startswith("ray://") else "dashboard"
        raise InputError(
            f"{shown} (from --address or RAY_ADDRESS) is a {kind} address, and ccr needs the "
            "head's own HOST:PORT, usually port 6379, from a machine of the cluster. From "
            "elsewhere, run a script in jobs/ with `ray job submit`. To use this machine alone, "
            "pass --address local."
        )
    try:
        if address != "auto":
            # Ray itself retries a closed port for minutes.
            parts = urlsplit(f"//{address}")
            if not parts.hostname or not parts.port:
                raise ValueError("it is not HOST:PORT, auto or local")
            socket.create_connection((parts.hostname, parts.port), timeout=10).close()
        _init(stack, address=address)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot join the Ray cluster at {shown}: {redact(str(error)).rstrip('.')}. Check "
            "--address or RAY_ADDRESS, or pass --address local to use this machine alone."
        ) from None


def _override(stack: ExitStack, name: str, value: bool) -> None:
    """Change a setting that Ray takes from the environment once, when it is imported."""
    from ray._private import ray_constants

    stack.callback(setattr, ray_constants, name, getattr(ray_constants, name))
    setattr(ray_constants, name, value)


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@dataclass(frozen=True)
class NodeGroup:
    """Nodes of one size."""

    cpus: float = 0.0
    gpus: float = 0.0
    max_nodes: int = 1

    def holds(self, cpus: float, gpus: float) -> bool:
        return self.max_nodes > 0 and cpus <= self.cpus and gpus <= self.gpus


@dataclass(frozen=True)
class Capacity:
    """The cluster at its largest: the nodes that are up, or what it is known to grow to."""

    cpus: float
    gpus: float
    largest_node_cpus: float
    largest_node_gpus: float
    nodes: tuple[NodeGroup, ...]  # those that are up now, one each
    can_add: tuple[NodeGroup, ...]  # the autoscaler's worker groups, where they can be read


def capacity() -> Capacity:
    """What the connected cluster has, busy or not."""
    import ray

    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    nodes = tuple(NodeGroup(has.get("CPU", 0.0), has.get("GPU", 0.0)) for has in alive)
    heads = [n for n, has in zip(nodes, alive, strict=True) if "node:__internal_head__" in has]
    can_add = () if _is_one_machine() else _worker_groups()
    grown = (*heads, *can_add)
    return Capacity(
        cpus=max(sum(n.cpus * n.max_nodes for n in groups) for groups in (nodes, grown)),
        gpus=max(sum(n.gpus * n.max_nodes for n in groups) for groups in (nodes, grown)),
        largest_node_cpus=max(n.cpus for n in (*nodes, *can_add)),
        largest_node_gpus=max(n.gpus for n in (*nodes, *can_add)),
        nodes=nodes,
        can_add=can_add,
    )


def require(cpus: float, gpus: float, what: str) -> None:
    """Return once some node is large enough for one `what`, or raise rather than wait for ever."""
    from ray.util.placement_group import placement_group, remove_placement_group

    def fits(groups: tuple[NodeGroup, ...]) -> bool:
        return any(group.holds(cpus, gpus) for group in groups)

    now = capacity()
    if fits(now.nodes):
        return
    need = f"{what[:1].upper()}{what[1:]} needs {cpus:g} CPUs and {gpus:g} GPUs on one node"
    if _is_one_machine() or (now.can_add and not fits(now.can_add)):
        raise InputError(
            f"{need}, and no node of this cluster can have that: the most on a node is "
            f"{now.largest_node_cpus:g} CPUs and {now.largest_node_gpus:g} GPUs. Ask for less, "
            "or use a larger cluster."
        )
    may_grow = bool(now.can_add) or "RAY_CLOUD_INSTANCE_ID" in os.environ
    patience = _patience(_SECONDS_TO_SCALE_UP if may_grow else _SECONDS_TO_JOIN)
    log.warning("%s. Waiting up to %g s for the cluster to add one.", need, patience)
    # A pending placement group is the demand that an autoscaler answers.
    demand = placement_group([{k: v for k, v in (("CPU", cpus), ("GPU", gpus)) if v}])
    try:
        deadline = time.monotonic() + patience
        while not fits(capacity().nodes):
            if time.monotonic() >= deadline:
                raise CCRError(
                    f"{need}, and none joined the cluster within {patience:g} s. Ask for less, "
                    "add such a node, or wait longer by setting CCR_NODE_WAIT (seconds)."
                )
            time.sleep(0.5)
    finally:
        remove_placement_group(demand)


def _patience(default: float) -> float:
    text = os.environ.get("CCR_NODE_WAIT") or default
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise InputError(f"CCR_NODE_WAIT must be a number of seconds, not {text!r}.")
    return seconds


def _is_one_machine() -> bool:
    """Whether this process started the cluster, so that no other node will join."""
    from ray._private import worker

    return worker._global_node is not None and bool(worker._global_node.is_head())


def _worker_groups() -> tuple[NodeGroup, ...]:
    """Ray's launcher leaves its limits on the head. KubeRay does not, hence the variable."""
    if declared := os.environ.get("CCR_WORKER_GROUPS"):
        try:
            groups = [NodeGroup(**group) for group in json.loads(declared)]
            return tuple(g for g in groups if g.holds(0, 0))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"CCR_WORKER_GROUPS cannot be read ({error}). Write it as "
                '[{"cpus": 8, "gpus": 1, "max_nodes": 4}].'
            ) from None
    file = Path.home() / _LAUNCHER_CONFIG
    if not file.is_file():
        return ()
    import yaml

    config = yaml.safe_load(file.read_text()) or {}
    return tuple(
        NodeGroup(has.get("CPU", 0.0), has.get("GPU", 0.0), most)
        for kind in config.get("available_node_types", {}).values()
        if (has := kind.get("resources"))
        and (most := kind.get("max_workers", config.get("max_workers", 0)))
    )
