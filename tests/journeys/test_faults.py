"""Each fault, injected for real into `ccr tune`."""

import contextlib
import errno
import json
import os
import random
import re
import shutil
import signal
import time
from collections import Counter

import psutil
import pytest

from ccr_ray.tracking.client import open_client
from tests import synthetic
from tests.journeys.commands import (
    WITHOUT_MODELS,
    Forked,
    Started,
    finished_trials,
    mlflow_server,
    run_forked,
)
from tests.kubernetes.waiting import free_port
from tests.processes import descendants, survivors
from tests.sweeps import assert_all_agree, mlflow_runs, rows

pytestmark = pytest.mark.slow

CCR = "ccr_ray"
# Phase -> how many kills, and the most seconds after its beginning.
KILLS = {
    "reading": (1, 0.5),
    "starting Ray": (1, 6.0),
    "searching": (2, 0.3),
    "concluding": (1, 3.0),
    "recording": (1, 1.0),
}


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    file = tmp_path_factory.mktemp("mlflow") / "mlflow.db"
    open_client(f"sqlite:///{file}")
    return file


@pytest.fixture
def out(tmp_path):
    return tmp_path / "sweep"


@pytest.fixture
def tune(tmp_path, out, ccr_home, empty_database):
    """The arguments of a sweep of short trials, by the trainer that has no kernels to load."""
    data, concepts = synthetic.write(tmp_path, noise=1.6)
    shutil.copy(empty_database, ccr_home)

    def arguments(trials, *flags, out=out, workers=1, epochs=6):
        inputs = [data, "--concepts", concepts, "--out", out, "--trials", trials]
        settings = ["--set", f"epochs={epochs}", "--set", "min_batches=4", "--set", "trainer=plain"]
        return ["tune", *inputs, "--concurrency", workers, *settings, *flags]

    return arguments


def test_a_kill_in_each_phase_loses_and_repeats_nothing(tune, out, ccr_home):
    """A kill waits for its phase and then for a random time. It counts for the phase it hit."""
    (ccr_home / "mlflow.db").unlink()  # A kill may also fall while MLflow makes its tables.
    chance, hit, kept, trials = random.Random(0), Counter(), {}, 10_000

    def written():
        """When the table, and the summary, last were."""
        times = {}
        for name in ("trials.csv", "summary.json"):
            with contextlib.suppress(FileNotFoundError):
                times[name] = (out / name).stat().st_mtime_ns
        return set(times.items())

    def phase():
        done, fresh = len(finished_trials(out)), dict(written() - before)
        if done == trials and fresh:
            return "recording" if "summary.json" in fresh else "concluding"
        if done > len(kept):
            return "searching"
        return "starting Ray" if "Starting Ray" in driver.said else "reading"

    order = list(KILLS)
    for aim, (wanted, longest) in KILLS.items():
        if aim == "concluding":
            trials = len(kept) + 4
        while hit[aim] < wanted:
            assert hit.total() < 30, f"The kills keep missing {aim}: {hit}"
            before, workers = written(), 2 if hit["searching"] == 1 else 1
            with Forked(CCR, *tune(trials, workers=workers)) as driver:
                driver.until(lambda aim=aim: order.index(phase()) >= order.index(aim), aim)
                time.sleep(chance.uniform(0, longest))
                family, found = freeze(driver), phase()
                driver.kill()
                assert driver.wait() in (0, -signal.SIGKILL), driver.said
                found = found if driver.poll() else "after the end"
                assert survivors(family) == []
            hit[found] += 1
            longest /= 1 if found == aim else 2
            now = finished_trials(out)
            assert now.items() >= kept.items()
            kept = now
    run_forked(CCR, *tune(trials))
    assert finished_trials(out).items() >= kept.items()
    assert_all_agree(out, trials)


def freeze(driver):
    """Stop it where it is, and give its descendants."""
    try:
        psutil.Process(driver.pid).suspend()
        return descendants(driver)
    except psutil.NoSuchProcess:
        return []


