"""Running trainings on Ray, with one copy of the problem on each node. Use within `connect`."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import ray
import torch
from numpy.typing import NDArray

from ccr_ray.cluster import capacity, require
from ccr_ray.cluster.resources import warn_of_unused_gpu
from ccr_ray.core.errors import CCRError
from ccr_ray.core.problem import Problem
from ccr_ray.core.progress import progress
from ccr_ray.core.regions import Grid, Regions
from ccr_ray.method.devices import best_device
from ccr_ray.method.training_set import TrainingSet

Result = TypeVar("Result")
Job = Callable[[TrainingSet, Problem], Result]

_GPU_SHARE = 0.25  # One training leaves most of a GPU idle.
_MOST_THREADS = 16  # A training step is too short to gain from more.
_SECONDS_BETWEEN_CHECKS = 30.0  # that a node which can run the jobs is still there


@dataclass(frozen=True)
class Slots:
    """How many trainings run at once, and what each one holds."""

    count: int
    cpus: int
    gpus: float
    threads_without_gpu: int = 1  # its share of a node's cores, should its GPU prove unusable


def plan_slots(most: int, gpus_each: float | None = None) -> Slots:
    """Up to `most` slots that together fill the cluster, and never oversubscribe its cores."""
    if gpus_each is None:
        gpus_each = _GPU_SHARE if capacity().gpus else 0.0
    require(1, gpus_each, "a trial")
    cluster = capacity()
    count = min(most, int(cluster.cpus))
    if gpus_each:
        count = max(1, min(count, _sharing(cluster.gpus, gpus_each)))
        nodes = (node for node in cluster.nodes if node.holds(1, gpus_each))
        cores = min(node.cpus // min(count, _sharing(node.gpus, gpus_each)) for node in nodes)
        return Slots(count, 1, gpus_each, max(1, min(int(cores), _MOST_THREADS)))
    # Threads are sized for the smallest node, so that any node can take a trial.
    sizes = [node.cpus for node in cluster.nodes if node.cpus >= 1]
    per_node = math.ceil(count * min(sizes) / cluster.cpus)
    return Slots(count, max(1, min(int(min(sizes) // per_node), _MOST_THREADS)), 0.0)


def _sharing(gpus: float, gpus_each: float) -> int:
    """How many trainings `gpus` hold. A fraction never spans two GPUs."""
    return int(int(1 / gpus_each) * gpus if gpus_each < 1 else gpus // gpus_each)


@dataclass(frozen=True)
class Cluster:
    """A problem in Ray's object store, and the slots in which its trainings run.

    The workers of a node share its arrays without copying them. They get no test images, and they
    read the regions that they need from the embedding store.
    """

    reference: Any
    slots: Slots

    @classmethod
    def of(cls, problem: Problem, slots: Slots) -> Cluster:
        regions, node = problem.train.regions, ray.get_runtime_context().get_node_id()
        shared = _with_regions(problem, None if regions is None else _Reachable(regions, node))
        return cls(ray.put(replace(shared, test=None, images=_NoImages())), slots)

    @property
    def is_remote(self) -> bool:
        """Whether to train on a worker, since the driver's node may lack a GPU or spare cores."""
        return self.slots.gpus > 0 or len(capacity().nodes) > 1

    def in_place_of(self, problem: Problem) -> Problem:
        """`problem` on the shared train and val arrays, so that the driver can free its own."""
        held = _with_regions(ray.get(self.reference), problem.train.regions)
        # The splits of an embedding store are views of one array, which test would keep alive.
        return replace(problem, train=held.train, val=held.val, test=copy.deepcopy(problem.test))

    def open(self) -> tuple[TrainingSet, Problem]:
        """On a worker: the training set on the device that Ray assigned, and the problem."""
        data, problem = _resident(self.reference)
        unusable = self.slots.gpus and data.device.type == "cpu"
        torch.set_num_threads(self.slots.threads_without_gpu if unusable else self.slots.cpus)
        return data, problem

    def run(self, jobs: Sequence[Job[Result]], task: str = "Training") -> list[Result]:
        """The jobs' results, in order. A result must hold no tensor that is on a GPU."""
        cpus, gpus = self.slots.cpus, self.slots.gpus
        # A process keeps its first GPU, whichever Ray assigns next, so it runs one job.
        remote: Any = ray.remote(num_cpus=cpus, num_gpus=gpus, max_calls=1 if gpus else 0)(_run_job)
        pending = references = [remote.remote(job, self) for job in jobs]
        try:
            with progress(task, len(jobs)) as advance:
                while pending:
                    done, pending = ray.wait(pending, timeout=_SECONDS_BETWEEN_CHECKS)
                    if not done:
                        require(cpus, gpus, "a training")
                    ray.get(done)
                    advance(len(done))
            results = ray.get(references)
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, CCRError):
                raise error.cause from None
            raise
        finally:
            for reference in pending:
                ray.cancel(reference)
        if gpus and not all(on_gpu for _, on_gpu in results):
            warn_of_unused_gpu("Trainings")
        return [result for result, _ in results]


def _run_job(job: Job[Result], cluster: Cluster) -> tuple[Result, bool]:
    data, problem = cluster.open()
    return job(data, problem), data.device.type != "cpu"


@functools.lru_cache(maxsize=1)
def _resident(reference: Any) -> tuple[TrainingSet, Problem]:
    problem = ray.get(reference)
    return TrainingSet.of(problem, best_device() if ray.get_gpu_ids() else "cpu"), problem


def _with_regions(problem: Problem, regions: Regions | None) -> Problem:
    train, val = (replace(rows, regions=regions) for rows in (problem.train, problem.val))
    return replace(problem, train=train, val=val)


@dataclass(frozen=True)
class _Reachable:
    """Regions for any worker. If its node cannot see their store, the driver's node reads them."""

    regions: Regions
    driver_node: str

    @property
    def grid(self) -> Grid:
        return self.regions.grid

    @functools.cached_property
    def is_visible(self) -> bool:
        return getattr(self.regions, "is_visible", True)  # Regions in memory always are.

    def read(self, positions: NDArray[np.int64]) -> NDArray[np.float16]:
        if self.is_visible:
            return self.regions.read(positions)
        on_driver = _read_regions.options(label_selector={"ray.io/node-id": self.driver_node})
        return np.asarray(ray.get(on_driver.remote(self.regions, positions)))


@ray.remote(num_cpus=0)
def _read_regions(regions: Regions, positions: NDArray[np.int64]) -> NDArray[np.float16]:
    return regions.read(positions)


class _NoImages:
    """Workers never show an image, and the listing of a large data set is costly to send."""

    def name(self, position: int) -> str:
        return str(position)

    def open(self, position: int) -> None:
        return None
