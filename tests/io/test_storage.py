"""URIs of the stores that no server here can stand in for. No test makes a request."""

import pytest
from pyarrow.fs import FileSystem, LocalFileSystem, SubTreeFileSystem

from ccr_ray.core.errors import InputError
from ccr_ray.io import lock, storage
from ccr_ray.io.lock import sweep_lock
from ccr_ray.io.redaction import redact
from ccr_ray.io.storage import Location, arrow_uri
from ccr_ray.sweep.study import AtomicJournal


@pytest.fixture
def folder_as_store(tmp_path, monkeypatch):
    """Arrow's own reading of each URI, with the files kept in `tmp_path`."""
    real, disk = storage._filesystem, SubTreeFileSystem(str(tmp_path), LocalFileSystem())
    monkeypatch.setattr(storage, "_filesystem", lambda *parts: (disk, real(*parts)[1]))
    (tmp_path / "box/data").mkdir(parents=True)


@pytest.mark.parametrize(
    "uri",
    [
        "abfs://box@account.dfs.core.windows.net/data",
        "abfss://box@account.dfs.core.windows.net/data",
        "abfss://account.blob.core.windows.net/box/data",
        "abfs://account@box/data",
    ],
)
def test_azure_uris_name_what_arrow_says_that_they_name(uri, folder_as_store, tmp_path):
    folder = Location.of(uri)
    assert folder.arrow_path == FileSystem.from_uri(uri)[1] == "box/data"
    assert str(folder) == redact(uri) == uri
    (folder / "a.txt").write_text("one")
    assert (tmp_path / "box/data/a.txt").read_text() == "one"
    assert [(info.path, info.size) for info in folder.infos()] == [(f"{folder.path}/a.txt", 3)]
    assert [child.read_bytes() for child in folder.children()] == [b"one"]


@pytest.mark.parametrize("uri", ["hdfs://name-node:8020/a/b", "hdfs://me@nn/a/b", "hdfs:///a/b"])
def test_an_hdfs_path_is_absolute_and_has_no_host(uri):
    assert (Location.of(uri) / "c").arrow_path == "/a/b/c"


def test_the_callers_region_is_the_buckets_only_on_another_server(monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)
    assert arrow_uri("s3", "", "box", "") == "s3://box"
    assert arrow_uri("s3", "", "box", "region=us-west-2") == "s3://box?region=us-west-2"
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:8333")
    assert arrow_uri("s3", "", "box", "") == "s3://box?region=eu-west-1"


def test_the_study_is_rewritten_no_more_than_once_a_second_on_gcs(folder_as_store, monkeypatch):
    clock = [100.0]
    monkeypatch.setattr(storage.time, "monotonic", lambda: clock[-1])
    monkeypatch.setattr(storage.time, "sleep", lambda seconds: clock.append(clock[-1] + seconds))
    file = Location.of("gs://anonymous@box/data/study.log")
    journal = AtomicJournal(file)
    for number in range(3):
        journal.append_logs([{"number": number}])
        journal.commit()
    assert clock == [100, 101, 102]
    assert len(AtomicJournal(file).read_logs(0)) == 3


def test_a_store_with_no_conditional_write_still_refuses_a_second_driver(
    folder_as_store, monkeypatch
):
    monkeypatch.setattr(lock, "_RENEWAL", 0.1)
    monkeypatch.setattr(lock, "_SECONDS_TO_SETTLE", 0.01)
    folder = Location.of("abfs://account@box/data")
    with sweep_lock(folder) as check:
        with pytest.raises(InputError, match="Another driver"), sweep_lock(folder):
            pass
        check()
    assert folder.children() == []
