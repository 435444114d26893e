"""What the connected cluster can hold, now or once it has grown."""

from __future__ import annotations

import json
import logging
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ccr_ray.cluster.connection import LAUNCHER_CONFIG, embedded
from ccr_ray.core.errors import CCRError, InputError

log = logging.getLogger(__name__)

_SECONDS_TO_SCALE_UP = 900.0
_SECONDS_TO_JOIN = 20.0  # for workers of a fixed cluster that are starting beside the head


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
    can_add = () if embedded.is_set() else _worker_groups()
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
    if embedded.is_set() or (now.can_add and not fits(now.can_add)):
        raise InputError(
            f"{need}, and no node of this cluster can have that: the most on a node is "
            f"{now.largest_node_cpus:g} CPUs and {now.largest_node_gpus:g} GPUs. Ask for less, "
            "or use a larger cluster."
        )
    may_grow = bool(now.can_add) or "RAY_CLOUD_INSTANCE_ID" in os.environ
    timeout = seconds_setting(
        "CCR_NODE_WAIT", _SECONDS_TO_SCALE_UP if may_grow else _SECONDS_TO_JOIN
    )
    log.warning("%s. Waiting up to %g s for the cluster to add one.", need, timeout)
    # A pending placement group is the demand that an autoscaler answers.
    demand = placement_group([{k: v for k, v in (("CPU", cpus), ("GPU", gpus)) if v}])
    try:
        deadline = time.monotonic() + timeout
        while not fits(capacity().nodes):
            if time.monotonic() >= deadline:
                raise CCRError(
                    f"{need}, and none joined the cluster within {timeout:g} s. Ask for less, "
                    "add such a node, or wait longer by setting CCR_NODE_WAIT (seconds)."
                )
            time.sleep(0.5)
    finally:
        remove_placement_group(demand)


def warn_of_unused_gpu(work: str) -> None:
    """The driver gives this warning, because the output of workers is not shown."""
    log.warning(
        "%s run on a CPU: Ray gave a worker a GPU, but PyTorch cannot compute on it. Check "
        "that it is an NVIDIA GPU which that node's driver and build of PyTorch support.",
        work,
    )


def seconds_setting(variable: str, default: float) -> float:
    text = os.environ.get(variable) or default
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise InputError(f"{variable} must be a number of seconds, not {text!r}.")


def _worker_groups() -> tuple[NodeGroup, ...]:
    """From CCR_WORKER_GROUPS under KubeRay, or from the file that Ray's launcher leaves."""
    if declared := os.environ.get("CCR_WORKER_GROUPS"):
        try:
            groups = [NodeGroup(**group) for group in json.loads(declared)]
            return tuple(g for g in groups if g.holds(0, 0))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"CCR_WORKER_GROUPS cannot be read ({error}). Write it as "
                '[{"cpus": 8, "gpus": 1, "max_nodes": 4}].'
            ) from None
    file = Path.home() / LAUNCHER_CONFIG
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
