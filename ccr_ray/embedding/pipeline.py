"""Embedding on Ray Data. It needs a connection, and streams its results back to the driver."""

from __future__ import annotations

import functools
import logging
import math
import os
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import ray
import ray.data
from ray.data.exceptions import ExecutionTimeoutError
from ray.exceptions import RayError, RayTaskError

from ccr_ray.cluster import Capacity, capacity, require
from ccr_ray.cluster.resources import warn_of_unused_gpu
from ccr_ray.core.errors import CCRError, InputError
from ccr_ray.data.images import ImageReader
from ccr_ray.data.listing import locate
from ccr_ray.data.manifest import Manifest
from ccr_ray.data.names import counted
from ccr_ray.embedding import steps
from ccr_ray.embedding.encoders.precision import AUTO, Precision, warn_of_idle_gpu
from ccr_ray.embedding.encoders.preprocessing import Preprocessing
from ccr_ray.embedding.steps import EmbeddedBatches, Positions
from ccr_ray.embedding.workers import Encode, decodes, precision_here

if TYPE_CHECKING:
    from ccr_ray.embedding.encoders.encoder import Encoder

log = logging.getLogger(__name__)

_RETRIES = 1  # of a decoding task whose worker died. Ray's own default is for ever.
_ROUNDS_WITHOUT_PROGRESS = 3
_PIECES = 16  # that a suspect block is cut into at each step
_MOST_ROWS, _FEWEST_ROWS = 256, 16  # in a block
_MOST_BLOCKS = 20_000  # The driver makes them all at the start.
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


