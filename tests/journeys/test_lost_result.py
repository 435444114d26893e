"""A node dies after it has computed a result, and before the driver has fetched it."""

import json

import pytest

from tests import synthetic
from tests.processes import output_of

pytestmark = pytest.mark.slow

PROGRAM = """
    import json, sys, time
    from ray.cluster_utils import Cluster as Nodes

    from ccr_ray.cluster import connect
    from ccr_ray.options import DataOptions
    from ccr_ray.parallel import Cluster, Shared, Slots
    from ccr_ray.storage import Location
    from ccr_ray.sweep import runner
    from ccr_ray.sweep.plan import Plan
    from ccr_ray.sweep.search import Search
    from ccr_ray.sweep.space import load_space
    from ccr_ray.sweep.study import Study
    from ccr_ray.workflows.inputs import load_problem
    from tests.trials import header

    problem, folder = load_problem(*sys.argv[1:3], DataOptions()), Location.of(sys.argv[3])
    space = load_space("default").with_fixed({"epochs": 2, "min_batches": 2, "trainer": "plain"})
    study = Study(folder, header(), create=True)
    search = Search(
        folder=folder, study=study, plan=Plan(space, problem.concepts), trials=3, seed=0,
        random=True,
    )
    nodes = Nodes(True, head_node_args={"num_cpus": 0, "include_dashboard": False})
    doomed = [nodes.add_node(num_cpus=1)]

    def busy_while_the_node_dies(self, iteration, trials):
        if doomed and 1 in search.running and trials[-1].status == "RUNNING":
            time.sleep(3)
            nodes.add_node(num_cpus=1)
            nodes.remove_node(doomed.pop(), allow_graceful=False)

    runner._Listener.on_step_begin = busy_while_the_node_dies
    with connect(nodes.address):
        runner.run_search(search, Cluster(Shared.of(problem), Slots(1, 1, 0)))
    nodes.shutdown()
    print(json.dumps([(r.number, r.state, r.node) for r in study.records]))
"""


@pytest.mark.parametrize("seconds", ["0", "60"], ids=["a checkpoint", "a model"])
def test_the_trial_runs_again_on_another_node(seconds, tmp_path):
    # Ray sends a result under 100 kB with its reply, and leaves a larger one on the node.
    data, concepts = synthetic.write(tmp_path, concepts=500, dim=128)
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    output = output_of(
        PROGRAM,
        *(data, concepts, tmp_path / "sweep"),
        HOME=str(tmp_path),
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        CCR_CHECKPOINT_SECONDS=seconds,
    )
    numbers, states, nodes = zip(*json.loads(output.splitlines()[-1]), strict=True)
    assert (numbers, states) == ((0, 1, 2), ("complete",) * 3)
    assert nodes[0] != nodes[1] == nodes[2]
