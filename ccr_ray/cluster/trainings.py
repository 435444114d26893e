"""A problem held once on each node, and work done on it there. Call these within `connect`."""

from __future__ import annotations

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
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

Job = TypeVar("Job")
Result = TypeVar("Result")

_GPU_SHARE = 0.25  # One training leaves most of a GPU idle.
_MOST_THREADS = 16  # Past this a step is too short to share out.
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
class Shared:
    """A problem in Ray's object store, whose arrays every worker of a node maps without a copy."""

    reference: Any

    @classmethod
    def of(cls, problem: Problem) -> Shared:
        """Regions stay in the embedding store, from which a training reads those that it draws."""
        regions, splits = problem.train.regions, {}
        if regions is not None:
            regions = _Reachable(regions, ray.get_runtime_context().get_node_id())
        for name in ("train", "val", "test"):
            rows = getattr(problem, name)
            splits[name] = rows and dataclasses.replace(rows, regions=regions)
        return cls(ray.put(dataclasses.replace(problem, images=_NoImages(), **splits)))

    def in_place_of(self, problem: Problem) -> Problem:
        """`problem` on the store's train and val, so that the driver can let its own copy go."""
        held = ray.get(self.reference)
        # The splits of an embedding store are views of one array, which test would keep alive.
        test = copy.deepcopy(problem.test)
        train, val = (
            dataclasses.replace(rows, regions=problem.train.regions)
            for rows in (held.train, held.val)
        )
        return dataclasses.replace(problem, train=train, val=val, test=test)

    def open(self, slots: Slots) -> tuple[TrainingSet, Problem]:
        """On a worker: the problem, and its training set on the device that Ray gave."""
        data, problem = _resident(self.reference)
        unusable = slots.gpus and data.device.type == "cpu"
        torch.set_num_threads(slots.threads_without_gpu if unusable else slots.cpus)
        return data, problem


@dataclass(frozen=True)
class _Reachable:
    """Regions for any worker. Where its node cannot see their store, the driver's node reads."""

    regions: Regions
    driver_node: str

    @property
    def grid(self) -> Grid:
        return self.regions.grid

    @functools.cached_property
    def is_visible(self) -> bool:
        return getattr(self.regions, "is_visible", True)  # Only a store can be out of sight.

    def read(self, positions: NDArray[np.int64]) -> NDArray[np.float16]:
        if self.is_visible:
            return self.regions.read(positions)
        there = {"ray.io/node-id": self.driver_node}
        regions: NDArray[np.float16] = ray.get(
            _read_regions.options(label_selector=there).remote(self.regions, positions)
        )
        return regions


@ray.remote(num_cpus=0)
def _read_regions(regions: Regions, positions: NDArray[np.int64]) -> NDArray[np.float16]:
    return regions.read(positions)


@functools.lru_cache(maxsize=1)
def _resident(reference: Any) -> tuple[TrainingSet, Problem]:
    problem = ray.get(reference)
    device = best_device() if ray.get_gpu_ids() else "cpu"
    return TrainingSet.of(problem, device), problem


class _NoImages:
    """Workers never show a picture, and a large data set's listing is costly to send."""

    def name(self, position: int) -> str:
        return str(position)

    def open(self, position: int) -> None:
        return None


@dataclass(frozen=True)
class Cluster:
    """Where a problem's trainings run."""

    shared: Shared
    slots: Slots

    @property
    def is_remote(self) -> bool:
        """Whether a training belongs on a worker, because this process may be a poor place."""
        return self.slots.gpus > 0 or len(capacity().nodes) > 1

    def run(
        self,
        function: Callable[[TrainingSet, Problem, Job], Result],
        jobs: Sequence[Job],
        task: str = "Training",
    ) -> list[Result]:
        cpus, gpus = self.slots.cpus, self.slots.gpus
        # A process keeps its first GPU, whichever Ray assigns next, so it runs one job.
        remote: Any = ray.remote(num_cpus=cpus, num_gpus=gpus, max_calls=1 if gpus else 0)(_run_job)
        pending = references = [
            remote.remote(function, job, self.shared, self.slots) for job in jobs
        ]
        try:
            with progress(task, len(jobs)) as advance:
                while pending:
                    done, pending = ray.wait(pending, timeout=_SECONDS_BETWEEN_CHECKS)
                    if not done:
                        require(cpus, gpus, "a training")
                    ray.get(done)
                    advance(len(done))
            results = ray.get(references)
            if gpus and not all(on_gpu for _, on_gpu in results):
                warn_of_unused_gpu("Trainings")
            return [result for result, _ in results]
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, CCRError):
                raise error.cause from None
            raise
        finally:
            for reference in pending:
                ray.cancel(reference)


def run_jobs(
    function: Callable[[TrainingSet, Problem, Job], Result],
    jobs: Sequence[Job],
    problem: Problem | Shared,
    *,
    task: str = "Training",
) -> list[Result]:
    """`function` for each of `jobs` across the cluster, in their order. Return CPU tensors only."""
    if not jobs:
        return []
    shared = problem if isinstance(problem, Shared) else Shared.of(problem)
    return Cluster(shared, plan_slots(len(jobs))).run(function, jobs, task)


def _run_job(
    function: Callable[[TrainingSet, Problem, Job], Result], job: Job, shared: Shared, slots: Slots
) -> tuple[Result, bool]:
    data, problem = shared.open(slots)
    return function(data, problem, job), data.device.type != "cpu"
