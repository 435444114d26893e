import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccr_ray.sweep.front import choose, hypervolume, hypervolumes, pareto_front
from ccr_ray.sweep.objectives import OBJECTIVES as ALL
from ccr_ray.sweep.objectives import named
from ccr_ray.sweep.space import Limits
from ccr_ray.sweep.trial import should_prune
from tests.trials import OBJECTIVES, record

tenths = st.integers(0, 10).map(lambda n: n / 10)
points = st.lists(st.tuples(tenths, st.sampled_from([1, 2, 8, 128, 300]), tenths), max_size=8)


def point(*values):
    return record(0, *values).val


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
        (point(0.9, 5, 0.1), 3, 1000, True),
        (point(0.9, 6, 0.1), 3, 1000, False),  # denser
        (point(0.9, 5, 0.2), 3, 1000, False),  # farther
        (point(0.52, 5, 0.1), 3, 1000, False),  # within the noise
        (point(0.52, 5, 0.1), 3, 100_000, True),
        (point(0.9, 5, 0.1), 2, 1000, False),  # too early to tell
        (point(0.9, 5, 0.1), 10, 1000, False),  # too late to save anything
    ],
)
def test_only_a_rival_better_in_every_way_stops_a_trial(rival, epoch, val_images, hopeless):
    now = point(0.5, 5, 0.1)
    assert should_prune(now, epoch / 12, [[rival] * 12], OBJECTIVES, val_images) == hopeless


def test_a_rival_is_compared_at_the_same_stage():
    late_bloomer = [point(0.5, 5, 0.1)] * 20 + [point(0.9, 5, 0.1)] * 20
    assert not should_prune(point(0.5, 5, 0.1), 6 / 12, [late_bloomer], OBJECTIVES, 1000)
    assert should_prune(point(0.5, 5, 0.1), 7 / 12, [late_bloomer], OBJECTIVES, 1000)


def test_a_lead_below_the_resolution_is_no_lead():
    trials = records([(0.8, 10, 0.0999990), (0.7, 10, 0.0999980)])
    assert pareto_front(trials, OBJECTIVES) == trials[:1]
    assert pareto_front(trials, named([o.name for o in OBJECTIVES], rounded=False)) == trials


@pytest.mark.parametrize("name", sorted(ALL.keys() - {"accuracy"}))
def test_any_metric_with_a_goal_is_an_objective(name):
    def trial(number, accuracy, value):
        made = record(number, accuracy, 5, 0.1)
        last = made.curve[-1]
        val = dataclasses.replace(last.val, **{name: value})
        return dataclasses.replace(made, curve=(dataclasses.replace(last, val=val),))

    good, bad = (0.9, 0.2) if ALL[name].maximise else (0.2, 0.9)
    trials = [trial(0, 0.8, bad), trial(1, 0.7, good), trial(2, 0.6, bad)]
    assert {t.number for t in pareto_front(trials, named(["accuracy", name]))} == {0, 1}


def test_hypervolume_of_one_trial_in_five_objectives_is_its_box():
    objectives = named(["accuracy", "ael", "text_drift", "aced", "balanced_accuracy"])
    assert hypervolume(records([(0.5, 2, 0.2)]), objectives) == pytest.approx(0.25 * 6 / 7 * 0.64)
