"""Images of known content: a thing is an axis, added to two regions of an image."""

from dataclasses import dataclass, replace

import numpy as np

from ccr_ray.core.concepts import ConceptLabels, Concepts
from ccr_ray.core.problem import Rows
from ccr_ray.core.regions import Grid, RegionsInMemory
from ccr_ray.method.training_set import TrainingSet
from tests.synthetic import unit

GRID, DIM = Grid(4, 4), 64
THINGS = ("a bed", "a lamp", "a stove", "a sink", "a tree", "a road", "a boat", "a piano")
# How often each class shows each thing. The last two things are never shown.
CLASSES = {"bedroom": {0: 0.95, 1: 0.6}, "kitchen": {2: 0.95, 3: 0.6}, "street": {4: 0.6, 5: 0.95}}
AXES = np.eye(DIM, dtype=np.float32)
TINT = 20  # the first of the axes that fill a class's images


@dataclass(frozen=True)
class Images:
    rows: Rows
    shown: np.ndarray  # images x things
    places: np.ndarray  # images x things x 2 regions

    @property
    def data(self):
        return TrainingSet(self.rows, tuple(CLASSES), device="cpu")

    def labels(self, known=True):
        known = np.broadcast_to(known, self.shown.shape)
        return ConceptLabels(self.rows.positions, THINGS, self.shown, known)


def make_images(count, seed, *, tint=0.0, noise=0.08, first=0):
    rng, y = np.random.default_rng(seed), np.arange(count) % len(CLASSES)
    rates = np.array([[own.get(t, 0) for t in range(len(THINGS))] for own in CLASSES.values()])
    shown = rng.random((count, len(THINGS))) < rates[y]
    places = np.argsort(rng.random((count, len(GRID)))).reshape(count, len(THINGS), 2)
    x = AXES[-1] + tint * AXES[TINT + y, None] + noise * rng.normal(size=(count, len(GRID), DIM))
    for image, thing in np.argwhere(shown):
        x[image, places[image, thing], thing] += 1
    x, positions = x / np.linalg.norm(x, axis=2, keepdims=True), first + np.arange(count)
    regions = RegionsInMemory(GRID, positions, x.astype(np.float16))
    return Images(
        Rows(unit(x.mean(axis=1)).astype(np.float16), y, positions, regions), shown, places
    )


def phrases(index=None, **more):
    """With random directions for the general phrases."""
    rng = np.random.default_rng(0)
    background = unit(rng.normal(size=(200, DIM)) * (np.arange(DIM) < DIM - 1)).astype(np.float32)
    return Concepts(THINGS, AXES[: len(THINGS)], background=background, **more).take(
        list(index or range(len(THINGS)))
    )


def confused_lamp(**more):
    """The phrase for the lamp responds to the bed as well, and no phrase names the bed."""
    vectors = AXES[: len(THINGS)].copy()
    vectors[0], vectors[1] = AXES[40], 0.74 * AXES[1] + 0.67 * AXES[0]
    return replace(phrases(**more), vectors=unit(vectors).astype(np.float32))
