"""Each encoder's regions against its own library, and the codec against its definition."""

import numpy as np
import open_clip
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn.functional import avg_pool2d, normalize

from ccr_ray.core.errors import InputError
from ccr_ray.core.regions import Grid
from ccr_ray.embedding.encoders.image_tower import ImageTower
from ccr_ray.embedding.encoders.load import load_encoder
from ccr_ray.embedding.encoders.open_clip_layers import own_network
from ccr_ray.embedding.encoders.preprocessing import Preprocessing, TransformersPreprocessing
from ccr_ray.embedding.encoders.region_codec import RegionCodec, most_regions
from tests.embedding.images import random_image
from tests.tiny_transformers import write_tiny_model

PLAIN = {"mean": (0.5,) * 3, "std": (0.5,) * 3}


def pixels_of(side):
    return torch.tensor(np.stack([random_image(seed, (side, side)) for seed in range(3)]))


def visual_of(side, **vision):
    text = {"vocab_size": 8, "width": 8, "heads": 1, "layers": 1}
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        visual = open_clip.CLIP(64, {"image_size": side, **vision}, text).visual.eval()
        for parameter in visual.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return visual


def tower_of(visual, side):
    return ImageTower(
        own_network(visual) or visual, Preprocessing(height=side, width=side, **PLAIN)
    )


def input_of(module, run):
    seen = []
    module.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0]))
    return run(), seen[0]


def assert_gives(tower, pixels, pooled, regions):
    found = tower.with_regions(pixels)
    torch.testing.assert_close(found[0], normalize(pooled), atol=1e-5, rtol=0)
    torch.testing.assert_close(found[1], normalize(regions, dim=-1), atol=1e-5, rtol=0)
    torch.testing.assert_close(tower(pixels), found[0], atol=0, rtol=0)


def one_at_a_time(function, tokens):
    """Attention over a single token gives that token all the weight."""
    return function(tokens.flatten(0, 1)[:, None]).reshape(*tokens.shape[:2], -1)


@torch.no_grad()
def test_a_siglip_patch_is_what_its_head_gives_for_that_patch_alone(tmp_path):
    tower = load_encoder(write_tiny_model(tmp_path, "siglip"), "cpu").image_tower
    vision, pixels = transformers.AutoModel.from_pretrained(tmp_path).vision_model, pixels_of(32)
    output = vision(tower.normalized(pixels))
    alone = one_at_a_time(vision.head, output.last_hidden_state)
    assert_gives(tower, pixels, output.pooler_output, alone)


@torch.no_grad()
def test_a_clip_patch_is_its_value_in_the_last_attention(tmp_path):
    tower = load_encoder(write_tiny_model(tmp_path, "clip"), "cpu").image_tower
    model, pixels = transformers.AutoModel.from_pretrained(tmp_path), pixels_of(32)
    vision, last = model.vision_model, model.vision_model.encoder.layers[-1]
    output, x = input_of(last.layer_norm1, lambda: vision(tower.normalized(pixels)))
    alone = one_at_a_time(lambda one: last.self_attn(last.layer_norm1(one))[0], x[:, 1:])
    ends = (output.pooler_output, vision.post_layernorm(alone))
    assert_gives(tower, pixels, *map(model.visual_projection, ends))


@torch.no_grad()
def test_open_clips_14_by_14_patches_are_pooled_2_by_2():
    visual, pixels = visual_of(56, patch_size=4, width=32, head_width=16, layers=2), pixels_of(56)
    tower, last = tower_of(visual, 56), visual.transformer.resblocks[-1]
    pooled, x = input_of(last.ln_1, lambda: visual(tower.normalized(pixels)))
    alone = one_at_a_time(lambda one: last.attention(last.ln_1(one)), x[:, 1:])
    evenly = avg_pool2d(alone.mT.unflatten(2, (14, 14)), 2).flatten(2).mT
    assert tower.grid == Grid(7, 7, "crop")
    assert_gives(tower, pixels, pooled, visual.ln_post(evenly) @ visual.proj)


@torch.no_grad()
def test_a_siglip_region_is_what_its_head_gives_for_the_mean_of_its_patches():
    import timm

    visual = visual_of(56, timm_model_name="test_vit", timm_pool="map", timm_proj="none")
    sizes = {"img_size": 56, "patch_size": 4, "init_values": None, "num_classes": 0}
    visual.trunk = timm.create_model(
        "test_vit", class_token=False, global_pool="map", **sizes
    ).eval()
    tower, pixels = tower_of(visual, 56), pixels_of(56)
    x = tower.normalized(pixels)
    means = avg_pool2d(visual.trunk.forward_features(x).mT.unflatten(2, (14, 14)), 2).flatten(2).mT
    assert_gives(tower, pixels, visual(x), one_at_a_time(visual.trunk.attn_pool, means))


