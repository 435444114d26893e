"""The driver's bookkeeping, with real trials run in this process and a real study."""

import dataclasses
import json

import optuna
import pytest
import torch
from optuna.storages.journal import JournalFileBackend

from ccr_ray.core.errors import CCRError, InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.inputs.loading import load_problem
from ccr_ray.io.lock import is_locked, sweep_lock
from ccr_ray.io.storage import Location
from ccr_ray.method.assessment import assess
from ccr_ray.method.config import recipe
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet
from ccr_ray.sweep.choice import outcomes
from ccr_ray.sweep.sampling import NarrowedSpace
from ccr_ray.sweep.search import Search
from ccr_ray.sweep.space import load_space
from ccr_ray.sweep.study import Study, storage_name
from ccr_ray.sweep.trial import Trial
from tests import synthetic
from tests.trials import header
from tests.trials import record as made_up

QUICK = {"epochs": 4, "min_batches": 2, "trainer": "plain"}


@pytest.fixture(scope="module")
def problem(tmp_path_factory):
    return load_problem(*synthetic.write(tmp_path_factory.mktemp("data")), DataOptions())


@pytest.fixture
def driver(problem, tmp_path):
    """Each call stands for a new process on the same sweep."""
    heads = {}

    def start(trials, settings=QUICK, url=None, **options):
        space, folder = load_space("default").with_fixed(settings), Location.of(tmp_path)
        create = not heads
        study = Study(folder, heads.setdefault(0, header(study_storage=url)), create=create)
        plan = NarrowedSpace(space, problem.concepts)
        return Search(study=study, space=plan, trials=trials, **options)

    return start


def run(request, problem, checkpoint=None, seconds=1e9):
    return Trial(request, TrainingSet.of(problem), problem, checkpoint).advance(seconds)


def finish(search, problem):
    while search.wants_more:
        search.finish(run(search.next_request(), problem))


@pytest.mark.parametrize("database", [False, True])
def test_an_interrupted_trial_runs_again_under_its_number(database, driver, problem, tmp_path):
    url = f"sqlite:///{tmp_path}/study.db" if database else None
    first = driver(3, url=url)
    lost, kept = first.next_request(), first.next_request()
    first.finish(run(kept, problem))
    second = driver(3)
    assert second.study.unfinished == [0]
    again = second.next_request()
    assert (again.number, again.config) == (0, lost.config)
    second.finish(run(again, problem))
    finish(second, problem)
    assert [trial.number for trial in driver(3).study.records] == [1, 0, 2]


def test_extending_repeats_no_point_and_keeps_only_the_fronts_models(driver, problem, tmp_path):
    for trials in (9, 12, 16):
        finish(search := driver(trials), problem)
    assert len({trial.params for trial in search.study.records}) == 16
    kept = {int(folder.name) for folder in (tmp_path / "trials").iterdir()}
    assert kept == {trial.number for trial in search.study.front} != set(range(16))

    storage = optuna.storages.JournalStorage(JournalFileBackend(str(tmp_path / "study.log")))
    study = optuna.load_study(study_name=None, storage=storage)
    assert {trial.number for trial in study.best_trials} >= kept


def test_a_checkpoint_continues_to_the_same_model(driver, problem):
    request = driver(1, QUICK | {"trainer": "auto"}).next_request()
    straight, resumed = (
        run(request, problem),
        run(request, problem, run(request, problem, seconds=0)),
    )
    assert (resumed.record.resumed_at, resumed.record.curve) == (1, straight.record.curve)
    assert torch.equal(resumed.model.unpack().weights, straight.model.unpack().weights)


def test_a_hopeless_trial_is_recorded_as_pruned(driver, problem):
    search = driver(1, QUICK | {"head_start": "random", "lr_head": 0})
    request = dataclasses.replace(
        search.next_request(), front_curves=((made_up(0, 0.99, 1, 0).val,),)
    )
    search.finish(run(request, problem))
    (record,) = driver(1).study.records
    assert (record.state, len(record.curve)) == ("pruned", 1)
    assert search.study.optuna.trials[0].state == optuna.trial.TrialState.PRUNED