def plan(has: Capacity, images: int, *, large_encoder: bool) -> Placement:
    if has.largest_node_gpus >= 1:
        cpus, gpus, room = 0, 1, int(has.gpus)
    else:
        # Every actor holds a copy of the model, so large nodes get fewer, wider ones.
        cpus = min(max(int(has.largest_node_cpus) // 4, 1), _MOST_THREADS)
        gpus, room = 0, max(int(has.cpus) // cpus, 1)
    actors = min(room, math.ceil(images / _ROWS_WORTH_AN_ACTOR))
    # Many blocks an actor, so that all of them finish together. A large encoder on a CPU gets small
    # ones, since work is saved and progress is shown only when a block ends.
    blocks = _MOST_BLOCKS if large_encoder and not gpus else 16 * actors
    block = min(max(images // blocks, _FEWEST_ROWS), _MOST_ROWS)
    return Placement(actors, cpus, gpus, block)


@dataclass(frozen=True)
class _Job:
    manifest: Manifest
    preprocessing: Preprocessing
    tower: ray.ObjectRef[Any]
    plan: Placement
    readers: dict[str, str] | None  # selects the nodes that can read the images
    precision: Precision
    regions: bool


def embed_on_ray(
    manifest: Manifest,
    positions: Positions,
    encoder: Encoder,
    precision: Precision,
    regions: bool = False,
) -> EmbeddedBatches:
    """Each of these rows once, in any order: embedded, or rejected with a reason."""
    has = capacity()
    if precision.name == "int8" and has.largest_node_gpus >= 1:
        warn_of_idle_gpu()
    chosen = plan(has, len(positions), large_encoder=encoder.image_tower.is_large)
    readers = _readers(manifest, positions, chosen)
    tower = ray.put(encoder.image_tower)
    job = _Job(manifest, encoder.preprocessing, tower, chosen, readers, precision, regions)
    scarce = "GPU" if chosen.gpus else "CPU"
    log.info("Running up to %s on %ss.", counted(chosen.actors, "encoder"), scarce)
    if ray.available_resources().get(scarce, 0) < 1:
        log.warning("Every %s of the cluster is busy. Embedding starts when one is free.", scarce)
    if precision.name == AUTO and encoder.image_tower.is_large:
        # One worker decides for all, so that a store is not a mixture.
        ask = ray.remote(max_calls=1)(precision_here).options(
            num_cpus=chosen.cpus, num_gpus=chosen.gpus
        )
        try:
            job = replace(job, precision=Precision(ray.get(ask.remote([tower], chosen.cpus))))
        except RayError as error:
            raise _failure("The encoder could not be started", error) from error
    waiting = np.zeros(len(manifest), bool)
    waiting[positions] = True
    stalled_rounds, warned = 0, False
    while waiting.any():
        before = waiting.sum()
        try:
            with _quiet(), closing(_stream(job, np.flatnonzero(waiting))) as stream:
                for batch in stream:
                    if not batch.pop("on_gpu").all() and chosen.gpus and not warned:
                        warned = True
                        warn_of_unused_gpu("The encoders")
                    waiting[batch["position"]] = False
                    yield batch
        except ExecutionTimeoutError as error:
            raise CCRError(
                "Embedding has stalled. Other work may be using the whole cluster. Run the same "
                "command again to resume."
            ) from error
        except RayTaskError as error:
            raise _failure("The encoder failed", error) from error
        except RayError as error:
            log.warning("A worker died. Checking whether one of its images killed it.")
            job = replace(job, readers=_readers(manifest, positions, chosen))
            # Blocks go out in order, so the fatal one is among the first that are unfinished.
            in_flight = 4 * (chosen.actors + (int(has.cpus) if chosen.gpus else 0))
            killers = _killers(job, np.flatnonzero(waiting)[: in_flight * chosen.block])
            waiting[killers] = False
            if len(killers):
                yield steps.rejection(killers, steps.KILLER, encoder.dim)
            stalled_rounds = 0 if waiting.sum() < before else stalled_rounds + 1
            if stalled_rounds == _ROUNDS_WITHOUT_PROGRESS:
                raise _failure("The workers keep dying, and no image is to blame", error) from error


def _readers(manifest: Manifest, positions: Positions, chosen: Placement) -> dict[str, str] | None:
    """Selects the nodes that can read the images, once the cluster has those that it needs."""
    require(max(chosen.cpus, 1), 0, "decoding images")
    require(chosen.cpus, chosen.gpus, "the encoder")
    return _nodes_that_see(manifest, positions)


def _nodes_that_see(manifest: Manifest, positions: Positions) -> dict[str, str] | None:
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


def _stream(job: _Job, positions: Positions) -> EmbeddedBatches:
    with warnings.catch_warnings():
        # The limits on retries have no named parameter to move to.
        warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
        dataset = _dataset(job, positions)
    yield from cast(EmbeddedBatches, dataset.iter_batches(batch_size=None, prefetch_batches=0))


def _dataset(job: _Job, positions: Positions) -> ray.data.Dataset:
    # Each block is a copy, since a pickled slice would include the whole table.
    order = steps.rows_to_embed(job.manifest, positions).combine_chunks()
    size = job.plan.block
    places = np.arange(len(order))
    dataset = ray.data.from_blocks([order.take(places[at : at + size]) for at in places[::size]])
    dataset.context.enable_progress_bars = False
    dataset.context.print_on_execution_start = False
    dataset.context.raise_original_map_exception = True
    reader = ImageReader(job.manifest.root)
    decoding: dict[str, Any] = {"reader": reader, "preprocessing": job.preprocessing}
    decoder = None if job.plan.gpus else functools.partial(steps.decode, **decoding)
    actors: dict[str, Any] = {
        "compute": ray.data.ActorPoolStrategy(
            min_size=1, max_size=job.plan.actors, initial_size=job.plan.actors
        ),
        "fn_constructor_args": ([job.tower], job.plan.cpus, job.precision, job.regions, decoder),
        "num_cpus": job.plan.cpus,
        "num_gpus": job.plan.gpus,
        # A dead actor ends the round, and the next one starts from what is missing.
        "max_restarts": 0,
        "udf_modifying_row_count": False,
    }
    reading: dict[str, Any] = {"batch_format": "pyarrow", "label_selector": job.readers}
    if decoder:
        return dataset.map_batches(Encode, **actors, **reading)
    return dataset.map_batches(
        steps.decode, fn_kwargs=decoding, num_cpus=1, max_retries=_RETRIES, **reading
    ).map_batches(Encode, batch_size=size, **actors)


def _killers(job: _Job, suspects: Positions) -> Positions:
    """The images that kill a worker which does nothing but decode them.

    The encoder sees only pixels of one size, so only decoding can depend on the image.
    """
    task = ray.remote(decodes).options(max_retries=_RETRIES, label_selector=job.readers)
    reader = ImageReader(job.manifest.root)

    def start(group: Positions) -> Any:
        rows = steps.rows_to_embed(job.manifest, group)
        return task.remote(rows, reader, job.preprocessing)

    try:
        ray.get(start(suspects[:0]))
    except RayError:
        return suspects[:0]  # Workers die with no image at all.
    groups = np.array_split(suspects, max(1, len(suspects) // job.plan.block))
    killers: list[int] = []
    while groups:
        started, groups = [(group, start(group)) for group in groups], []
        for group, outcome in started:
            try:
                ray.get(outcome)
            except RayError:
                if len(group) == 1:
                    killers.append(group[0])
                else:
                    groups += np.array_split(group, min(len(group), _PIECES))
    return np.array(killers, np.int64)


def _failure(what: str, error: RayError) -> CCRError:
    cause: BaseException = error
    while (deeper := getattr(cause, "cause", None) or cause.__cause__) is not None:
        cause = deeper
    if isinstance(cause, CCRError):
        return cause
    words = " ".join(str(cause).split())[-500:].rstrip(".")
    return CCRError(
        f"{what}. {type(cause).__name__}: {words}. The usual cause is too little memory. Run "
        "the same command again to resume."
    )


@contextmanager
def _quiet() -> Iterator[None]:
    """Keep Ray Data's messages off the console. They still go to its own log file."""
    consoles = [
        handler
        for name in ("ray", "ray.data")
        for handler in logging.getLogger(name).handlers
        if isinstance(handler, logging.StreamHandler)
    ]
    levels = [handler.level for handler in consoles]
    for handler in consoles:
        handler.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for handler, level in zip(consoles, levels, strict=True):
            handler.setLevel(level)
