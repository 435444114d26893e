"""Small calibrated models of a real encoder, which tell the colour of a square."""

import dataclasses

import numpy as np
from PIL import Image

from ccr_ray.core.concepts import Concepts
from ccr_ray.core.problem import Rows
from ccr_ray.core.regions import RegionsInMemory
from ccr_ray.method.calibration import calibrate, with_class_statistics
from ccr_ray.method.config import recipe
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet
from tests.synthetic import unit

COLOURS = {"red": (230, 20, 20), "green": (20, 200, 20), "blue": (20, 20, 230)}


def make_images(count, seed=0):
    """Of the classes in turn. They are not square, and no two are alike."""
    rng, made = np.random.default_rng(seed), []
    for number in range(count):
        image = Image.fromarray(rng.integers(90, 160, (6, 8, 3), np.uint8)).resize((64, 48))
        left, top = map(int, rng.integers(0, 20, 2))
        image.paste([*COLOURS.values()][number % 3], (left + 8, top, left + 36, top + 28))
        made.append(image)
    return made


def embedded(encoder, model, shown):
    return encoder.encode_regions(shown)[1] if model.takes_regions else encoder.encode_images(shown)


def fitted(encoder, name, count=36, **settings):
    """Its concepts point from the mean image to twelve others, as a random encoder's phrases
    would mean nothing."""
    dense = {} if recipe(name).rule_size else {"trainer": "plain"}
    config = recipe(name, epochs=3, min_batches=3, **dense, **settings)
    shown, positions, regions = make_images(count), np.arange(count), None
    if config.regions:
        x, values = encoder.encode_regions(shown)
        regions = RegionsInMemory(encoder.grid, positions, values)
    else:
        x = encoder.encode_images(shown).astype(np.float16)
    rows = Rows(x, positions % 3, positions, regions)
    vectors = unit(x[:12].astype(np.float32) - x.mean(0, np.float32))
    concepts = Concepts(tuple(f"concept {number}" for number in range(len(vectors))), vectors)
    data = TrainingSet(rows.take(slice(count * 3 // 4)), tuple(COLOURS))
    model = with_class_statistics(fit(data, concepts, config), data)
    model = calibrate([(model, rows.take(slice(count * 3 // 4, None)))])
    return dataclasses.replace(model, encoder=encoder.id)
