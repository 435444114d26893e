import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from ccr_ray.core.regions import Grid, RegionsInMemory
from ccr_ray.method.explanation import explain_embeddings
from ccr_ray.report.highlights import FreshRegions, cropped, highlighted, with_maps
from tests.report import grounded


def test_an_encoder_without_regions_embeds_crops_in_their_place():
    image = Image.new("RGB", (120, 80), "blue")
    image.paste("red", (90, 20, 120, 40))  # the last region of the second row
    encoder = SimpleNamespace(
        image_tower=SimpleNamespace(has_regions=False),
        encode_images=lambda crops: np.mean(crops, axis=(1, 2)),
    )
    regions = FreshRegions(encoder, SimpleNamespace(open=lambda position: image))
    (colours,) = regions.read(np.array([0]))
    assert (regions.grid, colours[:, 0].argmax()) == (Grid(4, 4), 7)


@pytest.mark.parametrize("fit", ["squash", "crop", "pad"])
def test_a_grounded_map_is_its_region_scores_over_the_whole_image(fit):
    model, size = dataclasses.replace(grounded.model(), grid=Grid(4, 4, fit)), (128, 64)
    regions = grounded.planted()[2][:1]
    whys, first = explain_embeddings(model, regions, ["image"]), np.arange(1)
    held = RegionsInMemory(model.grid, first, regions)
    images = SimpleNamespace(open=lambda position: Image.new("RGB", size))
    parts = with_maps(whys, model, held, first, images)[0].concepts
    assert parts
    for part in parts:
        own = regions[0, :, model.concepts.index(part.name)].astype(float)
        np.testing.assert_allclose(np.ravel(part.regions), own, atol=1e-3)
        expected = np.zeros((16, 32))
        for region, score in enumerate(own):
            left, top, right, bottom = (round(at / 4) for at in model.grid.box(region, size))
            expected[top:bottom, left:right] = max(score - np.median(own), 0)
        np.testing.assert_allclose(part.map, expected, atol=1e-3)


def test_a_highlight_leaves_its_best_region_bright_and_a_crop_is_around_it():
    scores, image = np.zeros(16), Image.new("RGB", (160, 80), "red")
    scores[[6, 7]] = 2, 1.9
    drawn = highlighted(image, scores, Grid(4, 4))
    assert drawn.getpixel((100, 30))[0] > 240 > 160 > drawn.getpixel((20, 70))[0]
    assert drawn.getpixel((80, 30)) == drawn.getpixel((140, 20)) == (255, 176, 0)
    assert cropped(image, scores, Grid(4, 4)).size == (120, 60)
