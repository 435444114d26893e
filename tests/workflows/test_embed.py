import json
import shutil
import time

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from ccr_ray import DataOptions, embed, fetch_encoder, load_model, train
from ccr_ray.cli import app
from ccr_ray.core.errors import InputError
from ccr_ray.embedding.encoders.load import load_encoder
from ccr_ray.embedding.store import open_store
from ccr_ray.embedding.stored_regions import regions_of
from tests.embedding.images import assert_holds, random_image, write_images


@pytest.fixture(scope="module")
def embedded(ray_instance, tiny_clip, tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedded")
    data, out = folder / "data", folder / "store"
    write_images(data, {"cat": 25, "dog": 25})
    (data / "dog/0010.bmp").write_bytes((data / "dog/0010.bmp").read_bytes()[:900])
    return (
        data,
        out,
        embed(data, out=out, options=DataOptions(encoder=tiny_clip, address="local"), regions=True),
    )


def test_ray_data_gives_every_readable_image_its_own_vector(embedded, tiny_clip):
    data, out, result = embedded
    assert (result.embedded, result.reused, result.rejected) == (49, 0, 1)
    assert (result.store, result.encoder, result.notice) == (str(out), tiny_clip, None)
    assert min(result.seconds.decoding, result.seconds.encoding, result.seconds.writing) > 0
    assert "dog/0010.bmp" in (out / "rejected.csv").read_text()
    assert_holds(store := open_store(out), data, tiny_clip)
    rows = np.array([49, 0, 22])
    images = [Image.open(data / store.manifest.row(at)["path"]) for at in rows]
    expected = load_encoder(tiny_clip).encode_regions(images)[1]
    np.testing.assert_allclose(regions_of(store).read(rows), expected, atol=5e-3)


def test_the_actors_give_their_cpus_back(embedded):
    import ray

    deadline = time.monotonic() + 60
    while ray.available_resources().get("CPU") != ray.cluster_resources()["CPU"]:
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_the_command_again_keeps_the_stores_encoder_and_needs_no_ray(
    embedded, tiny_clip, monkeypatch
):
    monkeypatch.setattr("ccr_ray.cluster.connect", pytest.fail)
    data, out, _ = embedded
    command = ["embed", str(data), "--out", str(out), "--address", "local", "--json"]
    printed = json.loads(CliRunner().invoke(app, command).stdout)
    expected = {"store": str(out), "embedded": 0, "reused": 49, "rejected": 1}
    assert printed.items() >= (expected | {"encoder": tiny_clip}).items()


def test_what_is_embedded_already_is_refused(embedded, tmp_path):
    np.savez(tmp_path / "ready.npz", train_x=np.eye(2))
    for data in embedded[1], tmp_path / "ready.npz":
        with pytest.raises(InputError, match="holds embeddings already"):
            embed(data, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_bad_place_is_refused_before_the_encoder_is_loaded(tmp_path):
    write_images(tmp_path, {"cat": 1})
    with pytest.raises(InputError, match="not an embedding store"):
        embed(tmp_path, out=tmp_path, options=DataOptions(encoder="no-such-encoder"))


def test_fetching_reports_the_encoder_that_a_store_names(embedded, tiny_clip):
    fetched = fetch_encoder(tiny_clip)
    assert (fetched.dim, fetched.fingerprint) == (16, open_store(embedded[1]).encoder.fingerprint)


@pytest.fixture
def photos(tmp_path, tiny_clip):
    """Twelve files in `photos/`, embedded into `store/`."""
    files = write_images(tmp_path / "photos", {"cat": 6, "dog": 6})
    embed(tmp_path / "photos", out=tmp_path / "store", options=DataOptions(encoder=tiny_clip))
    return files


def write_table(file, images):
    file.write_text("path,label\n" + "".join(f"{one},{one.parent.name}\n" for one in images))
    return file


@pytest.mark.parametrize("other", ["same names", "a part", "a table of a part", "first is gone"])
def test_another_data_sets_vectors_are_deleted_only_with_overwrite(photos, tmp_path, other):
    store, data = tmp_path / "store", tmp_path / "other"
    if other == "a part":
        shutil.copytree(tmp_path / "photos", data, ignore=shutil.ignore_patterns("0000.*"))
    elif other == "a table of a part":
        data = write_table(tmp_path / "photos/part.csv", photos[1:-1])
    else:
        write_images(data, {"cat": 5, "dog": 5}, seed=1)
    if other == "first is gone":
        shutil.rmtree(tmp_path / "photos")
    before = {file: file.read_bytes() for file in store.rglob("*") if file.is_file()}
    with pytest.raises(InputError, match=r"holds the vectors of \d+ images.*--overwrite"):
        embed(data, out=store)
    assert {file: file.read_bytes() for file in store.rglob("*") if file.is_file()} == before
    result = embed(data, out=store, overwrite=True)
    assert (result.reused, result.embedded) == ((10, 0) if "part" in other else (0, 10))


def test_the_same_data_set_may_lose_images(photos, tmp_path):
    photos[0].unlink()
    assert embed(tmp_path / "photos", out=tmp_path / "store").reused == 11


def test_a_table_of_the_same_files_by_absolute_path_reuses_their_vectors(
    photos, tmp_path, tiny_clip
):
    (tmp_path / "lists").mkdir()
    for data in write_table(tmp_path / "lists/all.csv", photos[::-1]), tmp_path / "photos":
        result = embed(data, out=tmp_path / "store")
        assert (result.embedded, result.reused) == (0, 12)
        store = open_store(tmp_path / "store")
        assert_holds(store, store.manifest.root.local, tiny_clip)


def test_a_defect_at_the_end_of_a_strip_is_learnt(tmp_path, tiny_clip):
    for number in range(80):
        strip, name = random_image(0, (400, 100)), ("sound", "faulty")[number % 2]
        strip.paste((number, 0, 0), (190, 40, 210, 60))
        if name == "faulty":
            strip.paste("white", (330, 0, 400, 100))
        folder = tmp_path / "strips" / ("train", "test")[number >= 60] / name
        folder.mkdir(parents=True, exist_ok=True)
        strip.save(folder / f"{number}.png")
    (tmp_path / "list.txt").write_text("\n".join(f"{number} marks" for number in range(20)))
    given = {"concepts": tmp_path / "list.txt", "options": DataOptions(encoder=tiny_clip)}
    settings = {"epochs": 4, "min_batches": 4, "trainer": "plain"}
    result = train(
        tmp_path / "strips", out=tmp_path / "model", recipe="default", settings=settings, **given
    )
    assert result.test.accuracy == 1
    assert load_model(result.model).encoder.whole_strips
