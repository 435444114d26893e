import pickle

import numpy as np
import open_clip
import pytest
import torch

from ccr_ray import embed
from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.embedding.encoders import image_tower, onednn
from ccr_ray.embedding.encoders.image_tower import ImageTower
from ccr_ray.embedding.encoders.int8 import Rotation
from ccr_ray.embedding.encoders.load import load_encoder
from ccr_ray.embedding.encoders.precision import Precision
from ccr_ray.embedding.encoders.preprocessing import Preprocessing
from ccr_ray.embedding.store import open_store
from tests.embedding.images import assert_holds, random_image, write_images
from tests.tiny_transformers import write_tiny_model

CPU = torch.device("cpu")
PIXELS = np.stack([np.asarray(random_image(seed, (32, 32))) for seed in range(12)])
needs_int8 = pytest.mark.skipif(
    not torch.cpu.get_capabilities().get("avx2"), reason="needs an x86 CPU with AVX2"
)


def open_clip_tower(**vision):
    text = {"vocab_size": 8, "width": 8, "heads": 1, "layers": 1}
    quick_gelu = vision.pop("quick_gelu", False)
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        network = open_clip.CLIP(32, {"image_size": 32, **vision}, text, quick_gelu).visual
        for parameter in network.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return ImageTower(network, Preprocessing(height=32, width=32, mean=(0.5,) * 3, std=(0.5,) * 3))


@pytest.fixture(scope="module", params=["siglip", "clip", "open_clip", "quick_gelu", "timm"])
def tower(request, tmp_path_factory):
    if request.param in ("siglip", "clip"):
        spec = write_tiny_model(tmp_path_factory.mktemp("model"), request.param)
        return load_encoder(spec, "cpu").image_tower
    if request.param == "timm":
        sizes = {"image_size": 32, "timm_pool": "token"}
        return open_clip_tower(timm_model_name="test_vit", **sizes)
    sizes = {"patch_size": 8, "width": 48, "head_width": 16, "layers": 2}
    return open_clip_tower(quick_gelu=request.param == "quick_gelu", **sizes)


@pytest.mark.parametrize("name", ["bfloat16", pytest.param("int8", marks=needs_int8)])
def test_a_fast_precision_stays_close_to_float32(tower, name):
    exact = tower.encode(PIXELS)
    fast = Precision(name, required=True).apply(tower, CPU)
    vectors = fast.encode(PIXELS)
    # Against the spread between images, since a random network gives all of them much the same.
    error = np.linalg.norm(vectors - exact) / np.linalg.norm(exact - exact.mean(0))
    assert 1e-4 < error < 0.1
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fast)).encode(PIXELS), vectors)
    np.testing.assert_array_equal(tower.encode(PIXELS), exact)


@pytest.mark.parametrize("name", ["bfloat16", pytest.param("int8", marks=needs_int8)])
def test_a_vector_does_not_depend_on_its_batch(tower, name):
    fast = tower.converted(name, CPU)
    alone = np.concatenate([fast.encode(one[None]) for one in PIXELS])
    np.testing.assert_allclose(fast.encode(PIXELS[1:]), alone[1:], atol=1e-6)


def test_only_the_image_that_overflows_float16_is_computed_again():
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(32 * 32 * 3, 4))
    torch.nn.init.uniform_(network[1].weight, 0, 100, torch.Generator().manual_seed(0))
    exact = ImageTower(network, Preprocessing(height=32, width=32, mean=(0.5,), std=(0.5,)))
    half, beside_white = exact.converted("float16", CPU), PIXELS[:2].copy()
    beside_white[1] = 255
    found = half.encode(beside_white)
    np.testing.assert_allclose(found[0], half.encode(PIXELS[:2])[0], atol=1e-7)
    np.testing.assert_allclose(found[1], exact.encode(beside_white)[1], atol=1e-6)


@needs_int8
def test_onednn_multiplies_the_largest_values_without_saturating():
    """This fails too if PyTorch moves the operators."""
    assert onednn.is_available()
    weight = torch.tensor([[1.0] * 64, [-2.0] * 64])
    product = onednn.Int8Matrix(weight, torch.tensor([0.5, 0]), zero=16)
    found = product(torch.full((1, 3, 64), 255, dtype=torch.uint8))
    np.testing.assert_allclose(found[0], [[64 * 239 + 0.5, -128 * 239]] * 3, rtol=1e-6)


@pytest.mark.parametrize("width", [48, 37, 768])
def test_the_rotation_is_one_and_commutes_with_a_layer_norm(width):
    rotation = Rotation(width)
    x = torch.randn(5, width, generator=torch.Generator().manual_seed(1)) + 2
    torch.testing.assert_close(rotation(rotation(x), back=True), x)
    norm = torch.nn.LayerNorm(width, elementwise_affine=False)
    torch.testing.assert_close(rotation(norm(x)), norm(rotation(x)))


