import json
import os
import signal
import time
from dataclasses import asdict, replace

import numpy as np
import pytest
from PIL import Image
from torch import nn

from ccr_ray.cluster import Capacity
from ccr_ray.core.errors import CCRError
from ccr_ray.core.options import DataOptions
from ccr_ray.data.detect import read_manifest
from ccr_ray.embedding.encoders.load import load_encoder
from ccr_ray.embedding.encoders.preprocessing import Preprocessing
from ccr_ray.embedding.placement import Placement, plan
from ccr_ray.embedding.steps import KILLER
from ccr_ray.embedding.store import open_store
from ccr_ray.io.storage import Location
from ccr_ray.workflows.embed import embed, fill_store
from tests.embedding.pictures import assert_holds, write_pictures
from tests.processes import descendants, output_of, running, survivors
from tests.tiny_clip import write_tiny_clip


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
    assert plan(Capacity(*cluster, nodes=(), can_add=()), images) == expected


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

    write_pictures(tmp_path / "data", {"cat": 50, "dog": 50})
    Image.new("RGB", (13, 13)).save(tmp_path / "data/dog/0020.bmp")
    encoder = without_open_clip(tiny_clip, pooling())
    encoder = replace(encoder, preprocessing=Fragile(**asdict(encoder.preprocessing)))
    job = (
        Location.of(tmp_path / "store"),
        read_manifest(tmp_path / "data"),
        encoder,
        DataOptions(address="local"),
    )
    assert fill_store(*job).embedded == 99
    assert f"dog/0020.bmp,train,{KILLER}" in (tmp_path / "store/rejected.csv").read_text()
    assert fill_store(*job, connect=pytest.fail).reused == 99


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [("dies", "workers keep dying, and no image is to blame"), ("raises", "failed.*no room")],
)
def test_an_encoder_that_cannot_work_ends_in_a_clear_failure(
    ray_instance, tiny_clip, tmp_path, fault, message
):
    class Broken(nn.Module):
        def forward(self, x):
            if fault == "dies":
                os.kill(os.getpid(), signal.SIGKILL)
            raise MemoryError("no room")

    write_pictures(tmp_path / "data", {"cat": 5, "dog": 5})
    job = Location.of(tmp_path / "store"), read_manifest(tmp_path / "data")
    with pytest.raises(CCRError, match=message):
        fill_store(*job, without_open_clip(tiny_clip, Broken()), DataOptions(address="local"))


@pytest.mark.slow
def test_after_kill_9_the_same_command_embeds_only_what_is_missing(
    ray_instance, tiny_clip, tmp_path
):
    program = """
        import sys, time
        from dataclasses import asdict, replace
        from ccr_ray.embedding.encoders.preprocessing import Preprocessing
        from ccr_ray.data.detect import read_manifest
        from ccr_ray.workflows.embed import *

        class Slow(Preprocessing):
            def pixels(self, image):
                time.sleep(0.1)
                return super().pixels(image)

        data, out, spec = sys.argv[1:]
        encoder = cpu_encoder(spec)
        encoder = replace(encoder, preprocessing=Slow(**asdict(encoder.preprocessing)))
        fill_store(Location.of(out), read_manifest(data), encoder, DataOptions(address="local"))
    """
    data, out = tmp_path / "data", tmp_path / "store"
    write_pictures(data, {"cat": 300, "dog": 300})
    with running(program, data, out, tiny_clip) as driver:
        while not list(out.glob("shards/*.npz")):
            assert driver.poll() is None
            time.sleep(0.05)
        started = descendants(driver)
        driver.kill()
    assert survivors(started) == []
    saved = sum(len(np.load(file)["keys"]) for file in out.glob("shards/*.npz"))
    resumed = embed(data, out=out, encoder=tiny_clip)
    assert 0 < saved < 600
    assert (resumed.reused, resumed.embedded) == (saved, 600 - saved)
    assert_holds(open_store(out), data, tiny_clip)


@pytest.mark.slow
def test_each_gpu_of_a_cluster_gets_one_actor(tiny_clip, tmp_path):
    """The head has no CPU, and the two nodes have a GPU each in name only."""
    program = """
        import json, shutil, sys, time
        import ray, torch
        from ray.cluster_utils import Cluster
        from ccr_ray.data.detect import read_manifest
        from ccr_ray.workflows.embed import *

        class Telling(torch.nn.Module):
            def __init__(self, network):
                super().__init__()
                self.network = network

            def __setstate__(self, state):
                super().__setstate__(state)
                me = ray.get_runtime_context()
                with open(notes, "a") as file:
                    print(json.dumps([me.get_node_id(), me.get_assigned_resources()]), file=file)

            def forward(self, x):
                while len(open(notes).readlines()) < 2:
                    time.sleep(0.1)  # One quick actor could finish before the other is up.
                return self.network(x)

        data, out, spec, notes = sys.argv[1:]
        encoder = cpu_encoder(spec)
        shutil.rmtree(spec.removeprefix("local-dir:"))
        encoder.image_tower.network = Telling(encoder.image_tower.network)
        nodes = Cluster(True, head_node_args={"num_cpus": 0, "include_dashboard": False})
        for _ in range(2):
            nodes.add_node(num_cpus=1, num_gpus=1)
        options = DataOptions(address=nodes.address)
        fill_store(Location.of(out), read_manifest(data), encoder, options)
        nodes.shutdown()
    """
    data, out, notes = tmp_path / "data", tmp_path / "store", tmp_path / "notes"
    write_pictures(data, {"cat": 200, "dog": 200})
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    apart = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "CUDA_VISIBLE_DEVICES": "9"}
    spec = write_tiny_clip(tmp_path / "clip")
    output_of(program, data, out, spec, notes, HOME=str(tmp_path), **apart)
    actors = [json.loads(line) for line in notes.read_text().splitlines()]
    assert len({node for node, _ in actors}) == 2
    assert [held for _, held in actors] == [{"GPU": 1}, {"GPU": 1}]
    assert_holds(open_store(out), data, tiny_clip)
