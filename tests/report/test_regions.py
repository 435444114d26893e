import dataclasses

import torch
from torch.nn.functional import normalize

from ccr_ray.report.where import directions, heat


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
