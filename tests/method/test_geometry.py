"""Dispersion and projection against their formulas."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from ccr_ray.core.errors import InputError
from ccr_ray.method.dispersion import auto_factor, disperse, folding_factor
from ccr_ray.method.projection import project

seeds = st.integers(0, 10**6)


def directions(seed, count, dim, *, cone=0.0, dtype=torch.float64):
    rng = np.random.default_rng(seed)
    return normalize(torch.tensor(rng.normal(size=(count, dim)) + cone).to(dtype))


def angles(vectors, centre):
    return torch.acos((vectors @ centre).clamp(-1, 1))


@given(seeds, st.integers(2, 30), st.integers(3, 40), st.floats(0, 0.99))
def test_dispersion_multiplies_each_angle_and_keeps_its_bearing(seed, count, dim, share):
    texts = directions(seed, count, dim, cone=2.0)
    centre = normalize(texts.mean(dim=0), dim=0)
    factor = 1 + share * (folding_factor(texts) - 1)
    anchors = disperse(texts, factor)
    torch.testing.assert_close(angles(anchors, centre), factor * angles(texts, centre))
    bearings = [normalize(v - (v @ centre)[:, None] * centre) for v in (texts, anchors)]
    torch.testing.assert_close(*bearings)
    torch.testing.assert_close(anchors.norm(dim=1), torch.ones(count, dtype=torch.float64))


def test_auto_puts_the_farthest_concept_at_a_right_angle():
    texts = torch.tensor([[math.cos(0.3), sign * math.sin(0.3)] for sign in (1, -1)])
    assert auto_factor(texts) == pytest.approx(math.pi / 2 / 0.3)
    expected = torch.tensor([[0.0, 1], [0, -1]])
    torch.testing.assert_close(disperse(texts, auto_factor(texts)), expected)
    with pytest.raises(InputError, match=r"folds the concepts over.*10\.472"):
        disperse(texts, 10.5)


def test_auto_is_never_below_one():
    assert auto_factor(directions(0, 200, 3)) == 1


@pytest.mark.parametrize("texts", [[[0.6, 0.8]], [[0.6, 0.8]] * 3, [[1.0, 0], [-1, 0]]])
def test_concepts_with_no_direction_from_the_centre_stay(texts):
    texts = torch.tensor(texts)
    assert auto_factor(texts) == 1
    assert torch.equal(disperse(texts, 3), texts)


def test_a_concept_at_the_centre_stays_while_the_others_move():
    texts = torch.tensor([[1.0, 0], [0.8, 0.6], [0.8, -0.6]])
    expected = torch.tensor([[1.0, 0], [0.28, 0.96], [0.28, -0.96]])  # the double-angle formulas
    torch.testing.assert_close(disperse(texts, 2), expected)


@given(seeds, st.floats(0.01, 1.99))
def test_projection_is_the_nearest_allowed_unit_vector(seed, radius):
    anchors, points = directions(seed, 8, 3), 3 * directions(seed + 1, 8, 3)
    candidates = directions(seed + 2, 20_000, 3)
    projected = project(points, anchors, radius)
    distances = torch.cdist(points, candidates)
    distances[torch.cdist(anchors, candidates) > radius] = math.inf
    assert ((projected - points).norm(dim=1) <= distances.amin(dim=1) + 1e-9).all()
    assert ((projected - anchors).norm(dim=1) <= radius).all()
    torch.testing.assert_close(projected.norm(dim=1), torch.ones(8, dtype=torch.float64))


@given(seeds, st.floats(-8, 0.3), st.floats(-7, 3), st.sampled_from([2, 16, 512]))
def test_float32_never_rounds_past_the_radius(seed, log_radius, log_step, dim):
    radius, anchors = 10**log_radius, directions(seed, 50, dim, dtype=torch.float32)
    moved = anchors + 10**log_step * directions(seed + 1, 50, dim, dtype=torch.float32)
    assert (project(moved, anchors, radius).double() - anchors).norm(dim=1).max() <= radius


def test_a_far_vector_lands_on_the_rim():
    projected = project(torch.tensor([[0.0, 5.0]]), torch.tensor([[1.0, 0.0]]), 1.0)
    torch.testing.assert_close(projected, torch.tensor([[0.5, math.sqrt(3) / 2]]))


def test_radius_zero_gives_the_anchors_and_none_only_normalises():
    anchors, points = directions(0, 5, 4), 2 * directions(1, 5, 4)
    assert torch.equal(project(points, anchors, 0), anchors)
    torch.testing.assert_close(project(points, anchors, None), points / 2)


@pytest.mark.parametrize("point", [[0.0, 0.0], [-1.0, 0.0]])
def test_a_vector_with_no_bearing_stays_in_bounds(point):
    anchors = torch.tensor([[1.0, 0.0]])
    assert torch.equal(project(torch.tensor([point]), anchors, 0.1), anchors)
