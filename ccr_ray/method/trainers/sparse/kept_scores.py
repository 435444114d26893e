"""Which of an image's scores are kept. Rows of scores are padded with NaN, which is never kept."""

from __future__ import annotations

import numpy as np

from ccr_ray.method.trainers.sparse.compiling import Array, inner_kernel
from ccr_ray.method.trainers.sparse.simd import (
    BLOCK,
    LANES,
    above,
    count_bits,
    larger,
    load,
    lowest_bit,
    splat,
    store,
)

_USUAL_FINDS = 3  # in a block. Noting this many unasked is cheaper than a mispredicted branch.


@inner_kernel
def outside(scores: Array, count: int, low: float, high: float, kept: Array) -> int:
    """Fill the padded `kept` with the indices of the scores below `low` or above `high`."""
    found, lows, highs = 0, splat(low), splat(high)
    for start in range(0, count, BLOCK):
        bits = 0
        for lane in range(0, BLOCK, LANES):
            some = load(scores, start + lane)
            bits |= (above(some, highs) | above(lows, some)) << lane
        at = np.uint64(found)
        found += count_bits(bits)
        for _ in range(_USUAL_FINDS):
            kept[at] = start + lowest_bit(bits)
            bits, at = _without_lowest(bits), at + np.uint64(1)
        while bits:
            kept[at] = start + lowest_bit(bits)
            bits, at = _without_lowest(bits), at + np.uint64(1)
    return found


@inner_kernel
def largest(scores: Array, count: int, k: int, kept: Array, pool: Array, pooled: Array) -> int:
    """Fill `kept` with the indices of the k largest scores, largest first.

    The scores are dealt into lanes. A lane's maximum that k others exceed is a floor under the k
    largest scores, so only the few above it are ranked. `pool` and `pooled` are padded scratch.
    """
    lanes = min(2 * k + BLOCK - 1, count + BLOCK - 1) // BLOCK * BLOCK
    for lane in range(0, lanes, BLOCK):
        a = b = c = d = splat(-np.inf)
        for at in range(lane, count, lanes):
            a, b = larger(load(scores, at), a), larger(load(scores, at + LANES), b)
            c, d = larger(load(scores, at + 2 * LANES), c), larger(load(scores, at + 3 * LANES), d)
        store(pool, lane, a)
        store(pool, lane + LANES, b)
        store(pool, lane + 2 * LANES, c)
        store(pool, lane + 3 * LANES, d)
    floor = lowest = np.float32(-np.inf)
    for lane in range(lanes):
        floor = max(floor, pool[lane] if _count_above(pool, lanes, pool[lane]) >= k else lowest)

    size = outside(scores, count, lowest, floor, pooled)
    for j in range(size):
        pool[j] = scores[np.uint64(pooled[j])]
    store(pool, size, splat(lowest))
    found = min(k, size)  # fewer than k only among NaNs
    for rank in range(found):
        kept[rank] = -1
    for j in range(size):
        rank = _count_above(pool, size, pool[j])
        while rank < found and kept[rank] >= 0:  # a tie
            rank += 1
        if rank < found:
            kept[rank] = pooled[j]
    return found


@inner_kernel
def _without_lowest(bits: int) -> np.int64:
    """Unsigned, because the compiler may assume that a signed difference never overflows."""
    return bits & np.int64(np.uint64(bits) - np.uint64(1))


@inner_kernel
def _count_above(values: Array, count: int, level: float) -> int:
    found, levels = 0, splat(level)
    for at in range(0, count, LANES):
        found += count_bits(above(load(values, at), levels))
    return found
