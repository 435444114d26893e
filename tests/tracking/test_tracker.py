"""The sweep's run in a real MLflow, when the sweep or MLflow stops short."""

import contextlib
import socket

import pytest

from ccr_ray.core.errors import CCRError
from ccr_ray.io.lock import LockLost
from ccr_ray.io.storage import Location
from ccr_ray.sweep.study import Study
from ccr_ray.tracking.client import open_client
from ccr_ray.tracking.tracker import Tracker, tracked
from tests.kubernetes.waiting import until
from tests.trials import header, record


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    return open_client(f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/mlflow.db")


@pytest.fixture
def study(tmp_path):
    study = Study(Location.of(tmp_path), header(), create=True)
    study.records += [record(0, 0.5, 3, 0.1), record(1, 0.6, 4, 0.1)]
    return study


@pytest.mark.parametrize(
    ("error", "status"),
    [(KeyboardInterrupt, "KILLED"), (CCRError, "FAILED"), (LockLost, "RUNNING")],
)
def test_a_sweep_that_stops_is_marked_unless_another_driver_has_it(error, status, client, study):
    with contextlib.suppress(error), tracked(client.tracking_uri, study) as tracker:
        tracker.update()
        until(lambda: tracker.run_id and client.get_run(tracker.run_id).data.metrics, "the trials")
        raise error
    until(lambda: client.get_run(tracker.run_id).info.status == status, status)
    assert client.get_run(tracker.run_id).data.metrics["trials"] == 2


def test_a_server_that_never_responds_is_given_up_with_one_warning(study, caplog):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        tracker = Tracker(f"http://127.0.0.1:{silent.getsockname()[1]}", study)
        assert not tracker.wait(patience=0.1)
        assert not tracker.conclude()
    assert caplog.text.count("it does not respond") == caplog.text.count("ccr sync") == 1