@pytest.mark.parametrize("odd", [{"ls_init_value": 0.1}, {"pool_type": "avg"}, {"no_ln_pre": True}])
def test_any_other_network_still_embeds_and_refuses_regions(odd):
    tower = tower_of(visual_of(32, patch_size=8, width=32, head_width=16, layers=1, **odd), 32)
    assert tower.encode(pixels_of(32).numpy()).shape == (3, 64)
    with pytest.raises(InputError, match=r"gives no regions.*siglip2"):
        tower.encode_regions(pixels_of(32).numpy())


def test_lites_best_region_lies_on_the_thing():
    lite, plain = load_encoder("lite", "cpu"), Image.new("RGB", (128, 128), "grey")
    stripes = np.zeros((40, 40, 3), np.uint8)
    stripes[:, np.arange(40) % 8 < 4] = 255
    marked = plain.copy()
    marked.paste(Image.fromarray(stripes), (88, 0))
    pooled, regions = (x.astype(np.float32) for x in lite.encode_regions([plain, marked]))
    row, column = divmod((regions[1] @ (pooled[1] - pooled[0])).argmax(), lite.grid.columns)
    assert (len(lite.grid), row < 2, column >= 2) == (16, True, True)


@pytest.mark.parametrize("size", [(300, 200), (200, 640)])
@pytest.mark.parametrize(
    "preprocessing",
    [
        *(
            Preprocessing(height=224, width=224, resize_mode=mode, **PLAIN)
            for mode in ("shortest", "longest", "squash")
        ),
        Preprocessing(height=224, width=224, whole_strips=True, **PLAIN),
        *(
            TransformersPreprocessing(
                height=224, width=224, resized=(256, 256), resize_mode=mode, **PLAIN
            )
            for mode in ("shortest", "squash")
        ),
    ],
)
def test_the_grid_lies_on_what_the_encoder_sees(preprocessing, size):
    """In this image a pixel's red and green tell where it lies. The padding has no blue."""
    across, down = np.meshgrid(*((np.arange(side) + 0.5) / side for side in size))
    ramps = np.stack([across, down, np.ones_like(down)], axis=-1)
    seen = preprocessing.pixels(Image.fromarray((255 * ramps).round().astype(np.uint8)))
    left, top, right, bottom = preprocessing.grid(7, 7).window(size)
    for row, column in (90, 90), (130, 140):
        place = (
            left + (column + 0.5) / 224 * (right - left),
            top + (row + 0.5) / 224 * (bottom - top),
        )
        assert seen[row, column] / 255 == pytest.approx((*np.divide(place, size), 1), abs=0.01)


@given(st.integers(1, 49), st.sampled_from([5, 16, 384, 512, 768, 1024, 1153]), st.integers(0, 99))
def test_a_record_fits_and_keeps_each_value_within_half_a_step(regions, dim, seed):
    codec = RegionCodec(min(regions, most_regions(dim)), dim)
    generator = torch.Generator().manual_seed(seed)
    shared = torch.randn(2, 1, dim, generator=generator)
    x = normalize(shared + 0.5 * torch.randn(2, codec.regions, dim, generator=generator), dim=-1)
    records = codec.pack(x).numpy()
    assert records.shape == (2, codec.size)
    assert codec.size + 2 * dim <= 15_700
    found = torch.tensor(codec.unpack(records))
    torch.testing.assert_close(found, codec.rounded(x).half(), atol=0, rtol=0)
    half_steps = (x.amax(1) - x.amin(1)) / codec.steps / 2 + x.abs().amax((1, 2))[:, None] / 127
    assert ((found - x).norm(dim=2) <= half_steps.norm(dim=1)[:, None] + 1e-3).all()


def test_a_dimension_that_varies_widely_does_not_coarsen_the_others():
    x = torch.randn(4, 49, 768, generator=torch.Generator().manual_seed(0))
    x[..., 0] *= 10
    found, x = RegionCodec(49, 768).rounded(normalize(x, dim=-1)), normalize(x, dim=-1)
    # 49 Gaussian values span 4.5 deviations, and a step's error is 1 / sqrt(12) of it: 0.22.
    assert (found - x)[..., 1:].std() / x[..., 1:].std() < 0.24
