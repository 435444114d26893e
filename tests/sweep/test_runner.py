"""The search on Ray Tune, at the moments when Tune alone would abort, hang or waste a node."""

import itertools
import json

import psutil
import pytest

from ccr_ray.cluster.trainings import Cluster, Slots
from ccr_ray.core.errors import CCRError
from ccr_ray.core.options import DataOptions
from ccr_ray.inputs.loading import load_problem
from ccr_ray.io.storage import Location
from ccr_ray.sweep import runner
from ccr_ray.sweep.runner import run_search
from ccr_ray.sweep.sampling import NarrowedSpace
from ccr_ray.sweep.search import Search
from ccr_ray.sweep.space import load_space
from ccr_ray.sweep.study import Study
from tests import synthetic
from tests.journeys.commands import run_forked
from tests.trials import header


def play(scenario, folder, **variables):
    # Ray sends a result under 100 kB with its reply, and leaves a larger one on the node.
    inputs = synthetic.write(folder, concepts=500, dim=128)
    (folder / "ray_bootstrap_config.yaml").write_text("{}")  # Stops the cloud metadata requests.
    program = ["tests.sweep.two_nodes", scenario, *inputs, folder / "sweep"]
    said = run_forked(*program, HOME=str(folder), **variables)
    return json.loads((folder / "seen.json").read_text()), said


def trials_of(scenario, folder, **variables):
    """Their numbers, states and nodes, and the warnings."""
    seen, said = play(scenario, folder, **variables)
    return zip(*seen, strict=True), said


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "seconds"),
    [("node_dies", "0"), ("node_dies", "60"), ("node_dies_holding_tunes_result", "60")],
    ids=["a checkpoint", "a model", "Tune's own"],
)
def test_a_result_lost_with_its_node_is_computed_again(scenario, seconds, tmp_path):
    (numbers, states, nodes), _ = trials_of(scenario, tmp_path, CCR_CHECKPOINT_SECONDS=seconds)
    assert (numbers, states) == ((0, 1, 2), ("complete",) * 3)
    assert nodes[0] != nodes[1] == nodes[2]


@pytest.mark.slow
def test_a_node_that_joins_gets_to_run_short_trials(tmp_path):
    (numbers, _, nodes), _ = trials_of("node_joins", tmp_path)
    assert sorted(numbers) == list(range(len(numbers)))
    assert len(set(nodes)) == 2


@pytest.mark.slow
@pytest.mark.alone
@pytest.mark.skipif(psutil.virtual_memory().available < 10e9, reason="needs 10 GB of free memory")
def test_a_trial_that_rays_memory_monitor_kills_runs_again(tmp_path):
    (numbers, states, _), said = trials_of("memory_runs_low", tmp_path)
    assert (numbers, states) == ((0,), ("complete",))
    assert "The worker of trial 0 died" in said


@pytest.mark.slow
def test_a_gpu_job_gets_a_new_process_and_the_nodes_cores_if_the_gpu_is_unusable(tmp_path):
    (first, second), said = play("gpu_in_name_only", tmp_path, CUDA_VISIBLE_DEVICES="9")
    assert first["process"] != second["process"]
    assert first["threads"] == second["threads"] == 3
    assert said.count("Trainings run on a CPU") == 1


@pytest.fixture(scope="module")
def problem(tmp_path_factory):
    return load_problem(*synthetic.write(tmp_path_factory.mktemp("data")), DataOptions())


@pytest.mark.slow
@pytest.mark.parametrize("finished", [0, 1])
def test_an_error_between_trials_ends_the_search(
    finished, problem, ray_instance, tmp_path, monkeypatch
):
    """Told only that there is no trial yet, Tune would ask again each second for ten minutes."""
    suggest, asked_in_vain = runner._Searcher.suggest, itertools.count()

    def counted(self, trial_id):
        if self._state.failure and next(asked_in_vain) > 1:
            pytest.fail("Tune is waiting for a trial that will never come.")
        return suggest(self, trial_id)

    monkeypatch.setattr(runner._Searcher, "suggest", counted)
    folder, checks = Location.of(tmp_path), itertools.count()

    def check_lock():
        if next(checks) == 2 * finished:
            raise CCRError("The lock is gone.")

    plan = NarrowedSpace(
        load_space("default").with_fixed({"epochs": 1, "trainer": "plain"}), problem.concepts
    )
    study = Study(folder, header(), create=True)
    search = Search(study=study, space=plan, trials=5, check_lock=check_lock)
    with pytest.raises(CCRError, match="The lock is gone"):
        run_search(search, Cluster.of(problem, Slots(1, 1, 0)))
    assert len(study.records) == finished
