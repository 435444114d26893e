"""Where on a cluster images are decoded and encoded."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass

import ray

from ccr_ray.cluster import Capacity
from ccr_ray.core.errors import InputError
from ccr_ray.data.listing import locate
from ccr_ray.data.manifest import Manifest
from ccr_ray.embedding.steps import Positions

_MOST_ROWS, _FEWEST_ROWS = 256, 16  # in a block
_ROWS_WORTH_AN_ACTOR = 128  # Each actor takes seconds to start.
_MOST_THREADS = 4
_NODE_ID = "ray.io/node-id"


@dataclass(frozen=True)
class Placement:
    """With GPUs, tasks decode on the CPUs and feed one actor a GPU. Without, each actor does both.

    No actor ever holds a CPU that a decoding task waits for, which would hang a small cluster.
    """

    actors: int
    cpus: int  # of each actor
    gpus: int  # of each actor
    block: int  # images


def plan(has: Capacity, images: int) -> Placement:
    if has.largest_node_gpus >= 1:
        cpus, gpus, room = 0, 1, int(has.gpus)
    else:
        # Every actor holds a copy of the model, so large nodes get fewer, wider ones.
        cpus = min(max(int(has.largest_node_cpus) // 4, 1), _MOST_THREADS)
        gpus, room = 0, max(int(has.cpus) // cpus, 1)
    actors = min(room, math.ceil(images / _ROWS_WORTH_AN_ACTOR))
    # Many blocks an actor, so that all of them finish together.
    block = min(max(images // (16 * actors), _FEWEST_ROWS), _MOST_ROWS)
    return Placement(actors, cpus, gpus, block)


def nodes_that_see(manifest: Manifest, positions: Positions) -> dict[str, str] | None:
    """A label selector for the nodes that have these images on disk, or None if all have."""
    file = locate(manifest.root, manifest.row(int(positions[0]))["path"]).local
    nodes = [n["NodeID"] for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU", 0) >= 1]
    if file is None or not file.exists() or nodes == [ray.get_runtime_context().get_node_id()]:
        return None
    look = ray.remote(num_cpus=0)(lambda: os.path.exists(file))
    looks = [look.options(label_selector={_NODE_ID: node}).remote() for node in nodes]
    seeing = [node for node, found in zip(nodes, ray.get(looks), strict=True) if found]
    if not seeing:
        raise InputError(
            f"No worker of the cluster can see {file}. Put the data set on storage that the "
            "workers share, such as s3://, or pass --address local to embed on this machine."
        )
    return None if seeing == nodes else {_NODE_ID: f"in({','.join(seeing)})"}
