"""Image classifiers that explain themselves: Constrained Concept Refinement, tuned on Ray.

`__init__.pyi` lists the public names. Each loads on first use, so that a saved model opens without
Ray, Optuna or MLflow.
"""

import os

import lazy_loader

# OpenMP's threads spin while they wait, which costs many times a training's own work as soon as
# another process wants the cores. It reads this when PyTorch is first imported.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
