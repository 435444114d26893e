import numpy as np
import open_clip
import pytest
import torch
from PIL import Image
from torch import nn

from ccr_ray.core.errors import InputError
from ccr_ray.embedding.encoders import score_maps
from ccr_ray.embedding.encoders.lite import lite_folder
from ccr_ray.embedding.encoders.load import load_encoder
from ccr_ray.embedding.encoders.networks import SiglipImage
from ccr_ray.embedding.encoders.score_maps import over_picture, patch_scores
from tests.embedding.pictures import picture
from tests.tiny_transformers import write_tiny_model


@pytest.fixture(scope="module", params=["siglip", "clip", "open_clip"])
def encoder(request, tmp_path_factory, tiny_clip):
    if request.param == "open_clip":
        return load_encoder(tiny_clip, "cpu")
    return load_encoder(write_tiny_model(tmp_path_factory.mktemp("model"), request.param), "cpu")


def directions(count, dim):
    return torch.randn(count, dim, generator=torch.Generator().manual_seed(0))


def scores_from_each_patch_alone(network, pixels, along, monkeypatch):
    """By whole forward passes, in which the pooling's one query may see a single patch."""
    attention, scores = nn.functional.scaled_dot_product_attention, []

    def masked(query, key, value, mask):
        only = torch.arange(key.shape[-2])[None] == len(scores)
        return attention(query, key, value, only if query.shape[-2] == 1 else None)

    with monkeypatch.context() as patched:
        patched.setattr(nn.functional, "scaled_dot_product_attention", masked)
        while len(scores) < len(network.positions):
            scores.append(along @ nn.functional.normalize(network(pixels))[0])
    return torch.stack(scores, 1)


def assert_is_the_gain_from_more_attention(network, pixels, monkeypatch):
    """The gradient of each score in a bias on the last attention's logits, by plain autograd."""
    monkeypatch.setattr(score_maps, "_TEMPERATURE", 1)
    monkeypatch.setattr(score_maps, "_PLAIN_WEIGHT", 1)
    along = directions(3, network(pixels).shape[1])
    found = patch_scores(network, pixels, along).flatten(1)
    biases, own = [], None
    if isinstance(network, SiglipImage):
        own = scores_from_each_patch_alone(network, pixels, along, monkeypatch)

    def biased(query, key, value, *arguments, **options):
        biases.append(torch.zeros(key.shape[-2], requires_grad=True))
        return (query @ key.mT / key.shape[-1] ** 0.5 + biases[-1]).softmax(-1) @ value

    monkeypatch.setattr(nn.functional, "scaled_dot_product_attention", biased)
    for at, score in enumerate(along @ nn.functional.normalize(network(pixels))[0]):
        (expected,) = torch.autograd.grad(score, biases[-1], retain_graph=True)
        if own is not None:
            expected = own[at] - own[at].mean() + 0.7 * expected * own[at].std() / expected.std()
        expected = expected[-found.shape[1] :]
        torch.testing.assert_close(found[at], expected, atol=1e-3 * expected.std(), rtol=1e-3)
    assert found.abs().max() > 1e-4


def test_a_patchs_part_is_the_gain_from_attending_to_it_more(encoder, monkeypatch):
    tower = encoder.image_tower
    pixels = tower.normalized(encoder.preprocessing.pixels(picture(0))[None])
    assert_is_the_gain_from_more_attention(tower.network, pixels, monkeypatch)


@pytest.mark.parametrize(
    "vision",
    [
        {"timm_model_name": "test_vit", "timm_pool": "map", "timm_proj": "none"},
        {"patch_size": 8, "width": 32, "head_width": 16, "layers": 2, "pool_type": "avg"},
    ],
)
def test_so_it_is_under_open_clips_other_poolings(vision, monkeypatch):
    text = {"vocab_size": 8, "width": 8, "heads": 1, "layers": 1}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = open_clip.CLIP(64, {"image_size": 32, **vision}, text).visual.eval()
        pixels = torch.randn(1, 3, 32, 32)
    assert_is_the_gain_from_more_attention(network.requires_grad_(False), pixels, monkeypatch)


def test_a_plain_patch_counts_for_less_than_a_detailed_one(encoder, monkeypatch):
    tower, along = encoder.image_tower, directions(1, encoder.dim)
    pixels = tower.normalized(encoder.preprocessing.pixels(picture(0))[None]).zero_()
    pixels[..., : pixels.shape[-1] // 2 : 2] = 1  # stripes on the left half
    weighted = patch_scores(tower.network, pixels, along)
    monkeypatch.setattr(score_maps, "_PLAIN_WEIGHT", 1)
    left, right = (weighted / patch_scores(tower.network, pixels, along)).chunk(2, -1)
    np.testing.assert_allclose(left, 0.15 + 0.85 * 8 / 9, rtol=1e-4)
    np.testing.assert_allclose(right, 0.15, rtol=1e-4)


def test_a_map_covers_the_whole_picture_and_is_zero_outside_a_crop(encoder):
    along = directions(4, encoder.dim)
    with torch.inference_mode():
        maps = encoder.score_maps(picture(1, (128, 64)), torch.cat([along, -along]))
    assert (maps.shape, maps.dtype, maps.min()) == ((8, 16, 32), np.float32, 0)
    seen = np.flatnonzero(maps.any((0, 1)))
    cropped = encoder.preprocessing.resize_mode == "shortest"
    assert seen.tolist() == list(range(8, 24) if cropped else range(32))
    assert encoder.score_maps(picture(1), along[:0]).shape == (0, 27, 32)


@pytest.mark.parametrize(
    ("window", "cell"),
    [((0, 0, 64, 32), (2, 27)), ((16, 0, 48, 32), (2, 21)), ((0, -16, 64, 48), (0, 27))],
)
def test_a_patch_lands_where_the_encoder_saw_it(window, cell):
    patches = torch.zeros(1, 16, 16)
    patches[0, 2, 13] = 1
    found = over_picture(patches, (64, 32), window)[0].numpy()
    np.testing.assert_allclose(np.unravel_index(found.argmax(), found.shape), cell, atol=1)


def test_lite_finds_the_stripes():
    if not lite_folder().is_dir():
        pytest.skip("run `ccr fetch-encoder lite` first")
    lite = load_encoder("lite", "cpu")
    stripes = Image.fromarray(np.tile(np.uint8([0] * 4 + [255] * 4), (64, 8)))
    plain = Image.new("RGB", (128, 128), "grey")
    vectors = lite.encode_images([stripes, plain])
    plain.paste(stripes, (64, 0))
    (found,) = lite.score_maps(plain, torch.tensor(vectors[:1] - vectors[1:]))
    row, column = np.unravel_index(found.argmax(), found.shape)
    assert row < 16 <= column


def test_a_network_that_pools_in_another_way_is_refused():
    with pytest.raises(InputError, match="cannot show where"):
        patch_scores(nn.Flatten(), torch.ones(1, 3, 2, 2), torch.ones(1, 12))
