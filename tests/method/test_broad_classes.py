"""Classes whose images each show a different thing, as "animals" do."""

import numpy as np
import pytest

from ccr_ray import recipe
from ccr_ray.core.concepts import Concepts
from ccr_ray.core.problem import Rows
from ccr_ray.core.regions import Grid, RegionsInMemory
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet
from tests.synthetic import unit

DIM, GRID = 200, Grid(4, 4)
AXES = np.eye(DIM, dtype=np.float32)
# General phrases differ in how they score on any image, as real ones do.
GENERAL = unit(AXES[100:-1] + np.linspace(-0.25, 0.25, 99)[:, None] * AXES[-1]).astype(np.float32)
BROAD, NARROW = range(8), range(8, 10)
CONFIG = recipe("grounded", epochs=1, false_alarms=0.002, discover=0)


def make_images():
    """A broad image shows one of its 8 things, and a narrow one both of its own."""
    rng, y = np.random.default_rng(0), np.arange(160) % 2
    x = AXES[-1] + 0.04 * rng.normal(size=(len(y), len(GRID), DIM))
    for number, label in enumerate(y):
        for thing in NARROW if label else [number // 2 % 8]:
            x[number, 2 * (thing % 8) + np.arange(2), thing] += 1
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
def test_a_broad_class_keeps_more_concepts_than_a_narrow_one(origin):
    assert rules(make_images(), origin) == {"broad": set(BROAD), "narrow": set(NARROW)}


def test_rule_size_still_limits_it():
    assert len(rules(make_images(), "list", CONFIG.updated({"rule_size": 6}))["broad"]) == 6
