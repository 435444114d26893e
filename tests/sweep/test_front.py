import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccr_ray.sweep.front import Point, choose, hypervolume, hypervolumes, pareto_front
from ccr_ray.sweep.pruning import should_prune
from ccr_ray.sweep.space import Limits
from tests.trials import OBJECTIVES, record

tenths = st.integers(0, 10).map(lambda n: n / 10)
points = st.lists(st.tuples(tenths, st.sampled_from([1, 2, 8, 128, 300]), tenths), max_size=8)


def records(values):
    return [record(number, *point) for number, point in enumerate(values)]


@given(points)
def test_the_front_is_what_nothing_dominates(values):
    expected = {
        values.index(p)
        for p in values
        if not any(q != p and q[0] >= p[0] and q[1] <= p[1] and q[2] <= p[2] for q in values)
    }
    assert {trial.number for trial in pareto_front(records(values), OBJECTIVES)} == expected


@given(points)
def test_hypervolume_is_the_union_of_boxes(values):
    sides = np.array([(a, max(0, 1 - np.log2(k) / 7), 1 - d) for a, k, d in values])
    union = sum(
        (-1) ** (size + 1) * sides[list(some)].min(axis=0).prod()
        for size in range(1, len(values) + 1)
        for some in itertools.combinations(range(len(values)), size)
    )
    volumes = hypervolumes(records(values), OBJECTIVES)
    assert hypervolume(records(values), OBJECTIVES) == pytest.approx(union, abs=1e-9)
    assert all(later >= earlier - 1e-12 for earlier, later in itertools.pairwise(volumes))


def test_only_complete_models_with_concepts_are_on_the_front():
    trials = [record(0, 0.5, 5, 0.1), record(1, 0.1, 0, 0), record(2, 0.9, 1, 0, "pruned")]
    assert pareto_front([*trials, record(3, 1, 1, 0, "failed")], OBJECTIVES) == trials[:1]


@pytest.mark.parametrize(
    ("concepts", "drift", "expected"),
    [(None, None, 2), (10, None, 1), (10, 0.1, 0), (30, 0.1, 2), (2, 0.1, 0)],
)
def test_the_choice_is_the_most_accurate_within_limits_or_the_nearest(concepts, drift, expected):
    front = records([(0.6, 4, 0.1), (0.7, 10, 0.2), (0.8, 30, 0.05)])
    assert choose(front, OBJECTIVES, Limits.of(concepts, drift)).number == expected


@pytest.mark.parametrize(
    ("rival", "epoch", "val_images", "hopeless"),
    [
        (Point(0.9, 5, 0.1), 3, 1000, True),
        (Point(0.9, 6, 0.1), 3, 1000, False),  # denser
        (Point(0.9, 5, 0.2), 3, 1000, False),  # farther
        (Point(0.52, 5, 0.1), 3, 1000, False),  # within the noise
        (Point(0.52, 5, 0.1), 3, 100_000, True),
        (Point(0.9, 5, 0.1), 2, 1000, False),  # too early to tell
        (Point(0.9, 5, 0.1), 10, 1000, False),  # too late to save anything
    ],
)
def test_only_a_rival_better_in_every_way_stops_a_trial(rival, epoch, val_images, hopeless):
    assert should_prune([Point(0.5, 5, 0.1)] * epoch, 12, [[rival] * 12], val_images) == hopeless


def test_a_rival_is_compared_at_the_same_stage():
    late_bloomer = [Point(0.5, 5, 0.1)] * 20 + [Point(0.9, 5, 0.1)] * 20
    assert not should_prune([Point(0.5, 5, 0.1)] * 6, 12, [late_bloomer], 1000)
    assert should_prune([Point(0.5, 5, 0.1)] * 7, 12, [late_bloomer], 1000)
