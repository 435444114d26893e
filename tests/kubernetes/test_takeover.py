"""A driver that finds that its sweep on S3 is another's."""

import pytest

from ccr_ray.tracking.client import open_client
from tests import synthetic
from tests.journeys.commands import Started
from tests.kubernetes.sweeps import CHEAP, Sweep
from tests.sweeps import CCR

pytestmark = pytest.mark.cluster

OUT = "s3://ccr/sweeps/takeover"


def test_a_deposed_driver_leaves_the_sweep_and_its_runs_alone(services, tmp_path):
    data, concepts = synthetic.write(tmp_path)
    sweep, out = Sweep(services, OUT), services.reachable(OUT)
    command = [*CCR, "tune", data, "--concepts", concepts, "--out", out, "--trials", "500"]
    command += ["--tracking-uri", services.tracking_uri, "--concurrency", "1"]
    command += [word for setting in CHEAP.split() for word in ("--set", setting)]
    client = open_client(services.tracking_uri)

    def deposed():
        """Repeated, because a renewal under way may write over the new lease."""
        services.s3.put_object(Bucket="ccr", Key="sweeps/takeover/.lock", Body=b"other")
        return driver.poll() is not None

    with Started(*command) as driver:
        driver.until(lambda: sweep.file("trials.csv") and sweep.runs(client), "a finished trial")
        driver.until(deposed, "it noticed")
        assert driver.returncode == 1
        assert "Another driver took over" in driver.said
    assert sweep.file(".lock") == b"other"
    (parent,) = [run for run in sweep.runs(client) if run.data.tags["kind"] == "sweep"]
    assert parent.info.status == "RUNNING"
