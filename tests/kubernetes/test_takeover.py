"""A driver that S3 or PostgreSQL refuses, or whose sweep another driver takes over."""

import pytest

from ccr_ray.core.errors import InputError
from ccr_ray.io import lock, remote_file
from ccr_ray.io.lock import replace_if
from ccr_ray.io.storage import Location
from ccr_ray.tracking.client import open_client
from tests import synthetic
from tests.journeys.commands import Forked, run_forked
from tests.kubernetes.sweeps import CHEAP, Sweep

pytestmark = pytest.mark.cluster

OUT = "s3://ccr/sweeps/takeover"


@pytest.mark.parametrize(
    ("option", "words"), [("--out", "sweeps/refused"), ("--study-storage", "authentication failed")]
)
def test_a_wrong_password_is_not_printed(services, option, words, tmp_path):
    data, concepts = synthetic.write(tmp_path)
    uri = services.database("study")
    if option == "--out":
        uri = services.reachable("s3://ccr/sweeps/refused")
    command = ["ccr_ray", "tune", data, "--concepts", concepts, "--out", tmp_path / "sweep"]
    said = run_forked(*command, option, uri.replace("@", "-wrong@"), expect=1)
    assert words in said.partition("Error: ")[2]
    assert "Traceback" not in said
    assert not [core for core in services.cores.values() if core in said]


def test_a_deposed_driver_leaves_the_sweep_and_its_runs_alone(services, tmp_path):
    data, concepts = synthetic.write(tmp_path)
    sweep, out = Sweep(services, OUT), services.reachable(OUT)
    command = ["ccr_ray", "tune", data, "--concepts", concepts, "--out", out, "--trials", "500"]
    command += ["--tracking-uri", services.tracking_uri, "--concurrency", "1"]
    command += [word for setting in CHEAP.split() for word in ("--set", setting)]
    client = open_client(services.tracking_uri)

    with Forked(*command) as driver:
        driver.until(lambda: sweep.file("trials.csv") and sweep.runs(client), "a finished trial")
        services.s3.put_object(Bucket="ccr", Key="sweeps/takeover/.lock", Body=b"other")
        assert driver.wait() == 1
        assert "Another driver took over" in driver.said
    assert sweep.file(".lock") == b"other"
    (parent,) = [run for run in sweep.runs(client) if run.data.tags["kind"] == "sweep"]
    assert parent.info.status == "RUNNING"


@pytest.mark.parametrize("before", [None, b"a dead driver"])
def test_a_rival_that_writes_between_the_look_and_the_write_wins(services, before, monkeypatch):
    key = f"sweeps/race-{bool(before)}/.lock"
    file = Location.of(services.reachable(f"s3://ccr/{key}"))
    if before:
        services.s3.put_object(Bucket="ccr", Key=key, Body=before)
    monkeypatch.setattr(lock, "_EXPIRY", 0)

    def rival(**request):
        services.s3.put_object(Bucket="ccr", Key=key, Body=b"rival")

    events = remote_file._client(file.user, file.query, "us-east-1").meta.events
    events.register("before-call.s3.PutObject", rival)
    try:
        with pytest.raises(InputError, match="Another driver"), lock.sweep_lock(file.parent):
            pass
    finally:
        events.unregister("before-call.s3.PutObject", rival)
    assert file.read_bytes() == b"rival"
    assert replace_if(file, "rival", "next")