def test_it_stops_on_a_signal_refuses_a_second_driver_and_resumes(tune, out):
    def ctrl_c(driver):
        assert "Another driver" in run_forked(CCR, *tune(10_000), expect=2)
        status = json.loads(last_object(run_forked(CCR, "status", out, "--json")))
        assert (status["state"], bool(status["front"])) == ("running", True)
        os.killpg(driver.pid, signal.SIGINT)

    # The first is the real command, down to the interpreter's exit.
    for start, program, stop in ((Started, "ccr", ctrl_c), (Forked, CCR, lambda d: d.terminate())):
        known = len(finished_trials(out))
        with start(program, *tune(10_000), **WITHOUT_MODELS) as driver:
            driver.until(lambda known=known: len(finished_trials(out)) > known + 1, "two trials")
            family = descendants(driver)
            stop(driver)
            assert driver.wait(timeout=120) == 130, driver.said
            assert survivors(family) == []
            assert "The same command resumes" in driver.said
            assert "Traceback" not in driver.said
        assert len(rows(out / "trials.csv")) == len(finished_trials(out))
    assert "\nStopped" in "\n" + run_forked(CCR, "status", out)

    said = run_forked(CCR, *tune(10_000, "--time-budget", "1s", "--json"))
    assert "time budget" in said
    assert_all_agree(out, json.loads(last_object(said))["trials"])


def last_object(said):
    return re.findall(r"^\{$.*?^\}$", said, re.DOTALL | re.MULTILINE)[-1]


def test_mlflow_dying_midway_costs_nothing_that_sync_cannot_restore(
    tune, out, tmp_path, empty_database
):
    shutil.copy(empty_database, tmp_path / "server.db")
    port = free_port()
    uri = f"http://127.0.0.1:{port}"

    def run_count():
        experiment = (client := open_client(uri)).get_experiment_by_name("ccr")
        return len(client.search_runs([experiment.experiment_id])) if experiment else 0

    with (
        mlflow_server(tmp_path, port) as server,
        Forked(CCR, *tune(40, "--tracking-uri", uri)) as driver,
    ):
        driver.until(lambda: len(finished_trials(out)) >= 3, "three trials")
        driver.until(lambda: run_count() > 1, "a trial's run")
        server.end()
        assert driver.wait() == 0, driver.said
        assert "ccr sync" in driver.said
    with mlflow_server(tmp_path, port):
        assert len(mlflow_runs(out, uri)[2]) < 40
        run_forked(CCR, "sync", out)
        assert_all_agree(out, 40)


def test_a_full_disk_is_named_and_earlier_results_stay_whole(tune, small_disk):
    out = small_disk / "sweep"

    def fill():
        with open(small_disk / "filler", "ab", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(2**16))
            except OSError as error:
                return error.errno == errno.ENOSPC

    with Forked(CCR, *tune(10_000, out=out)) as driver:
        driver.until(lambda: len(finished_trials(out)) >= 3, "three trials")
        driver.until(lambda: fill() and driver.poll() is not None, "the disk filled")
        assert driver.poll() == 1
        assert "The disk is full" in driver.said
        assert "Traceback" not in driver.said
    kept = finished_trials(out)
    (small_disk / "filler").unlink()
    run_forked(CCR, *tune(len(kept) + 4, out=out))
    assert finished_trials(out).items() >= kept.items()
    assert_all_agree(out, len(kept) + 4)


def test_when_every_trial_fails_it_exits_early_with_the_cause(tune, out):
    said = run_forked(CCR, *tune(100, "--set", "lr_head=1e30"), expect=1)
    assert "The first cause: Training diverged" in said.splitlines()[-1]
    assert [row["state"] for row in rows(out / "trials.csv")] == ["failed"] * 5
    assert mlflow_runs(out)[1].info.status == "FAILED"
