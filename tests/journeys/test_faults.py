"""Each fault, injected for real into `ccr tune`."""

import errno
import json
import os
import random
import signal
import subprocess
import time

import pytest

from tests import synthetic
from tests.journeys.commands import Started, finished_trials, mlflow_server, run, trial_workers
from tests.kubernetes.waiting import free_port
from tests.processes import descendants, survivors
from tests.sweeps import assert_all_agree, mlflow_runs, rows

pytestmark = pytest.mark.slow


@pytest.fixture
def out(tmp_path):
    return tmp_path / "sweep"


@pytest.fixture
def tune(tmp_path, out):
    data, concepts = synthetic.write(tmp_path, noise=1.6)

    def command(trials, *flags, out=out):
        inputs = [data, "--concepts", concepts, "--out", out, "--trials", trials]
        return ["ccr", "tune", *inputs, "--concurrency", 2, *flags]

    return command


def test_twenty_kills_lose_and_repeat_nothing(tune, out):
    """Five fall in start-up, twelve in the search and three in the conclusion, each at random."""
    chance, command, kept, kills = random.Random(0), tune(60), {}, 0
    while kills < 20:
        with Started(*command) as driver:
            if kills < 5:
                time.sleep(chance.uniform(0.5, 9))
            elif kills < 17 and len(kept) < 60:
                driver.until(lambda kept=kept: finished_trials(out) != kept, "a trial")
                time.sleep(chance.uniform(0, 0.5))
            else:
                driver.until(lambda: len(finished_trials(out)) == 60, "the last trial")
                time.sleep(chance.uniform(0.5, 8))
            if driver.poll() is None:
                family = descendants(driver)
                driver.kill()
                driver.wait()
                kills += 1
                assert survivors(family) == []
            else:
                assert driver.returncode == 0, driver.said
        now = finished_trials(out)
        assert now.items() >= kept.items()
        kept = now
    run(*command)
    assert finished_trials(out).items() >= kept.items()
    assert_all_agree(out, 60)


def test_it_stops_on_a_signal_refuses_a_second_driver_and_resumes(tune, out):
    def ctrl_c(driver):
        assert "Another driver" in run(*tune(10_000), expect=2).stderr
        status = json.loads(run("ccr", "status", out, "--json").stdout)
        assert (status["state"], bool(status["front"])) == ("running", True)
        os.killpg(driver.pid, signal.SIGINT)

    for stop in (ctrl_c, subprocess.Popen.terminate):
        known = len(finished_trials(out))
        with Started(*tune(10_000)) as driver:
            driver.until(lambda known=known: len(finished_trials(out)) > known + 1, "two trials")
            family = descendants(driver)
            stop(driver)
            assert driver.wait(timeout=120) == 130, driver.said
            assert survivors(family) == []
            assert "The same command resumes" in driver.said
            assert "Traceback" not in driver.said
        assert len(rows(out / "trials.csv")) == len(finished_trials(out))
    assert run("ccr", "status", out).stdout.startswith("Stopped")

    done = run(*tune(10_000, "--time-budget", "1s", "--json"))
    assert "time budget" in done.stderr
    assert_all_agree(out, json.loads(done.stdout)["trials"])


def test_a_dead_workers_trial_goes_on_from_its_checkpoint(tune, out):
    with Started(*tune(2, "--set", "epochs=60"), CCR_CHECKPOINT_SECONDS="0.3") as driver:
        driver.until(lambda: len(list(out.glob("checkpoints/[0-9]"))) == 2, "two checkpoints")
        for worker in trial_workers(driver):
            worker.kill()
        assert driver.wait() == 0, driver.said
        assert "will run again" in driver.said
    assert_all_agree(out, 2)
    assert any(0 < record["resumed_at"] < 60 for record in finished_trials(out).values())


def test_mlflow_dying_midway_costs_nothing_that_sync_cannot_restore(tune, out, tmp_path):
    port = free_port()
    uri = f"http://127.0.0.1:{port}"
    with (
        mlflow_server(tmp_path, port) as server,
        Started(*tune(40, "--tracking-uri", uri)) as driver,
    ):
        driver.until(lambda: len(finished_trials(out)) >= 8, "eight trials")
        driver.until(lambda: mlflow_runs(out, uri)[2], "a run")
        server.end()
        assert driver.wait() == 0, driver.said
        assert "ccr sync" in driver.said
    with mlflow_server(tmp_path, port):
        assert len(mlflow_runs(out, uri)[2]) < 40
        run("ccr", "sync", out)
        assert_all_agree(out, 40)


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "none", disk]).returncode:
        assert not os.environ.get("CI")
        pytest.skip("needs the right to mount a small file system")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_is_named_and_earlier_results_stay_whole(tune, small_disk):
    out = small_disk / "sweep"

    def fill():
        with open(small_disk / "filler", "ab", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(2**16))
            except OSError as error:
                return error.errno == errno.ENOSPC

    with Started(*tune(10_000, out=out)) as driver:
        driver.until(lambda: len(finished_trials(out)) >= 3, "three trials")
        driver.until(lambda: fill() and driver.poll() is not None, "the disk filled")
        assert driver.returncode == 1
        assert "The disk is full" in driver.said
        assert "Traceback" not in driver.said
    kept = finished_trials(out)
    (small_disk / "filler").unlink()
    run(*tune(len(kept) + 4, out=out))
    assert finished_trials(out).items() >= kept.items()
    assert_all_agree(out, len(kept) + 4)


def test_when_every_trial_fails_it_exits_early_with_the_cause(tune, out):
    done = run(*tune(100, "--set", "lr_head=1e30"), expect=1)
    assert "The first cause: Training diverged" in done.stderr.splitlines()[-1]
    assert [row["state"] for row in rows(out / "trials.csv")] == ["failed"] * 5
    assert mlflow_runs(out)[1].info.status == "FAILED"
