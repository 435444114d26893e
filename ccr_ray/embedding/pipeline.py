"""Embedding on Ray Data. It needs a connection, and streams its results back to the driver."""

from __future__ import annotations

import logging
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

from ccr_ray.cluster import capacity, require
from ccr_ray.cluster.resources import warn_of_unused_gpu
from ccr_ray.core.errors import CCRError
from ccr_ray.data.images import ImageReader
from ccr_ray.data.manifest import Manifest
from ccr_ray.data.names import counted
from ccr_ray.embedding import steps
from ccr_ray.embedding.encoders.precision import Precision, choose, report, warn_of_idle_gpu
from ccr_ray.embedding.encoders.preprocessing import Preprocessing
from ccr_ray.embedding.placement import Placement, nodes_that_see, plan
from ccr_ray.embedding.steps import EmbeddedBatches, Positions
from ccr_ray.embedding.workers import DecodeAndEncode, Encode, decodes, measure_precisions

if TYPE_CHECKING:
    from ccr_ray.embedding.encoders.encoder import Encoder

log = logging.getLogger(__name__)

_RETRIES = 1  # of a decoding task whose worker died. Ray's own default is for ever.
_ROUNDS_WITHOUT_PROGRESS = 3
_PIECES = 16  # that a suspect block is cut into at each step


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
    chosen = plan(has, len(positions))
    readers = _readers(manifest, positions, chosen)
    tower = ray.put(encoder.image_tower)
    job = _Job(manifest, encoder.preprocessing, tower, chosen, readers, precision, regions)
    scarce = "GPU" if chosen.gpus else "CPU"
    log.info("Running up to %s on %ss.", counted(chosen.actors, "encoder"), scarce)
    if ray.available_resources().get(scarce, 0) < 1:
        log.warning("Every %s of the cluster is busy. Embedding starts when one is free.", scarce)
    if precision.needs_measuring(encoder.image_tower, len(positions)):
        job = replace(job, precision=_measured(job, positions))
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
                "The embedding has stalled: other work may be holding the cluster. What was "
                "embedded is kept, and the same command goes on from there."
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


def _measured(job: _Job, positions: Positions) -> Precision:
    """One worker chooses for all, so that a store is not a mixture."""
    decode = ray.remote(steps.decode).options(max_retries=_RETRIES, label_selector=job.readers)
    measure = ray.remote(max_calls=1)(measure_precisions).options(
        num_cpus=job.plan.cpus, num_gpus=job.plan.gpus, max_retries=_RETRIES
    )
    rows = steps.sample_rows(job.manifest, positions)
    sample = decode.remote(rows, ImageReader(job.manifest.root), job.preprocessing)
    try:
        measurements = ray.get(measure.remote([job.tower], job.plan.cpus, sample))
    except RayError as error:  # The run itself meets the cause again, and deals with it.
        log.warning("Could not compare the precisions (%s).", type(error).__name__)
        return job.precision
    report(measurements)
    return Precision(choose(measurements)) if measurements else job.precision


def _readers(manifest: Manifest, positions: Positions, chosen: Placement) -> dict[str, str] | None:
    """Selects the nodes that can read the images, once the cluster has those that it needs."""
    require(max(chosen.cpus, 1), 0, "decoding images")
    require(chosen.cpus, chosen.gpus, "the encoder")
    return nodes_that_see(manifest, positions)


def _stream(job: _Job, positions: Positions) -> EmbeddedBatches:
    with warnings.catch_warnings():
        # The limits on retries have no named parameter to move to.
        warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
        dataset = _dataset(job, positions)
    yield from cast(EmbeddedBatches, dataset.iter_batches(batch_size=None, prefetch_batches=0))


def _dataset(job: _Job, positions: Positions) -> ray.data.Dataset:
    # Each block is its own small table: a slice would drag the whole one along.
    order = steps.rows_to_embed(job.manifest, positions).combine_chunks()
    size = job.plan.block
    places = np.arange(len(order))
    dataset = ray.data.from_blocks([order.take(places[at : at + size]) for at in places[::size]])
    dataset.context.enable_progress_bars = False
    dataset.context.print_on_execution_start = False
    dataset.context.raise_original_map_exception = True
    reader = ImageReader(job.manifest.root)
    decoding = {"reader": reader, "preprocessing": job.preprocessing}
    actors: dict[str, Any] = {
        "compute": ray.data.ActorPoolStrategy(
            min_size=1, max_size=job.plan.actors, initial_size=job.plan.actors
        ),
        "fn_constructor_args": ([job.tower], job.plan.cpus, job.precision, job.regions),
        "num_cpus": job.plan.cpus,
        "num_gpus": job.plan.gpus,
        # A dead actor ends the round, and the next one starts from what is missing.
        "max_restarts": 0,
        "udf_modifying_row_count": False,
    }
    reading: dict[str, Any] = {"batch_format": "pyarrow", "label_selector": job.readers}
    if job.plan.gpus:
        dataset = dataset.map_batches(
            steps.decode,
            fn_kwargs=decoding,
            num_cpus=1,
            max_retries=_RETRIES,
            **reading,
        ).map_batches(Encode, batch_size=size, **actors)
    else:
        dataset = dataset.map_batches(
            DecodeAndEncode,
            fn_constructor_kwargs=decoding,
            **actors,
            **reading,
        )
    return dataset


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
        f"{what}. {type(cause).__name__}: {words}. Too little memory is the usual reason. What "
        "was embedded is kept, and the same command goes on from there."
    )


@contextmanager
def _quiet() -> Iterator[None]:
    """Ray Data narrates its plan and its failures. Its own log file is the place for that."""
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
