"""Classes whose pictures each show a different thing, as "animals" do."""

import numpy as np
import pytest

from ccr_ray import recipe
from ccr_ray.core.concepts import Concepts
from ccr_ray.core.problem import Rows
from ccr_ray.core.regions import Grid, RegionsInMemory
from ccr_ray.method.rules.detectors import make_detectors
from ccr_ray.method.rules.shown_phrases import unmistakable
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet
from tests.synthetic import unit

DIM, GRID = 200, Grid(4, 4)
AXES = np.eye(DIM, dtype=np.float32)
# General phrases differ in how they score on any picture, as real ones do.
GENERAL = unit(AXES[100:-1] + np.linspace(-0.25, 0.25, 99)[:, None] * AXES[-1]).astype(np.float32)
BROAD, NARROW = range(8), range(8, 16)
CONFIG = recipe("grounded", epochs=1, min_batches=2, false_alarms=0.002, discover=0)


def pictures(resembled=0.0):
    """A broad picture shows one of its 8 things, and a narrow one all of its own.

    Every broad picture `resembled` thing 16 this much, and two of them wholly.
    """
    rng, y = np.random.default_rng(0), np.arange(160) % 2
    x = AXES[-1] + 0.04 * rng.normal(size=(len(y), len(GRID), DIM))
    for number, label in enumerate(y):
        for thing in NARROW if label else [number // 2 % 8]:
            x[number, 2 * (thing % 8) + np.arange(2), thing] += 1
        if resembled and not label:
            x[number, (number + 4 + np.arange(2)) % 16, 16] += 1 if number < 4 else resembled
    x, positions = x / np.linalg.norm(x, axis=2, keepdims=True), np.arange(len(y))
    regions = RegionsInMemory(GRID, positions, x.astype(np.float16))
    rows = Rows(unit(x.mean(axis=1)).astype(np.float16), y, positions, regions)
    return TrainingSet(rows, ("broad", "narrow"), device="cpu")


def phrases(origin):
    return Concepts(tuple(map(str, range(100))), AXES[:100], background=GENERAL, origin=origin)


def rules(data, origin, config=CONFIG):
    return {
        name: {int(concept) for concept, _ in rule}
        for name, rule in fit(data, phrases(origin), config).rules().items()
    }


@pytest.mark.parametrize("origin", ["list", "vocabulary"])
def test_a_rule_grows_past_five_only_for_pictures_that_have_no_reason(origin):
    found = rules(pictures(), origin)
    assert found["broad"] == set(BROAD)
    assert len(found["narrow"]) == 5
    assert found["narrow"] < set(NARROW)


def test_rule_size_still_limits_it():
    assert len(rules(pictures(), "list", CONFIG.updated({"rule_size": 6}))["broad"]) == 6


def test_what_a_whole_class_only_resembles_is_not_unmistakable_for_standing_out_twice():
    data = pictures(resembled=0.4).as_seen_by(CONFIG)
    detectors = make_detectors(data, phrases("vocabulary"), CONFIG)
    assert (detectors.odds[data.y == 0, 16] > 0).float().mean() > 0.9
    assert unmistakable(detectors, data)[:, 0].nonzero()[:, 0].tolist() == list(BROAD)
