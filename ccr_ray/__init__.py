"""Image classifiers that explain themselves: Constrained Concept Refinement, tuned on Ray.

`__init__.pyi` lists the public names. Each loads on first use, so that a saved model opens without
Ray, Optuna or MLflow.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
