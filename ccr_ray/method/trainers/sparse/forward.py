"""From a batch's scores to its sparse codes, its loss, and the gradients at the logits and scores.

An image goes through all of it at once, while its few rows of the head are in the nearest cache.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import prange

from ccr_ray.method.codes import NEARNESS_FLOOR
from ccr_ray.method.trainers.sparse.compiling import Array, inner_kernel, threaded_kernel
from ccr_ray.method.trainers.sparse.kept_scores import largest, outside
from ccr_ray.method.trainers.sparse.row_math import combine, dot, exponentiate
from ccr_ray.method.trainers.sparse.simd import BLOCK, LANES, larger, load, splat, store

THRESHOLD, ABS_THRESHOLD, TOPK = range(3)
_ONE, _ZERO = np.float32(1), np.float32(0)
_NEGLIGIBLE = np.float32(1e-15)  # its square is still a normal float32; subnormals are slow


class Codes(NamedTuple):
    """Image b's code is the first counts[b] entries of row b of the other arrays."""

    counts: Array
    concepts: Array
    scores: Array
    slopes: Array  # a code is its score times this: the soft cut's gate and the dropout mask
    score_gradients: Array  # the loss's gradient at the scores


@threaded_kernel
def forward(
    products: Array,
    scales: Array,
    code: int,
    cut: float,
    width: float,
    dropout: Array,
    windows: Array,
    weights: Array,
    bias: Array,
    targets: Array,
    codes: Codes,
    errors: Array,
    losses: Array,
    threads: int,
) -> None:
    """Fill `codes`, `losses`, and `errors`: the mean loss's gradient at the logits.

    `products` is images x concepts, in float32 or as the bits of bfloat16. Width 0 is a hard cut.
    """
    images, concepts = products.shape
    counts, kept, kept_scores, slopes, score_gradients = codes
    for thread in prange(threads):
        scores = np.full(concepts + BLOCK, np.nan, np.float32)
        gates, values = np.zeros_like(scores), np.zeros_like(scores)
        chosen, spare = np.empty(len(scores), np.int32), np.empty(len(scores), np.int32)
        logits = np.zeros(len(bias) + 2 * BLOCK, np.float32)
        for b in range(thread * images // threads, (thread + 1) * images // threads):
            _scaled(products[b], scales, scores)
            if code == TOPK:
                found = largest(scores, concepts, kept.shape[1], chosen, values, spare)
            else:
                low = -cut if code == ABS_THRESHOLD else -np.inf
                found = outside(scores, concepts, np.float32(low), np.float32(cut), chosen)
            k, soft = int(cut), width > 0 and found > cut
            if soft:
                middle = (scores[chosen[k - 1]] + scores[chosen[k]]) / np.float32(2)
                _gate(scores, chosen, found, middle, np.float32(width), gates)

            count = 0
            for j in range(found):
                i, gate = chosen[j], gates[j] if soft else _ONE
                mask, score = dropout[windows[b] + i], scores[i]
                chosen[count], values[count] = i, score * gate * mask
                kept[b, count], kept_scores[b, count], slopes[b, count] = i, score, gate * mask
                count += 1 if soft or mask != 0 else 0  # Dropped or not, a score moves a soft cut.
            counts[b] = count

            combine(weights, chosen, values, 0, count, logits)
            losses[b] = _cross_entropy(logits, bias, targets[b], np.float32(1 / images), errors[b])
            for j in range(count):
                score_gradients[b, j] = dot(errors, b, weights, chosen[j]) * slopes[b, j]
            if soft:
                _through_gates(score_gradients[b], kept_scores[b], gates, count, np.float32(width))


@inner_kernel
def _scaled(products: Array, scales: Array, scores: Array) -> None:
    for i in range(len(products)):
        product = products[i]
        if isinstance(product, np.uint16):
            scores[i] = np.uint32(product << 16).view(np.float32) * scales[i]
        else:
            scores[i] = product * scales[i]


@inner_kernel
def _gate(
    scores: Array, chosen: Array, found: int, middle: float, width: float, gates: Array
) -> None:
    store(gates, found, splat(0))
    for j in range(found):
        gates[j] = min((middle - scores[chosen[j]]) / width, np.float32(30))
    exponentiate(gates, found, _ZERO)
    for j in range(found):
        gates[j] = _ONE / (_ONE + gates[j])


@inner_kernel
def _cross_entropy(logits: Array, bias: Array, target: Array, share: float, error: Array) -> float:
    """The loss at `logits` plus `bias`. `error` becomes its gradient times `share`."""
    classes, weight, matched = len(bias), _ZERO, _ZERO
    for c in range(classes):
        logits[c] += bias[c]
        weight += target[c]
        matched += target[c] * logits[c]
    tops = splat(-np.inf)
    store(logits, classes, tops)
    for at in range(0, classes, LANES):
        tops = larger(load(logits, at), tops)
    store(logits, classes + LANES, tops)
    top = logits[0]
    for lane in range(LANES):
        top = max(top, logits[classes + LANES + lane])

    exponentiate(logits, classes, top)
    whole = _ZERO
    for c in range(classes):
        whole += logits[c]
    for c in range(classes):
        difference = (logits[c] * (weight / whole) - target[c]) * share
        error[c] = _ZERO if abs(difference) < _NEGLIGIBLE else difference
    return weight * (top + np.log(whole)) - matched


@inner_kernel
def _through_gates(
    score_gradients: Array, scores: Array, gates: Array, count: int, width: float
) -> None:
    """Add to `score_gradients` what reaches the scores through the gates and their cut."""
    to_cut, nearness = _ZERO, np.float32(NEARNESS_FLOOR)
    for j in range(count):
        to_gate = score_gradients[j] * scores[j] * (_ONE - gates[j]) / width
        score_gradients[j] += to_gate
        to_cut -= to_gate
        nearness += gates[j] * (_ONE - gates[j])
    for j in range(count):
        score_gradients[j] += to_cut * gates[j] * (_ONE - gates[j]) / nearness
