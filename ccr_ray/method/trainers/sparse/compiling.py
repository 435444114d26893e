"""How the kernels are compiled: once, for this processor, and cached on disk."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numba
from numpy.typing import NDArray

from ccr_ray.method.trainers.sparse.numba_internals import BARE, ONLY_PRANGE

Array: TypeAlias = NDArray[Any]

# Sums may be reordered, which lets them vectorise. NaN keeps its meaning, so divergence shows.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
    "nogil": True,
}


def _digest() -> str:
    here = Path(__file__).parent
    sources = [*sorted(here.glob("*.py")), *here.parents[1].glob("codes.py")]
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:12]


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    # Numba checks a cache against the kernel's own file alone, so its name stands for the others.
    function.__qualname__ += f"_{_digest()}"
    try:
        return numba.njit(cache=True, **_OPTIONS, **options)(function)
    except RuntimeError:  # nowhere to write a cache
        return numba.njit(**_OPTIONS, **options)(function)


def inner_kernel(function: Callable[..., Any]) -> Any:
    """It allocates nothing, and so counts no references. It is cached within its callers."""
    return numba.njit(**_OPTIONS, **BARE)(function)


def threaded_kernel(function: Callable[..., Any]) -> Any:
    return kernel(function, parallel=ONLY_PRANGE)
