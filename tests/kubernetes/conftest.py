import shutil
from contextlib import ExitStack

import pytest

_PROGRAMS = ("bwrap", "etcd", "kube-apiserver", "kubectl", "kustomize", "postgres", "weed")


@pytest.fixture(scope="session", autouse=True)
def _programs():
    if missing := [name for name in _PROGRAMS if not shutil.which(name)]:
        pytest.skip(f"needs {', '.join(missing)}: run `make test-cluster`")


@pytest.fixture(scope="module")
def stack():
    """Ends what a module started."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="session")
def services(tmp_path_factory):
    from tests.kubernetes.services import Services

    with ExitStack() as stack:
        yield Services(tmp_path_factory.mktemp("services"), stack)
