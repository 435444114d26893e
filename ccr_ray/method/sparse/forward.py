"""From a batch's scores to its sparse codes, its logits and the gradient at the logits."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba import prange
from numpy.typing import NDArray

from ccr_ray.method.codes import NEARNESS_FLOOR
from ccr_ray.method.sparse.compiling import kernel, threaded_kernel

Array: TypeAlias = NDArray[Any]
THRESHOLD, ABS_THRESHOLD, TOPK = range(3)
_NEGLIGIBLE = np.float32(1e-15)  # its square is still a normal float32; subnormals are slow


class Codes(NamedTuple):
    """Image b's code is the first counts[b] entries of row b of the other arrays."""

    counts: Array
    concepts: Array
    scores: Array
    gates: Array  # of the soft cut, or 1
    slopes: Array  # a code is its score times this: the gate and the dropout mask
    pulls: Array  # the loss's gradient at the scores


@threaded_kernel
def encode(
    products: Array,
    scales: Array,
    code: int,
    cut: float,
    width: float,
    dropout: Array,
    windows: Array,
    weights: Array,
    bias: Array,
    codes: Codes,
    logits: Array,
    threads: int,
) -> None:
    """Fill `codes` and `logits` from the images x concepts `products`. Width 0 is a hard cut."""
    images, concepts = products.shape
    counts, kept, kept_scores, gates, slopes, _ = codes
    for thread in prange(threads):
        scores = np.empty(concepts, np.float32)
        spare = np.empty((2, concepts), np.float32)
        spare_indices = np.empty(concepts, np.int32)
        for b in range(thread * images // threads, (thread + 1) * images // threads):
            row = products[b]
            for i in range(concepts):
                scores[i] = row[i] * scales[i]
            if code == TOPK:
                found = _largest(scores, kept[b], spare[0], spare[1], spare_indices)
            else:
                found = _above(scores, np.float32(cut), code == ABS_THRESHOLD, kept[b])
            soft = width > 0 and found > cut
            middle = (
                (scores[kept[b, int(cut) - 1]] + scores[kept[b, int(cut)]]) / 2 if soft else 0.0
            )

            out = logits[b]
            for c in range(len(out)):
                out[c] = bias[c]
            count = 0
            for j in range(found):
                i = kept[b, j]
                mask = dropout[windows[b] + i]
                if mask == 0 and not soft:  # Dropped or not, a score moves a soft cut.
                    continue
                score = scores[i]
                gate = 1 / (1 + np.exp(min((middle - score) / width, 30.0))) if soft else 1.0
                kept[b, count], kept_scores[b, count] = i, score
                gates[b, count], slopes[b, count] = gate, gate * mask
                value = np.float32(score * gate * mask)
                count += 1
                head = weights[i]
                for c in range(len(out)):
                    out[c] += value * head[c]
            counts[b] = count


@kernel
def _above(scores: Array, cut: float, absolute: bool, kept: Array) -> int:
    found = 0
    for i in range(len(scores)):
        if (abs(scores[i]) if absolute else scores[i]) > cut:
            kept[found] = i
            found += 1
    return found


@kernel
def _largest(scores: Array, kept: Array, maxima: Array, pool: Array, pool_indices: Array) -> int:
    """Fill `kept` with the indices of the largest scores, largest first.

    The scores are dealt into lanes. The k-th largest lane maximum is a floor under the k largest
    scores, so only the few above it are ranked. Each part is a loop that vectorises.
    """
    concepts, k = len(scores), len(kept)
    lanes = min(concepts, max(64, 2 * k))
    for lane in range(lanes):
        maxima[lane] = scores[lane]
    for start in range(lanes, concepts, lanes):
        # Unsigned, so that numba leaves out the test for a negative index and the loop vectorises.
        for lane in range(min(lanes, concepts - start)):
            score = scores[np.uint64(start + lane)]
            maxima[lane] = score if score > maxima[lane] else maxima[lane]
    floor = np.float32(np.inf)
    for lane in range(lanes):
        among_k = _count_above(maxima, lanes, maxima[lane]) < k
        floor = min(floor, maxima[lane] if among_k else floor)

    pooled = 0
    for lane in range(lanes):
        if maxima[lane] >= floor:
            for i in range(lane, concepts, lanes):
                if scores[i] >= floor:
                    pool[pooled], pool_indices[pooled] = scores[i], i
                    pooled += 1
    found = min(k, pooled)  # fewer than k only among NaNs
    kept[:found] = -1
    for j in range(pooled):
        rank = _count_above(pool, pooled, pool[j])
        while rank < found and kept[rank] >= 0:  # a tie
            rank += 1
        if rank < found:
            kept[rank] = pool_indices[j]
    return found


@kernel
def _count_above(values: Array, length: int, level: float) -> int:
    count = np.int32(0)
    for i in range(length):
        count = np.int32(count + (values[i] > level))
    return int(count)


@threaded_kernel
def differentiate(
    logits: Array,
    softmax: Array,
    targets: Array,
    weights: Array,
    width: float,
    codes: Codes,
    losses: Array,
) -> None:
    """Turn `softmax` into the mean loss's gradient at the logits. Fill `losses` and the pulls."""
    images, classes = logits.shape
    counts, kept, scores, gates, slopes, pulls = codes
    for b in prange(images):
        z, p, t = logits[b], softmax[b], targets[b]
        weight = matched = squares = np.float32(0)
        for c in range(classes):
            weight += t[c]
            matched += t[c] * z[c]
            squares += p[c] * p[c]
        # log Σ exp z is z − log p for any class. One with p above Σ p² / 2 has not underflowed.
        likely = 0
        while likely < classes - 1 and not p[likely] > squares / 2:
            likely += 1
        losses[b] = weight * (z[likely] - np.log(p[likely])) - matched
        share = np.float32(1 / images)
        for c in range(classes):
            error = (p[c] * weight - t[c]) * share
            p[c] = np.float32(0) if abs(error) < _NEGLIGIBLE else error

        to_cut, nearness = 0.0, NEARNESS_FLOOR
        for j in range(counts[b]):
            head, to_code = weights[kept[b, j]], np.float32(0)
            for c in range(classes):
                to_code += p[c] * head[c]
            pulls[b, j] = to_code * slopes[b, j]
            if width > 0:
                to_gate = pulls[b, j] * scores[b, j] * (1 - gates[b, j]) / width
                pulls[b, j] += to_gate
                to_cut -= to_gate
                nearness += gates[b, j] * (1 - gates[b, j])
        for j in range(counts[b]):
            pulls[b, j] += to_cut * gates[b, j] * (1 - gates[b, j]) / nearness
