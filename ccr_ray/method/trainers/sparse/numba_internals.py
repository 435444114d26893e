"""The parts of Numba that ccr-ray uses and Numba does not document. A test fails if one moves."""

from __future__ import annotations

from typing import Any

from numba.core.cgutils import get_or_insert_function
from numba.core.cpu_options import ParallelOptions

# For a kernel that allocates nothing: no reference counts, and no wrappers for Python or C.
BARE: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
# Only `prange` loops are shared out: Numba would otherwise fork for every array expression.
_OTHERS = ("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion")
ONLY_PRANGE = ParallelOptions(dict.fromkeys(_OTHERS, False))

__all__ = ["BARE", "ONLY_PRANGE", "get_or_insert_function"]
