import json
import subprocess
import sys
import time

import numpy as np
import pytest

from ccr_ray import embed, fetch_encoder
from ccr_ray.core.errors import InputError
from ccr_ray.embedding.store import open_store
from tests.embedding.pictures import assert_holds, write_pictures


@pytest.fixture(scope="module")
def embedded(ray_instance, tiny_clip, tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedded")
    data, out = folder / "data", folder / "store"
    write_pictures(data, {"cat": 100, "dog": 100})
    (data / "dog/0050.bmp").write_bytes((data / "dog/0050.bmp").read_bytes()[:900])
    return data, out, embed(data, out=out, encoder=tiny_clip, address="local")


def test_ray_data_gives_every_readable_image_its_own_vector(embedded, tiny_clip):
    data, out, result = embedded
    assert (result.embedded, result.reused, result.rejected) == (199, 0, 1)
    assert (result.store, result.encoder, result.notice) == (str(out), tiny_clip, None)
    assert min(result.seconds.decoding, result.seconds.encoding, result.seconds.writing) > 0
    assert "dog/0050.bmp" in (out / "rejected.csv").read_text()
    assert_holds(open_store(out), data, tiny_clip)


def test_the_actors_give_their_cpus_back(embedded):
    import ray

    deadline = time.monotonic() + 60
    while ray.available_resources().get("CPU") != ray.cluster_resources()["CPU"]:
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.slow
def test_the_command_again_keeps_the_stores_encoder_and_needs_no_ray(embedded, tiny_clip):
    data, out, _ = embedded
    unusable = "http://127.0.0.1:1"
    command = ["-m", "ccr_ray", "embed", data, "--out", out, "--address", unusable, "--json"]
    printed = json.loads(subprocess.check_output([sys.executable, *command]))
    expected = {"store": str(out), "embedded": 0, "reused": 199, "rejected": 1}
    assert printed.items() >= (expected | {"encoder": tiny_clip}).items()


def test_what_is_embedded_already_is_refused(embedded, tmp_path):
    np.savez(tmp_path / "ready.npz", train_x=np.eye(2))
    for data in embedded[1], tmp_path / "ready.npz":
        with pytest.raises(InputError, match="holds embeddings already"):
            embed(data, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_bad_place_is_refused_before_the_encoder_is_loaded(tmp_path):
    write_pictures(tmp_path, {"cat": 1})
    with pytest.raises(InputError, match="not an embedding store"):
        embed(tmp_path, out=tmp_path, encoder="no-such-encoder")


def test_fetching_reports_the_encoder_that_a_store_names(embedded, tiny_clip):
    fetched = fetch_encoder(tiny_clip)
    assert (fetched.dim, fetched.fingerprint) == (16, open_store(embedded[1]).encoder.fingerprint)