def test_when_every_trial_fails_it_stops_with_the_first_cause(driver, problem):
    search = driver(50, QUICK | {"lr_head": 1e30})
    with pytest.raises(CCRError, match=r"All 5 trials failed.*diverged"):
        finish(search, problem)


def test_a_trial_that_keeps_killing_its_worker_fails_and_the_sweep_goes_on(driver, problem):
    search = driver(2)
    for _ in range(4):
        search.crashed(search.next_request().number, "out of memory")
    finish(search, problem)
    assert [(r.number, r.state) for r in search.study.records] == [(0, "failed"), (1, "complete")]
    assert "out of memory" in search.study.records[0].error


def test_a_fault_that_comes_after_a_success_does_not_use_up_the_sweep(driver, problem):
    search = driver(50)
    search.finish(run(search.next_request(), problem))
    narrow = dataclasses.replace(problem.val, x=problem.val.x[:, :3])
    with pytest.raises(CCRError, match="The last 5 trials failed"):
        finish(search, dataclasses.replace(problem, val=narrow))
    assert len(driver(50).study.records) == 6


def test_trials_that_diverge_after_a_success_do_not_stop_the_sweep(driver, problem):
    finish(driver(1), problem)
    finish(search := driver(8, QUICK | {"lr_head": 1e30}), problem)
    assert [record.state for record in search.study.records] == ["complete"] + ["failed"] * 7


def test_the_smallest_time_budget_still_runs_a_trial_each_time(driver, problem):
    for total in (1, 2):
        finish(search := driver(50, time_budget=0), problem)
        assert len(search.study.records) == total


def test_a_lost_study_is_not_silently_started_again(driver, tmp_path):
    driver(1)
    (tmp_path / "study.log").unlink()
    with pytest.raises(InputError, match="is not in"):
        driver(1)


def test_a_second_driver_is_refused_until_the_first_ends(tmp_path):
    folder = Location.of(tmp_path)
    with sweep_lock(folder):
        assert is_locked(folder)
        with pytest.raises(InputError, match="Another driver"), sweep_lock(folder):
            pass
    assert not is_locked(folder)


def test_a_database_url_is_recorded_without_its_password():
    url = "postgresql+psycopg://ccr:p%40ss@db:5432/study?password=x&sslmode=require"
    assert storage_name(url) == "postgresql+psycopg://ccr@db:5432/study?sslmode=require"


def test_a_header_survives_writing_and_a_newer_one_is_refused(tmp_path):
    folder, written = Location.of(tmp_path), header()
    written.write(folder)
    assert type(written).read(folder) == written
    (tmp_path / "sweep.json").write_text(json.dumps({"format_version": 5}))
    with pytest.raises(InputError, match="Upgrade ccr-ray"):
        type(written).read(folder)


def test_crashes_between_checkpoints_never_fail_a_trial(driver):
    search = driver(1)
    for _ in range(10):
        number = search.next_request().number
        search.advanced(number, b"progress")
        search.crashed(number, "pre-empted")
    assert search.study.records == []


def test_the_control_is_not_silenced_by_a_threshold_meant_for_real_concepts(problem):
    data = TrainingSet.of(problem)
    model = fit(data, problem.concepts, recipe("paper", threshold=0.7, dispersion=1))
    _, control = outcomes(
        data, problem, model=model, ael=assess(model, problem.val)[0].ael, folds=0
    )
    assert control.accuracy > 0.4  # Chance is 0.2.


def test_a_small_sweep_stops_when_its_front_has_stopped_improving(driver, problem):
    """Every trial here is the same training, so only the first adds to the front."""
    same = QUICK | {"length": 3, "radius": 0, "dispersion_share": 0, "lr_head": 0.02}
    search = driver(40, same, stops_early=True)
    finish(search, problem)
    assert len(search.study.records) == 4
    assert not driver(40, same, stops_early=True).wants_more
    assert driver(40, same).wants_more
