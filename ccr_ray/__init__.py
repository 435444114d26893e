"""Image classifiers that explain themselves: Constrained Concept Refinement, tuned on Ray.

Names load on first use, so that a saved model opens without Ray, Optuna or MLflow.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ccr_ray.errors import CCRError as CCRError
    from ccr_ray.errors import InputError as InputError

_HOMES = {
    "CCRError": "errors",
    "InputError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ccr_ray' has no attribute {name!r}")
    return getattr(importlib.import_module(f"ccr_ray.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
