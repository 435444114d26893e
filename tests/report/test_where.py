import dataclasses

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import normalize

from ccr_ray.core.regions import Grid
from ccr_ray.method.explanation import explain_embeddings
from ccr_ray.report.highlights import cropped, highlighted
from ccr_ray.report.where import directions, heat, with_regions
from tests.report import grounded


def test_a_direction_is_how_the_score_moves_with_the_embedding_after_erasing(rules):
    seeded = torch.Generator().manual_seed(0)
    readers, patterns, x = torch.randn(3, 2, rules.model.dim, generator=seeded)
    model = dataclasses.replace(rules.model, erased_readers=readers, erased_patterns=patterns)
    x = normalize(x)
    first, second = model.scores(x)[:, [3, 1]]
    moved = directions(model, [3, 1]) @ (x[0] - x[1])
    torch.testing.assert_close(moved, first - second, rtol=1e-4, atol=1e-4)


def test_a_flat_map_has_no_region_and_one_hot_cell_is_one():
    assert not heat(torch.zeros(32, 32)).any()
    spot = torch.zeros(32, 32)
    spot[3, 5] = 1e-4
    assert (heat(spot) > 127).nonzero() == ([3], [5])


@pytest.mark.parametrize("fit", ["squash", "crop", "pad"])
def test_a_grounded_map_is_its_region_scores_over_the_whole_picture(fit):
    model, size = dataclasses.replace(grounded.model(), grid=Grid(4, 4, fit)), (128, 64)
    regions = grounded.planted()[2][:1]
    (why,) = explain_embeddings(model, regions, ["image"])
    parts = with_regions(why, model, regions, size).concepts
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
    scores, picture = np.zeros(16), Image.new("RGB", (160, 80), "red")
    scores[[6, 7]] = 2, 1.9
    drawn = highlighted(picture, scores, Grid(4, 4))
    assert drawn.getpixel((100, 30))[0] > 240 > 160 > drawn.getpixel((20, 70))[0]
    assert drawn.getpixel((80, 30)) == drawn.getpixel((140, 20)) == (255, 176, 0)
    assert cropped(picture, scores, Grid(4, 4)).size == (120, 60)
