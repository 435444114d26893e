"""Embeds images with Ray Data, and streams the results to the driver. Ray must be running."""

from __future__ import annotations

import functools
import logging
import math
import os
import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any, cast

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
from ccr_ray.embedding.encoders.precision import AUTO, Precision, warn_of_idle_gpu
from ccr_ray.embedding.shards import Indices
from ccr_ray.embedding.steps import CRASHES_WORKER, Batch, Batches, Job, decode, encode, rows_at

log = logging.getLogger(__name__)

_RETRIES = 1  # of a decoding task whose worker died. By default, Ray retries for ever.
_ROUNDS_WITHOUT_PROGRESS = 3
_PIECES = 16  # into which a block that kills its worker is divided at each step
_LARGEST_BLOCK, _SMALLEST_BLOCK = 256, 16  # images
_MOST_BLOCKS = 20_000  # The driver creates them all at the start.
_IMAGES_WORTH_AN_ACTOR = 128  # Each actor takes seconds to start.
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
    readers: dict[str, str] | None = None  # selects the nodes that can read the images; None: all


def plan(has: Capacity, images: int, *, large_encoder: bool) -> Placement:
    if has.largest_node_gpus >= 1:
        cpus, gpus, room = 0, 1, int(has.gpus)
    else:
        # Every actor holds a copy of the model, so large nodes get fewer actors with more threads.
        cpus = min(max(int(has.largest_node_cpus) // 4, 1), _MOST_THREADS)
        gpus, room = 0, max(int(has.cpus) // cpus, 1)
    actors = min(room, math.ceil(images / _IMAGES_WORTH_AN_ACTOR))
    # Each actor gets many blocks, so that all finish together. A large encoder on a CPU gets small
    # blocks, since work is saved and progress is shown only when a block ends.
    blocks = _MOST_BLOCKS if large_encoder and not gpus else 16 * actors
    block = min(max(images // blocks, _SMALLEST_BLOCK), _LARGEST_BLOCK)
    return Placement(actors, cpus, gpus, block)


class Encode:
    """The actor. It takes the driver's weights from Ray, so it needs no disk and no download."""

    def __init__(
        self,
        weights: list[ray.ObjectRef[Any]],  # in a list, so that Ray Data passes the reference on
        cpus: int,
        precision: Precision,
        regions: bool,
        decoder: Callable[[Any], Batch] | None,  # None if its batches are already decoded
    ) -> None:
        device = _take_device(cpus)
        self._on_gpu, self._regions, self._decoder = device.type == "cuda", regions, decoder
        self._tower = precision.apply(ray.get(weights[0]), device)

    def __call__(self, given: Any) -> Batch:
        batch = encode(self._decoder(given) if self._decoder else given, self._tower, self._regions)
        batch["on_gpu"] = np.full(len(batch["position"]), self._on_gpu)
        return batch


def _take_device(cpus: int) -> Any:
    """The device that Ray gave this worker. PyTorch is limited to the worker's share of cores."""
    import torch

    from ccr_ray.method.devices import best_device

    if not cpus:  # The worker was placed by its GPU, which PyTorch may be unable to use.
        here = ray.get_runtime_context().get_node_id()
        has = next(node["Resources"] for node in ray.nodes() if node["NodeID"] == here)
        cpus = max(1, int(has.get("CPU", 1) // has.get("GPU", 1)))
    torch.set_num_threads(cpus)
    return best_device() if ray.get_gpu_ids() else torch.device("cpu")


def embed_on_ray(job: Job, positions: Indices) -> Batches:
    """Yield each of these rows once, in any order: embedded, or rejected with a reason."""
    has, tower = capacity(), job.encoder.image_tower
    placement = _with_readers(
        plan(has, len(positions), large_encoder=tower.is_large), job, positions
    )
    if job.precision.name == "int8" and placement.gpus:
        warn_of_idle_gpu()
    resource, weights = "GPU" if placement.gpus else "CPU", ray.put(tower)
    log.info("Encoding on %ss, with up to %d at once.", resource, placement.actors)
    if ray.available_resources().get(resource, 0) < 1:
        log.warning("Every %s of the cluster is busy. Embedding starts when one is free.", resource)
    if job.precision.name == AUTO and tower.is_large:
        job = replace(job, precision=_workers_precision(weights, placement))

    waiting = np.isin(np.arange(len(job.manifest)), positions)
    stalled_rounds, expects_gpu = 0, bool(placement.gpus)
    while before := waiting.sum():
        try:
            with closing(_stream(job, np.flatnonzero(waiting), weights, placement)) as stream:
                for batch in stream:
                    if expects_gpu and not (expects_gpu := bool(batch["on_gpu"].all())):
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
            placement = _with_readers(placement, job, positions)
            # Blocks are sent in order, so the fatal one is among the first that are unfinished.
            in_flight = 4 * (placement.actors + (int(has.cpus) if placement.gpus else 0))
            suspects = np.flatnonzero(waiting)[: in_flight * placement.block]
            fatal = _fatal_images(job, suspects, placement)
            waiting[fatal] = False
            yield Batch(position=fatal, rejected=np.full(len(fatal), CRASHES_WORKER, object))
            stalled_rounds = 0 if waiting.sum() < before else stalled_rounds + 1
            if stalled_rounds == _ROUNDS_WITHOUT_PROGRESS:
                raise _failure("The workers keep dying, and no image is to blame", error) from error


def _with_readers(placement: Placement, job: Job, positions: Indices) -> Placement:
    """Wait until the cluster has the nodes needed, and find those that can read the images."""
    require(max(placement.cpus, 1), 0, "decoding images")
    require(placement.cpus, placement.gpus, "the encoder")
    paths = job.manifest.table["path"].take(positions)
    files = (locate(job.manifest.root, path.as_py()).local for path in paths)
    file = next((file for file in files if file is None or file.exists()), None)
    nodes = [n["NodeID"] for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU", 0) >= 1]
    if file is None or nodes == [ray.get_runtime_context().get_node_id()]:
        return placement
    exists = ray.remote(num_cpus=0)(lambda: os.path.exists(file))
    found = ray.get([exists.options(label_selector={_NODE_ID: node}).remote() for node in nodes])
    readers = [node for node, sees_it in zip(nodes, found, strict=True) if sees_it]
    if not readers:
        raise InputError(
            f"No worker of the cluster can see {file}. Put the data set on storage that the "
            "workers share, such as s3://, or pass --address local to embed on this machine."
        )
    selector = None if readers == nodes else {_NODE_ID: f"in({','.join(readers)})"}
    return replace(placement, readers=selector)


def _workers_precision(weights: ray.ObjectRef[Any], placement: Placement) -> Precision:
    """What `auto` means on the workers' hardware. One decides for all, to avoid a mixed store."""
    ask: Any = ray.remote(max_calls=1, num_cpus=placement.cpus, num_gpus=placement.gpus)(
        lambda tower: Precision().on(tower, _take_device(placement.cpus))
    )
    try:
        return Precision(ray.get(ask.remote(weights)))
    except RayError as error:
        raise _failure("The encoder could not be started", error) from error


def _decoder(job: Job) -> functools.partial[Batch]:
    reader, preprocessing = ImageReader(job.manifest.root), job.encoder.preprocessing
    return functools.partial(decode, reader=reader, preprocessing=preprocessing)


def _stream(job: Job, positions: Indices, weights: Any, placement: Placement) -> Batches:
    with ExitStack() as restore:
        # Keep Ray Data's messages off the console. They still go to its own log file.
        for handler in (
            *logging.getLogger("ray").handlers,
            *logging.getLogger("ray.data").handlers,
        ):
            if isinstance(handler, logging.StreamHandler):
                restore.callback(handler.setLevel, handler.level)
                handler.setLevel(logging.CRITICAL)
        with warnings.catch_warnings():
            # The limits on retries have no named parameter to move to.
            warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
            dataset = _dataset(job, positions, weights, placement)
        yield from cast(Batches, dataset.iter_batches(batch_size=None, prefetch_batches=0))


def _dataset(job: Job, positions: Indices, weights: Any, placement: Placement) -> ray.data.Dataset:
    # Each block is a copy, since a pickled slice would include the whole table.
    rows, size = rows_at(job.manifest, positions).combine_chunks(), placement.block
    blocks = np.split(np.arange(len(rows)), range(size, len(rows), size))
    dataset: Any = ray.data.from_blocks([rows.take(block) for block in blocks])
    dataset.context.enable_progress_bars = False
    dataset.context.print_on_execution_start = False
    dataset.context.raise_original_map_exception = True
    decoder: Any = _decoder(job)
    inputs: dict[str, Any] = {"batch_format": "pyarrow", "label_selector": placement.readers}
    if placement.gpus:
        dataset = dataset.map_batches(
            decode, fn_kwargs=decoder.keywords, num_cpus=1, max_retries=_RETRIES, **inputs
        )
        decoder, inputs = None, {"batch_size": size}
    embedded: ray.data.Dataset = dataset.map_batches(
        Encode,
        fn_constructor_args=([weights], placement.cpus, job.precision, job.regions, decoder),
        compute=ray.data.ActorPoolStrategy(
            min_size=1, max_size=placement.actors, initial_size=placement.actors
        ),
        num_cpus=placement.cpus,
        num_gpus=placement.gpus,
        max_restarts=0,  # A dead actor ends the round, and the next starts from what is missing.
        udf_modifying_row_count=False,
        **inputs,
    )
    return embedded


def _fatal_images(job: Job, suspects: Indices, placement: Placement) -> Indices:
    """The images that kill a worker which does nothing but decode them.

    The encoder sees only pixels of one size, so only decoding can depend on the image.
    """
    decoder = _decoder(job)
    task: Any = ray.remote(lambda rows: len(decoder(rows)))
    task = task.options(max_retries=_RETRIES, label_selector=placement.readers)

    def failing(groups: list[Indices]) -> list[Indices]:
        started, failed = [task.remote(rows_at(job.manifest, group)) for group in groups], []
        for group, outcome in zip(groups, started, strict=True):
            try:
                ray.get(outcome)
            except RayError:
                failed.append(group)
        return failed

    if failing([suspects[:0]]):  # Workers die even with no image.
        return suspects[:0]
    groups = failing(np.array_split(suspects, max(1, len(suspects) // placement.block)))
    while large := [group for group in groups if len(group) > 1]:
        pieces = [part for g in large for part in np.array_split(g, min(len(g), _PIECES))]
        groups = [group for group in groups if len(group) == 1] + failing(pieces)
    return np.concatenate([suspects[:0], *groups])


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
