import pickle

import numpy as np
import pytest
from PIL import Image

from ccr_ray import embed
from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.data.detect import read_manifest
from ccr_ray.embedding import steps
from ccr_ray.embedding.encoders.load import load_encoder
from ccr_ray.embedding.steps import Job, embed_here
from ccr_ray.embedding.store import IncompleteStore, open_store
from ccr_ray.embedding.stored_regions import regions_of
from ccr_ray.embedding.update import update_store
from ccr_ray.inputs.loading import load_problem, load_rows
from ccr_ray.io.storage import Location
from tests.embedding.images import random_image, write_images
from tests.object_store import serving


@pytest.fixture(scope="module")
def encoder(tiny_clip):
    return load_encoder(tiny_clip, "cpu")


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "_SHORTEST_WAIT", 0)  # A shard for each batch of 64.
    write_images(tmp_path / "data", {"cat": 50, "dog": 50})
    return tmp_path / "data"


@pytest.fixture
def run(data, tmp_path, tiny_clip):
    def run(regions=True, out=tmp_path / "store", **options):
        return embed(
            data, out=out, regions=regions, options=DataOptions(encoder=tiny_clip, **options)
        )

    return run


def assert_holds_regions(where, data, encoder):
    store = open_store(where)
    positions = np.random.default_rng(0).choice(np.flatnonzero(store.embedded), 60)
    images = [Image.open(data / store.manifest.row(at)["path"]) for at in positions]
    found = pickle.loads(pickle.dumps(regions_of(store))).read(positions)
    np.testing.assert_allclose(found, encoder.encode_regions(images)[1], atol=5e-3)


def stored_rows(store):
    return sum(len(np.load(file)["keys"]) for file in store.glob("shards/*.npz"))


def test_any_positions_come_back_in_order_from_a_small_handle(run, data, encoder):
    result = run()
    assert (result.embedded, result.regions, run().embedded) == (100, 16, 0)
    assert_holds_regions(result.store, data, encoder)
    regions = regions_of(open_store(result.store))
    assert len(pickle.dumps(regions)) < 2000
    assert regions.read(np.arange(0)).shape == (0, 16, 16)


def test_a_store_says_what_adds_regions_and_then_keeps_them(run, data, encoder, tmp_path):
    store = run(regions=False).store
    with pytest.raises(InputError, match=f"ccr embed {data} --out {store} --regions"):
        load_rows(store, encoder=encoder.id, dim=16, options=DataOptions(regions=True))
    assert run().embedded == 100
    random_image(1).save(data / "cat/new.png")
    (data / "dog/0007.bmp").unlink()
    assert run(regions=False).embedded == 1
    assert_holds_regions(store, data, encoder)
    assert stored_rows(tmp_path / "store") == 100
    assert len([*tmp_path.glob("store/shards/*.regions")]) * 2 == len(
        [*tmp_path.glob("store/shards/*")]
    )


def test_adding_regions_resumes_and_leaves_the_store_usable_meanwhile(run, data, encoder):
    store, manifest = Location.of(run(regions=False).store), read_manifest(data)

    def interrupted(job, positions):
        yield next(embed_here(job, positions))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        update_store(store, Job(manifest, encoder, regions=True), interrupted, max_rejected=0)
    assert open_store(store).vectors(np.arange(100)).shape == (100, 16)
    assert run().embedded == 36
    assert_holds_regions(store, data, encoder)


@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_damaged_regions_are_refused_and_embedded_again(run, data, encoder, tmp_path, damage):
    store = run().store
    file = min(tmp_path.glob("store/shards/*.regions"), key=lambda file: file.stat().st_size)
    content = bytearray(file.read_bytes())
    content[500] ^= 1
    file.write_bytes(content if damage == "flip" else content[:400])
    if damage == "remove":
        file.unlink()
    with pytest.raises(IncompleteStore, match="--regions"):
        regions_of(open_store(store)).read(np.arange(100))
    assert run().embedded == 36
    assert_holds_regions(store, data, encoder)


def test_ready_embeddings_say_that_they_have_no_regions(tmp_path, encoder):
    np.savez(tmp_path / "ready.npz", train_x=np.eye(16), train_y=np.arange(16) % 2)
    with pytest.raises(InputError, match="one embedding per image"):
        load_rows(
            tmp_path / "ready.npz", encoder=encoder.id, dim=16, options=DataOptions(regions=True)
        )


@pytest.mark.parametrize("regions", [False, True])
def test_embed_copies_what_a_training_has_cached(run, data, encoder, tmp_path, regions):
    (tmp_path / "list.txt").write_text("fur\nwhiskers\n")
    options = DataOptions(encoder=encoder.id.spec, regions=True)
    problem = load_problem(data, tmp_path / "list.txt", options)
    assert problem.val.regions.read(problem.val.positions).shape == (len(problem.val), 16, 16)
    assert problem.encoder.precision == "float32"
    random_image(1).save(data / "cat/new.png")
    result = run(regions)
    assert (result.embedded, result.reused) == (1, 100)
    found = open_store(result.store)
    images = [Image.open(data / path) for path in found.manifest.table["path"].to_pylist()]
    np.testing.assert_allclose(
        found.vectors(np.arange(101)), encoder.encode_images(images), atol=1e-3
    )
    if regions:
        assert_holds_regions(result.store, data, encoder)


def test_an_object_store_is_asked_only_for_the_records_wanted(run, tmp_path):
    expected = regions_of(open_store(run().store)).read(np.array([90, 3, 40]))
    with serving(tmp_path) as server:
        regions, asked = regions_of(open_store(server.uri("store"))), []
        server.fails = lambda key, first: asked.append((key, first))
        np.testing.assert_array_equal(regions.read(np.array([90, 3, 40])), expected)
    length = 2 * 16 + 16 * 16 + 4  # the two ends, a byte a value, and the checksum
    starts = sorted(first / length for key, first in asked if key.endswith(".regions"))
    assert starts == [3, 90 - 64, 40]
