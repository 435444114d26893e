"""Arithmetic on rows of floats. A padded row has `BLOCK` floats to spare after its last."""

from __future__ import annotations

import math

from ccr_ray.method.trainers.sparse.compiling import Array, inner_kernel
from ccr_ray.method.trainers.sparse.simd import (
    BLOCK,
    LANES,
    as_exponent,
    larger,
    load,
    load_part,
    splat,
    store,
    total,
)

_LEAST_EXPONENT = -80.0  # Its power is still a normal float32.
_ROUNDER = 1.5 * 2**23 + 127  # A sum with it is whole, and its low bits are an exponent field.
_LOG2_E = 1 / math.log(2)
_LN2_HIGH = 0.693359375  # It has so few bits that its whole multiples are exact.
_LN2_LOW = math.log(2) - _LN2_HIGH
_SERIES = tuple(1 / math.factorial(power) for power in range(6, -1, -1))


@inner_kernel
def combine(rows: Array, chosen: Array, factors: Array, start: int, stop: int, out: Array) -> None:
    """out = Σ factors[j]·rows[chosen[j]], for j from `start` to `stop`."""
    width = rows.shape[1]
    if width < BLOCK:
        for column in range(0, width, LANES):
            a = splat(0)
            for j in range(start, stop):
                a = a + splat(factors[j]) * load_part(
                    rows, chosen[j] * width + column, width - column
                )
            store(out, column, a)
        return
    for block in range(0, width, BLOCK):
        column = min(block, width - BLOCK)  # The last block overlaps the one before.
        a = b = c = d = splat(0)
        for j in range(start, stop):
            at, factor = chosen[j] * width + column, splat(factors[j])
            a = a + factor * load(rows, at)
            b = b + factor * load(rows, at + LANES)
            c = c + factor * load(rows, at + 2 * LANES)
            d = d + factor * load(rows, at + 3 * LANES)
        store(out, column, a)
        store(out, column + LANES, b)
        store(out, column + 2 * LANES, c)
        store(out, column + 3 * LANES, d)


@inner_kernel
def dot(a: Array, a_row: int, b: Array, b_row: int) -> float:
    """Of a row of each of two matrices of one width."""
    width = a.shape[1]
    i, j, whole = a_row * width, b_row * width, width - width % (2 * LANES)
    even = odd = splat(0)
    for at in range(0, whole, 2 * LANES):
        even = even + load(a, i + at) * load(b, j + at)
        odd = odd + load(a, i + at + LANES) * load(b, j + at + LANES)
    for at in range(whole, width, LANES):
        even = even + load_part(a, i + at, width - at) * load_part(b, j + at, width - at)
    return total(even + odd)


@inner_kernel
def exponentiate(row: Array, count: int, less: float) -> None:
    """row = exp(row − less), in a padded row. No difference may be above 80."""
    for at in range(0, count, LANES):
        x = larger(splat(_LEAST_EXPONENT), load(row, at) - splat(less))
        rounded = x * splat(_LOG2_E) + splat(_ROUNDER)
        n = rounded - splat(_ROUNDER)
        rest = x - n * splat(_LN2_HIGH) - n * splat(_LN2_LOW)
        series = splat(0)
        for coefficient in _SERIES:
            series = series * rest + splat(coefficient)
        store(row, at, series * as_exponent(rounded))
