"""An object store's outage is an error. It never passes for a damaged or unreadable file."""

import io
import itertools
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccr_ray.core.errors import CCRError
from ccr_ray.core.options import DataOptions
from ccr_ray.data.detect import read_manifest
from ccr_ray.data.images import ImageReader, RejectedImage
from ccr_ray.data.listing import begins_as_image
from ccr_ray.embedding.shards import Shard
from ccr_ray.embedding.store import open_store
from ccr_ray.inputs.sources import ManifestImages
from ccr_ray.io import remote_file
from ccr_ray.io.remote_file import StoreUnavailable
from ccr_ray.io.storage import Location
from ccr_ray.workflows.embed import embed
from tests import layouts
from tests.object_store import serving

LAYOUTS = ["class_folders", "label_table", "webdataset", "hugging_face", "idx", "cifar"]


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(remote_file, "_PAUSES", (0, 0))
    with serving(tmp_path) as store:
        yield store


def everything_in(data):
    manifest = read_manifest(data)
    reader = ImageReader(manifest.root)
    rows = map(manifest.row, range(len(manifest)))
    return [(row["id"], row["label"], reader.read(row).tobytes()) for row in rows]


def test_it_reads_and_seeks_as_a_file_in_memory_does(store, tmp_path):
    content = bytes(range(50))
    (tmp_path / "file").write_bytes(content)

    @given(st.lists(st.tuples(st.integers(0, 60), st.integers(-1, 60)), max_size=4))
    def check(moves):
        remote, local = Location.of(store.uri("file")).open(), io.BytesIO(content)
        for position, size in moves:
            assert remote.seek(position) == local.seek(position)
            assert (remote.read(size), remote.tell()) == (local.read(size), local.tell())
        assert remote.seek(-3, io.SEEK_END) == 47

    check()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_passing_failures_change_nothing(store, tmp_path, layout):
    getattr(layouts, layout)(tmp_path / "data")
    attempts = {}
    store.fails = lambda *read: next(attempts.setdefault(read, itertools.count())) % 3 < 2
    assert everything_in(store.uri("data")) == everything_in(tmp_path / "data")
    assert attempts


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_outage_at_any_request_is_named(store, tmp_path, layout):
    getattr(layouts, layout)(tmp_path / "data", sizes={"train": 1, "test": 1})
    requests = itertools.count()
    store.fails = lambda *read: next(requests) < 0
    everything_in(store.uri("data"))
    for answered in range(next(requests)):
        seen = itertools.count()
        store.fails = lambda *read, seen=seen, answered=answered: next(seen) >= answered
        with pytest.raises(StoreUnavailable, match=r"s3://bucket/data/.*status 400") as caught:
            everything_in(store.uri("data"))
        assert "hunter2" not in str(caught.value)


def test_looking_and_listing_are_tried_again(store, tmp_path):
    layouts.class_folders(tmp_path / "data")
    looks = itertools.count()
    store.fails_to_look = lambda: next(looks) % 5 == 0
    assert everything_in(store.uri("data")) == everything_in(tmp_path / "data")


@pytest.mark.parametrize("action", ["exists", "size", "children", "remove", "write_text"])
def test_every_kind_of_request_names_an_outage(store, action):
    store.fails_to_look = lambda: True
    request = getattr(Location.of(store.uri("data")), action)
    with pytest.raises(StoreUnavailable, match=r"^Cannot \w+ s3://bucket/data: "):
        request("text") if action == "write_text" else request()


def test_an_outage_makes_no_file_a_non_image_and_no_shard_damaged(store, tmp_path):
    np.savez(tmp_path / "file.npz", keys=np.zeros(3))
    file = Location.of(store.uri("file.npz"))
    store.fails = lambda *read: True
    for read in (lambda: begins_as_image(file), lambda: Shard(file, "", "").read("keys")):
        with pytest.raises(StoreUnavailable):
            read()


def test_images_for_a_report_are_given_up_at_the_first_failure(store, tmp_path):
    layouts.class_folders(tmp_path / "data")
    images, asked = ManifestImages(read_manifest(store.uri("data"))), set()
    assert images.open(0).size == (32, 32)
    store.fails = lambda key, first: asked.add(key) is None
    assert [images.open(position) for position in range(5)] == [None] * 5
    assert len(asked) == 1


def test_a_missing_object_is_still_a_rejected_image(store):
    with pytest.raises(RejectedImage, match="missing"):
        ImageReader(Location.of(store.uri("data"))).stored({"path": "gone.png"})


@pytest.mark.parametrize("pixels", [b"tiny", bytes(5000)], ids=["shorter than the error", "longer"])
@pytest.mark.parametrize("kind", ["forbidden", "archived"])
def test_one_refused_object_is_a_rejected_image_but_refused_credentials_are_an_outage(
    store, tmp_path, kind, pixels
):
    (tmp_path / "data").mkdir()
    for name in ("cold.png", "fine.png"):
        (tmp_path / "data" / name).write_bytes(pixels)
    getattr(store, kind).add("data/cold.png")
    folder = Location.of(store.uri("data"))
    with pytest.raises(PermissionError, match=r"s3://bucket/data/cold\.png"):
        (folder / "cold.png").read_bytes()
    with pytest.raises(RejectedImage, match="forbidden or archived"):
        ImageReader(folder).stored({"path": "cold.png"})
    assert (folder / "fine.png").read_bytes() == pixels
    store.expired = True
    with pytest.raises(StoreUnavailable):
        (folder / "fine.png").read_bytes()


def test_embedding_stops_at_an_outage_and_then_goes_on(store, tmp_path, tiny_clip):
    layouts.class_folders(tmp_path / "data")
    victim = str(sorted((tmp_path / "data").rglob("*.png"))[-1].relative_to(tmp_path))
    lenient = DataOptions(encoder=tiny_clip, max_rejected=0.5)
    options = {"out": tmp_path / "store", "options": lenient}
    store.fails = lambda key, first: key == victim
    with pytest.raises(CCRError, match=f"^Cannot read s3://bucket/{re.escape(victim)}"):
        embed(store.uri("data"), **options)
    store.fails = lambda *read: False
    assert embed(store.uri("data"), **options).rejected == 0
    assert open_store(tmp_path / "store").contents.images == 24
