"""A grounded model that is written down and not trained, with images whose regions are planted.

Concept i is axis i, so a region's score is its i-th coordinate.
"""

import base64
import io

import numpy as np
import torch
from PIL import Image

from ccr_ray.core.concepts import Concepts, Crop, Pattern
from ccr_ray.core.problem import EncoderId, Problem, Rows
from ccr_ray.core.regions import Grid, RegionsInMemory
from ccr_ray.method.codes import Activation
from ccr_ray.method.config import recipe
from ccr_ray.method.model import Model
from tests.synthetic import unit

GRID, SIZE, DIM = Grid(4, 4), (96, 64), 12
CLASSES = ["cat", "boat", "steel"]
CONCEPTS = ["whiskers", "a tabby cat", "a sail", "water", "pattern 1", "pattern 2", "a mast"]
WEIGHTS = [
    *([1.21, 0, 0], [0.62, 0, 0], [0.001, 0.93, 0], [0, 0.54, 0]),
    *([0, 0, 1.15], [0, 0.31, 0.46], [0, 0.002, 0]),
]
TRAIN, VAL, TEST = 48, 24, 16
EMPTY = TRAIN + 1  # a validation image that shows nothing


def jpeg():
    content = io.BytesIO()
    Image.new("RGB", (20, 20), "grey").save(content, "JPEG")
    return base64.b64encode(content.getvalue()).decode()


def model():
    axes, crops = torch.eye(DIM)[: len(CONCEPTS)], (Crop(0, 5, jpeg()), Crop(1, 2, jpeg()))
    return Model(
        classes=CLASSES,
        concepts=CONCEPTS,
        concept_vectors=axes,
        anchors=axes,
        text_vectors=torch.nn.functional.normalize(axes + 0.1 * axes.roll(1, 0)),
        mean=torch.zeros(DIM),
        scales=torch.ones(len(CONCEPTS)),
        weights=torch.tensor(WEIGHTS),
        bias=torch.tensor([-0.001, 0.12, 0]),
        cuts=torch.linspace(0.35, 0.45, len(CONCEPTS)),
        widths=torch.linspace(0.15, 0.1, len(CONCEPTS)),
        offsets=torch.zeros(len(CONCEPTS)),
        contrasts=torch.zeros(len(CONCEPTS)),
        activation=Activation("presence", 2),
        params=recipe("grounded"),
        seed=0,
        encoder=EncoderId(),
        grid=GRID,
        temperature=1.4,
        patterns={
            "pattern 1": Pattern("discovered", crops=crops, similar_phrases=("a scratch",)),
            "pattern 2": Pattern("examples", everywhere=True, crops=crops),
        },
        warnings=["The <b>vocabulary</b> does not cover these images. Run `ccr edit`."],
    )


class Photos:
    def name(self, position):
        return f"{position}.png"

    def open(self, position):
        return Image.new("RGB", SIZE, "red")


def planted():
    """Each image's class, whether it shows each concept, and its regions."""
    rng, count = np.random.default_rng(0), TRAIN + VAL + TEST
    y = np.arange(count) % len(CLASSES)
    shown = rng.random((count, len(CONCEPTS))) < np.where(np.array(WEIGHTS).T[y] > 0.1, 0.8, 0.2)
    shown[EMPTY] = False
    regions = 0.05 * rng.normal(size=(count, len(GRID), DIM))
    regions[..., len(CONCEPTS) :] += 0.45 * rng.choice([-1, 1], (count, 1, DIM - len(CONCEPTS)))
    regions[..., -1] += rng.normal(size=(count, 1))
    for row in range(count):
        places = rng.permutation(len(GRID)).reshape(-1, 2)
        for concept in np.flatnonzero(shown[row]):
            regions[row, places[concept], concept] += rng.uniform(0.7, 2, 2)
    return y, shown, (regions / np.linalg.norm(regions, axis=2, keepdims=True)).astype(np.float16)


def problem():
    y, _, regions = planted()
    positions, x = np.arange(len(y)), unit(regions.mean(axis=1))
    rows = Rows(x, y, positions, RegionsInMemory(GRID, positions, regions))
    return Problem(
        classes=tuple(CLASSES),
        train=rows.take(slice(TRAIN)),
        val=rows.take(slice(TRAIN, TRAIN + VAL)),
        test=rows.take(slice(TRAIN + VAL, None)),
        concepts=Concepts(tuple(CONCEPTS), model().text_vectors.numpy()),
        encoder=EncoderId(),
        images=Photos(),
        data_fingerprint="d",
        concepts_fingerprint="c",
    )
