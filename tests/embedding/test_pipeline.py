import os
import signal
import time
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from ccr_ray.cluster import Capacity
from ccr_ray.core.errors import CCRError
from ccr_ray.core.options import DataOptions
from ccr_ray.data.detect import read_manifest
from ccr_ray.embedding.encoders.load import load_encoder
from ccr_ray.embedding.encoders.precision import Precision
from ccr_ray.embedding.encoders.preprocessing import Preprocessing
from ccr_ray.embedding.pipeline import Placement, plan
from ccr_ray.embedding.steps import CRASHES_WORKER
from ccr_ray.embedding.store import open_store
from ccr_ray.inputs.stores import fill_store
from ccr_ray.io.storage import Location
from ccr_ray.method.devices import best_device
from ccr_ray.workflows.embed import embed
from tests.embedding.images import assert_holds, write_images
from tests.processes import descendants, running, survivors


@pytest.mark.parametrize(
    ("cluster", "images", "expected"),
    [
        ((2, 0, 2, 0), 100_000, Placement(actors=2, cpus=1, gpus=0, block=256)),
        ((1, 0, 1, 0), 100_000, Placement(actors=1, cpus=1, gpus=0, block=256)),
        ((128, 0, 64, 0), 1_000_000, Placement(actors=32, cpus=4, gpus=0, block=256)),
        ((128, 0, 64, 0), 10, Placement(actors=1, cpus=4, gpus=0, block=16)),
        ((32, 8, 16, 4), 1_000_000, Placement(actors=8, cpus=0, gpus=1, block=256)),
    ],
)
def test_the_plan_fills_the_cluster_as_far_as_there_is_work(cluster, images, expected):
    assert plan(Capacity(*cluster, nodes=(), can_add=()), images, large_encoder=False) == expected


def test_a_large_encoder_on_cpus_gets_small_blocks_so_that_progress_shows_often():
    two_cores = Capacity(2, 0, 2, 0, nodes=(), can_add=())
    assert plan(two_cores, 60_000, large_encoder=True).block == 16


def without_open_clip(spec, network):
    """An encoder whose workers start quickly, for tests that are not about its vectors."""
    encoder = load_encoder(spec, "cpu")
    encoder.image_tower.network = network
    return encoder


def pooling():
    return nn.Sequential(nn.Conv2d(3, 16, 32), nn.Flatten())


@pytest.mark.slow
def test_an_image_that_kills_its_worker_is_rejected_and_stays_so(ray_instance, tiny_clip, tmp_path):
    class Fragile(Preprocessing):
        def pixels(self, image):
            if image.size == (13, 13):
                os.kill(os.getpid(), signal.SIGKILL)
            return super().pixels(image)

    write_images(tmp_path / "data", {"cat": 25, "dog": 25})
    Image.new("RGB", (13, 13)).save(tmp_path / "data/dog/0020.bmp")
    encoder = without_open_clip(tiny_clip, pooling())
    encoder = replace(encoder, preprocessing=Fragile(**asdict(encoder.preprocessing)))
    job = (
        Location.of(tmp_path / "store"),
        read_manifest(tmp_path / "data"),
        encoder,
        DataOptions(address="local"),
    )
    assert fill_store(*job).embedded == 49
    assert f"dog/0020.bmp,train,{CRASHES_WORKER}" in (tmp_path / "store/rejected.csv").read_text()
    assert fill_store(*job, connect=pytest.fail).reused == 49


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [("dies", "workers keep dying, and no image is to blame"), ("raises", "failed.*no room")],
)
def test_an_encoder_that_cannot_work_ends_in_a_clear_failure(
    ray_instance, tiny_clip, tmp_path, monkeypatch, fault, message
):
    monkeypatch.setattr("ccr_ray.embedding.pipeline._ROUNDS_WITHOUT_PROGRESS", 2)

    class Broken(nn.Module):
        def forward(self, x):
            if fault == "dies":
                os.kill(os.getpid(), signal.SIGKILL)
            raise MemoryError("no room")

    write_images(tmp_path / "data", {"cat": 5, "dog": 5})
    job = Location.of(tmp_path / "store"), read_manifest(tmp_path / "data")
    with pytest.raises(CCRError, match=message):
        fill_store(*job, without_open_clip(tiny_clip, Broken()), DataOptions(address="local"))


@pytest.mark.slow
def test_after_kill_9_the_same_command_embeds_only_what_is_missing(tiny_clip, tmp_path):
    program = """
        import sys, time
        from dataclasses import asdict, replace
        from ccr_ray.embedding.encoders.preprocessing import Preprocessing
        from ccr_ray.data.detect import read_manifest
        from ccr_ray.core.options import DataOptions
        from ccr_ray.embedding.encoders.load import load_encoder
        from ccr_ray.inputs.stores import fill_store
        from ccr_ray.io.storage import Location

        class Slow(Preprocessing):
            def pixels(self, image):
                time.sleep(0.1)
                return super().pixels(image)

        data, out, spec = sys.argv[1:]
        encoder = load_encoder(spec, "cpu")
        encoder = replace(encoder, preprocessing=Slow(**asdict(encoder.preprocessing)))
        fill_store(Location.of(out), read_manifest(data), encoder, DataOptions(address="local"))
    """
    data, out = tmp_path / "data", tmp_path / "store"
    write_images(data, {"cat": 300, "dog": 300})
    with running(program, data, out, tiny_clip) as driver:
        while not list(out.glob("shards/*.npz")):
            assert driver.poll() is None
            time.sleep(0.05)
        started = descendants(driver)
        driver.kill()
    assert survivors(started) == []
    saved = sum(len(np.load(file)["keys"]) for file in out.glob("shards/*.npz"))
    resumed = embed(data, out=out, options=DataOptions(encoder=tiny_clip))
    assert 0 < saved < 600
    assert (resumed.reused, resumed.embedded) == (saved, 600 - saved)
    assert_holds(open_store(out), data, tiny_clip)


@pytest.mark.slow
def test_under_auto_a_worker_chooses_the_precision_of_a_large_encoder(
    ray_instance, tiny_clip, tmp_path
):
    write_images(tmp_path / "data", {"cat": 5, "dog": 5})
    tower = (encoder := load_encoder(tiny_clip, "cpu")).image_tower
    tower.network.register_buffer("ballast", torch.zeros(20_000_000, dtype=torch.uint8))
    tower.int8_is_verified = True
    if (expected := Precision().on(tower, best_device())) == "float32":
        pytest.skip("needs hardware with a faster precision")
    job = Location.of(tmp_path / "store"), read_manifest(tmp_path / "data"), encoder
    assert fill_store(*job, DataOptions(address="local")).store.encoder.precision == expected
