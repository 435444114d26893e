"""A search on real nodes that come and go at exact moments. `test_runner.py` checks what it saw.

python -m tests.sweep.two_nodes SCENARIO DATA CONCEPTS OUT
"""

import dataclasses
import json
import os
import pickle
import sys
import time
from pathlib import Path

import torch
from ray._common.utils import get_system_memory
from ray._private.utils import get_used_memory
from ray.cluster_utils import Cluster as Nodes

from ccr_ray.cluster import connect
from ccr_ray.cluster.connection import environment
from ccr_ray.cluster.trainings import Cluster, Slots, plan_slots
from ccr_ray.core.options import DataOptions
from ccr_ray.inputs.loading import load_problem
from ccr_ray.io.storage import Location
from ccr_ray.sweep import runner
from ccr_ray.sweep.sampling import NarrowedSpace
from ccr_ray.sweep.search import Search
from ccr_ray.sweep.space import load_space
from ccr_ray.sweep.study import Study
from tests.trials import header, record


def node_dies(search, nodes):
    """After the first step of trial 1, and before the driver has fetched what it gave."""
    doomed = [nodes.add_node(num_cpus=1)]

    def on_step_begin(self, iteration, trials):
        if doomed and 1 in search.running and trials[-1].status == "RUNNING":
            time.sleep(3)
            nodes.add_node(num_cpus=1)
            nodes.remove_node(doomed.pop(), allow_graceful=False)

    runner._Callback.on_step_begin = on_step_begin
    return Slots(1, 1, 0)


def node_dies_holding_tunes_result(search, nodes):
    """A large front takes that result past 100 kB, so Ray leaves it on the node."""
    plain_order = search.next_request
    front_curves = tuple((record(n, 0.0, 1e3 + n, 2.0).val,) * 2 for n in range(1500))
    assert len(pickle.dumps(front_curves)) > 100_000
    search.next_request = lambda: dataclasses.replace(plain_order(), front_curves=front_curves)
    return node_dies(search, nodes)


def node_joins(search, nodes):
    """While trials are far shorter than an actor's start. The search ends once it has run one."""
    nodes.add_node(num_cpus=1)
    search.trials = 1500

    def on_record(record):
        if len(search.study.records) == 1:
            nodes.add_node(num_cpus=1)
        if record.node != search.study.records[0].node:
            search.trials = 0

    search.on_record = on_record
    return Slots(2, 1, 0)


def memory_runs_low(search, nodes):
    """The node may use 2 GB more than is used now, and the driver briefly takes 4."""
    share = (get_used_memory() + 2e9) / get_system_memory()
    with environment({"RAY_memory_usage_threshold": str(share)}):
        nodes.add_node(num_cpus=1)
    search.trials = 1

    def on_step_end(self, iteration, trials):
        if len(trials) == 1 and trials[0].status == "RUNNING" and not filled:
            filled.append(b"x" * 4 * 10**9)
            time.sleep(3)
            filled[0] = None

    filled, runner._Callback.on_step_end = [], on_step_end
    return Slots(1, 1, 0)


def gpu_in_name_only(search, nodes):
    nodes.add_node(num_cpus=3, num_gpus=1)


def on_the_gpu(problem):
    def look(*arguments):
        return {"process": os.getpid(), "threads": torch.get_num_threads()}

    return Cluster.of(problem, plan_slots(2, 1.0)).run([look, look])


def main(scenario, data, concepts, out):
    problem, folder = load_problem(data, concepts, DataOptions()), Location.of(out)
    epochs = 400 if scenario == "memory_runs_low" else 2
    settings = {"epochs": epochs, "min_batches": 2, "trainer": "plain"}
    space = load_space("default").with_fixed(settings)
    study, plan = Study(folder, header(), create=True), NarrowedSpace(space, problem.concepts)
    search = Search(study=study, space=plan, trials=3, random=True)
    nodes = Nodes(True, head_node_args={"num_cpus": 0, "include_dashboard": False})
    slots = globals()[scenario](search, nodes)
    with connect(nodes.address):
        if slots:
            runner.run_search(search, Cluster.of(problem, slots))
        seen = (
            [(r.number, r.state, r.node) for r in study.records] if slots else on_the_gpu(problem)
        )
    nodes.shutdown()
    Path(out).with_name("seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main(*sys.argv[1:])