def test_int8_is_refused_for_a_network_that_it_does_not_fit_unless_it_is_only_preferred():
    scaled = open_clip_tower(patch_size=8, width=32, head_width=16, layers=1, ls_init_value=0.1)
    with pytest.raises(InputError, match="int8 needs a ViT"):
        Precision.of("int8").apply(scaled, CPU)
    assert Precision.of("auto", {"int8"}).apply(scaled, CPU).precision == "float32"


@needs_int8
@pytest.mark.parametrize(
    ("device", "bfloat16", "large", "verified", "expected"),
    [
        ("cuda", True, True, True, "float16"),
        ("cpu", True, True, True, "bfloat16"),
        ("cpu", False, True, True, "int8"),
        ("cpu", False, True, False, "float32"),
        ("cpu", True, False, True, "float32"),
    ],
)
def test_auto_follows_the_hardware_and_runs_no_image(
    device, bfloat16, large, verified, expected, monkeypatch
):
    tower = open_clip_tower(patch_size=8, width=32, head_width=16, layers=2)
    tower.int8_is_verified, tower.network.forward = verified, pytest.fail
    monkeypatch.setattr(image_tower, "_LARGE", 0 if large else 10**9)
    monkeypatch.setattr("ccr_ray.method.devices.has_bfloat16", lambda device: bfloat16)
    assert Precision().on(tower, torch.device(device)) == expected


def test_a_misspelt_precision_is_refused_before_anything_is_read(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'float32'"):
        embed(tmp_path, out=tmp_path / "store", options=DataOptions(precision="float23"))


@pytest.fixture
def run(tmp_path, tiny_clip):
    """Embeds 70 images into one store, and gives the result and the precisions of its shards."""
    write_images(tmp_path / "data", {"cat": 35, "dog": 35})

    def run(**options):
        options = DataOptions(encoder=tiny_clip, **options)
        result = embed(tmp_path / "data", out=tmp_path / "store", options=options)
        return result, {file.name.split("-")[1] for file in tmp_path.glob("store/shards/*")}

    return run


@pytest.fixture
def auto_is_bfloat16(monkeypatch):
    monkeypatch.setattr(image_tower, "_LARGE", 0)
    monkeypatch.setattr("ccr_ray.method.devices.has_bfloat16", lambda device: True)


def test_a_stores_precision_is_recorded_kept_and_replaced_on_request(
    run, auto_is_bfloat16, tmp_path, tiny_clip, monkeypatch
):
    monkeypatch.setattr("ccr_ray.cluster.connect", pytest.fail)  # So few images need no Ray.
    result, shards = run()
    assert (result.precision, shards) == ("bfloat16", {"bfloat16"})

    monkeypatch.setattr("ccr_ray.method.devices.has_bfloat16", lambda device: False)
    random_image(1).save(tmp_path / "data/cat/new.png")
    result, shards = run()
    assert (result.embedded, shards) == (1, {"bfloat16"})

    result, shards = run(precision="float32")
    assert (result.embedded, result.reused, shards) == (71, 0, {"float32"})
    assert_holds(open_store(tmp_path / "store"), tmp_path / "data", tiny_clip)


@needs_int8
def test_extending_an_int8_store_beside_a_gpu_says_that_it_is_idle(
    run, tmp_path, monkeypatch, caplog
):
    run(precision="int8")
    assert "idle" not in caplog.text
    random_image(1).save(tmp_path / "data/cat/new.png")
    monkeypatch.setattr("ccr_ray.method.devices.best_device", lambda: torch.device("cuda"))
    assert run()[1] == {"int8"}
    assert "the GPU stays idle" in caplog.text


@needs_int8
def test_a_cpu_without_int8_extends_such_a_store_and_says_so(run, tmp_path, monkeypatch, caplog):
    run(precision="int8")
    random_image(1).save(tmp_path / "data/cat/new.png")
    monkeypatch.setattr("ccr_ray.embedding.encoders.int8.is_available", lambda: False)
    assert run()[1] == {"int8", "float32"}
    assert "mixes float32 and int8" in caplog.text
    assert open_store(tmp_path / "store").encoder.precision == "float32"


def test_a_store_begun_in_float32_is_finished_so(run, auto_is_bfloat16, tmp_path):
    run(precision="float32")
    write_images(tmp_path / "data", {"fox": 70})
    result, shards = run()
    assert (result.embedded, shards) == (70, {"float32"})
