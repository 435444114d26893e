import gc
import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings

gc.set_threshold(100_000)  # As `ccr` does: importing the libraries takes a fifth less.
settings.register_profile("quick", max_examples=50, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    config.addinivalue_line("markers", "alone: measures the whole machine, so runs beside no other")


@pytest.fixture(scope="session")
def test_data():
    """The folder of real embeddings, images and list files that may not be redistributed."""
    folder = os.environ.get("CCR_TEST_DATA")
    if not folder:
        pytest.skip("set CCR_TEST_DATA to the folder of real test data")
    return Path(folder).absolute()


def new_home(tmp_path_factory):
    """A CCR_HOME that is empty but for the phrases that this run's tests have embedded."""
    run = tmp_path_factory.getbasetemp()
    phrases = (run.parent if "PYTEST_XDIST_WORKER" in os.environ else run) / "phrases"
    phrases.mkdir(exist_ok=True)
    home = tmp_path_factory.mktemp("ccr-home")
    (home / "phrases").symlink_to(phrases)
    return home


@pytest.fixture(autouse=True)
def ccr_home(tmp_path_factory, monkeypatch):
    """One for each test, so that none reads or writes the user's own."""
    monkeypatch.setenv("CCR_HOME", str(home := new_home(tmp_path_factory)))
    return home


@pytest.fixture
def no_cached_phrases(ccr_home):
    (ccr_home / "phrases").unlink()


@pytest.fixture(scope="session", autouse=True)
def _apart_from_the_users_services(tmp_path_factory):
    """Covers fixtures wider than one test, which are set up before `ccr_home`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CCR_HOME", str(new_home(tmp_path_factory)))
        for name in ("CCR_CACHE", "RAY_ADDRESS", "MLFLOW_TRACKING_URI"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def ray_instance():
    """One embedded Ray for the whole session. `connect` finds it and leaves it up."""
    from ccr_ray.cluster import connect

    with connect("local"):
        yield


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    """The spec of a real open_clip model: one layer a tower, 32 pixels, 16 wide, seeded."""
    from tests.tiny_clip import write_tiny_clip

    return write_tiny_clip(tmp_path_factory.mktemp("tiny-clip"))


@pytest.fixture(scope="session")
def tiny_siglip(tmp_path_factory):
    from tests.tiny_transformers import write_tiny_model

    return write_tiny_model(tmp_path_factory.mktemp("tiny-siglip"), "siglip")


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "none", disk]).returncode:
        assert not os.environ.get("CI")
        pytest.skip("needs the right to mount a small file system")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)
