"""A driver that finds that its sweep on S3 is another's."""

import signal
import subprocess
import time

import pytest

from ccr_ray.tracking.client import open_client
from tests import synthetic
from tests.cluster.sweeps import CHEAP, Sweep
from tests.cluster.waiting import until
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
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as driver:
        try:
            until(lambda: sweep.file("trials.csv") and sweep.runs(client), "a finished trial")
            # Until the driver has seen it, a renewal under way may write over the new lease.
            while driver.poll() is None:
                services.s3.put_object(Bucket="ccr", Key="sweeps/takeover/.lock", Body=b"other")
                time.sleep(0.2)
            log = driver.stderr.read()
        finally:
            driver.send_signal(signal.SIGTERM)
    assert (driver.returncode, "Another driver took over" in log) == (1, True)
    assert sweep.file(".lock") == b"other"
    (parent,) = [run for run in sweep.runs(client) if run.data.tags["kind"] == "sweep"]
    assert parent.info.status == "RUNNING"
