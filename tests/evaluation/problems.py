"""Small problems and models for the evaluation tests."""

import dataclasses

import numpy as np
import torch

from ccr_ray.core.concepts import Concepts
from ccr_ray.core.problem import EncoderId, Problem, Rows
from ccr_ray.io.storage import Location
from ccr_ray.method.codes import Activation
from ccr_ray.method.config import recipe
from ccr_ray.method.model import Model
from ccr_ray.method.saved import load_model, save_model
from tests import synthetic


class NumberedImages:
    def name(self, position):
        return f"photos/{position}.png"

    def open(self, position):
        return None


def problem(**shape):
    """Positions run through train, val and test in turn."""
    images, concepts = synthetic.arrays(**shape)
    splits, start = {"test": None}, 0
    for split in ("train", "val", "test"):
        if (y := images.get(f"{split}_y")) is not None:
            splits[split] = Rows(images[f"{split}_x"], y, start + np.arange(len(y)))
            start += len(y)
    return Problem(
        classes=tuple(images["classes"].tolist()),
        concepts=Concepts(tuple(concepts["names"].tolist()), concepts["embeddings"]),
        encoder=EncoderId(),
        images=NumberedImages(),
        data_fingerprint="data",
        concepts_fingerprint="concepts",
        **splits,
    )


def renamed(problem, names):
    concepts = Concepts(tuple(names), problem.concepts.vectors[: len(names)])
    return dataclasses.replace(problem, concepts=concepts)


def model(names, texts, refined, *, classes=("cat", "dog"), k=1):
    texts, refined = (torch.as_tensor(v, dtype=torch.float32) for v in (texts, refined))
    return Model(
        classes=list(classes),
        concepts=list(names),
        concept_vectors=refined,
        anchors=texts,
        text_vectors=texts,
        mean=torch.zeros(texts.shape[1]),
        scales=torch.ones(len(texts)),
        weights=torch.zeros(len(texts), len(classes)),
        bias=torch.zeros(len(classes)),
        activation=Activation("topk", k),
        **synthetic.plain_scores(len(texts)),
        params=recipe(),
        seed=0,
        encoder=EncoderId(),
    )


def noise(seed, *, train=100, classes=2, phrases=2000, origin="list"):
    """Random images, which take the classes in turn, and random phrases. 20 more validate."""
    rng, positions = np.random.default_rng(seed), np.arange(train + 20)
    x, vectors = (synthetic.unit(rng.normal(size=(n, 128))) for n in (len(positions), phrases))
    rows = Rows(x.astype(np.float16), positions % classes, positions)
    names = tuple(f"phrase {number}" for number in range(phrases))
    concepts = Concepts(names, vectors.astype(np.float32), origin=origin)
    splits = rows.take(slice(train)), rows.take(slice(train, None)), None
    return Problem(
        tuple("abcd"[:classes]), *splits, concepts, EncoderId(), NumberedImages(), "", ""
    )


def quick(name):
    dense = {"synthetic": 0, "trainer": "plain"} if name == "default" else {}
    return recipe(name, epochs=1, min_batches=4, **dense)


def without_folds(source, out, **changes):
    """A copy of a saved model, whose edits take one training and not nine of cross-validation."""
    save_model(dataclasses.replace(load_model(source), origin="model", **changes), Location.of(out))
    return out
