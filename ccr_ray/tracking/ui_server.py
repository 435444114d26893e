"""The MLflow UI on a local store."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ccr_ray.core.errors import CCRError, InputError
from ccr_ray.tracking.uri import artifact_folder

_SECONDS_TO_START = 120


@contextmanager
def serve_ui(uri: str, port: int) -> Iterator[str]:
    """Run an MLflow server on loopback for the length of the block, and yield its page."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except (OSError, OverflowError) as error:
            raise InputError(f"Cannot use port {port}: {error}. Choose another --port.") from None
    from ccr_ray.tracking.client import experiment_id, open_client

    experiment, address = experiment_id(open_client(uri)), f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"]
    command += ["--host", "127.0.0.1", "--artifacts-destination", str(artifact_folder(uri))]
    command += ["--uvicorn-opts", "--log-level warning"]
    # The job runners, which no sweep uses, would take 2 GB.
    settings = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with subprocess.Popen(command, env=os.environ | settings, stdout=2) as server:
        try:
            _await(server, address)
            yield f"{address}/#/experiments/{experiment}/runs?workflowType=machine_learning"
        finally:
            server.terminate()


def _await(server: subprocess.Popen[bytes], address: str) -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + _SECONDS_TO_START
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), direct.open(f"{address}/health", timeout=5):
            return
        time.sleep(0.2)
    raise CCRError("The MLflow server did not start. Its own messages are above.")
