import os
from dataclasses import dataclass, replace

import numpy as np
import pytest
import ray
import torch

from ccr_ray.cluster import capacity
from ccr_ray.cluster.trainings import Cluster, plan_slots
from ccr_ray.core.regions import Grid
from tests.evaluation import problems

PROBLEM = problems.problem()


@pytest.mark.parametrize("most", [1, 100])
def test_workers_use_no_more_threads_than_there_are_cores(most, ray_instance):
    slots = plan_slots(most)
    (threads,) = Cluster.of(PROBLEM, slots).run([lambda data, problem: torch.get_num_threads()])
    assert threads == slots.cpus
    assert slots.count * threads <= capacity().cpus


def test_the_driver_gives_up_its_copy_of_the_embeddings(ray_instance):
    cluster = Cluster.of(PROBLEM, plan_slots(1))
    held = cluster.in_place_of(PROBLEM)
    assert np.shares_memory(held.train.x, ray.get(cluster.reference).train.x)
    for split in ("train", "val", "test"):
        before, after = getattr(PROBLEM, split).x, getattr(held, split).x
        assert np.array_equal(before, after)
        assert not np.shares_memory(before, after)


@pytest.mark.parametrize("visible", [True, False])
def test_regions_that_a_worker_cannot_see_are_read_by_a_task_on_the_drivers_node(
    visible, ray_instance
):
    @dataclass
    class Store:
        """Its regions hold their position, and the id of the process that read them."""

        is_visible: bool
        grid = Grid(1, 2)

        def read(self, positions):
            return np.array([[position, os.getpid()] for position in positions])

    problem = replace(PROBLEM, train=replace(PROBLEM.train, regions=Store(visible)))
    shared = ray.get(Cluster.of(problem, plan_slots(1)).reference)  # as a worker gets it
    positions, readers = shared.val.regions.read(np.array([7, 3])).T
    assert (positions.tolist(), shared.val.regions.grid) == ([7, 3], Grid(1, 2))
    assert (readers[0] == os.getpid()) == visible
