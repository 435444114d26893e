"""Seeded loss curves and final metrics, which a change to the code must reproduce.

python -m tests.releases.curves > tests/releases/NAME/curves.json
"""

import json

import numpy as np

from ccr_ray import recipe
from ccr_ray.method.dense_training import DenseTraining
from tests.synthetic import task

SHORT = {"epochs": 4, "min_batches": 6, "batch_size": 50, "length": 6, "precision": "float32"}
TRAINERS = ("plain", "sparse", "graph")


def curve(name, trainer):
    data, concepts, val = task(noise=1.6)
    config = recipe(name, trainer=trainer, lr_concepts=0.01, **SHORT)
    training = DenseTraining(data, concepts, config, seed=3)
    losses = [training.run_epoch() for _ in range(config.epochs)]
    model = training.model()
    return {
        "losses": losses,
        "accuracy": float(np.mean(model.logits(val.x).argmax(dim=1).numpy() == val.y)),
        "ael": (model.codes(val.x) != 0).sum().item() / len(val),
        "aced": (model.concept_vectors - model.anchors).norm(dim=1).mean().item(),
    }


if __name__ == "__main__":
    runs = {f"{n} {t}": curve(n, t) for n in ("paper", "default") for t in TRAINERS}
    print(json.dumps(runs, indent=2))
