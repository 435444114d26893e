"""The backward pass, the optimizer and the projection, fused: each concept's rows are read once."""

from __future__ import annotations

import numpy as np
from numba import prange

from ccr_ray.method.trainers.sparse.compiling import Array, inner_kernel, kernel, threaded_kernel
from ccr_ray.method.trainers.sparse.forward import Codes
from ccr_ray.method.trainers.sparse.row_math import combine
from ccr_ray.method.trainers.sparse.simd import BLOCK

_ONE, _ZERO = np.float32(1), np.float32(0)
# Moments decay for as long as a concept is idle. These keep them out of the slow subnormals.
_LEAST_MOMENTUM = np.float32(1e-25)
_LEAST_GRADIENT = np.float32(1e-15)
_LEAST_SQUARE = np.float32(1e-30)
_SHARE = 16  # concepts that a thread takes at a time

Group = tuple[Array, Array, Array]  # a parameter, its momentum and its second moment
# Whether it is Adam, β1, β2, 1 / √(1 − β2^t), ε. All but the first are float32.
Optimizer = tuple[bool, float, float, float, float]


@threaded_kernel
def update(
    x: Array,
    errors: Array,
    codes: Codes,
    concepts: Group,
    weights: Group,
    bias: Group,
    log_scales: Group,
    scales: Array,
    rates: Array,
    shrink: float,
    optimizer: Optimizer,
    anchors: Array,
    cosine: float,
    sine: float,
    threads: int,
) -> None:
    """One step, given the gradient `errors` at the logits. `cosine` and `sine` place the rim."""
    d, d_momenta, d_squares = concepts
    w, w_momenta, w_squares = weights
    count, dim, classes = len(d), d.shape[1], w.shape[1]
    starts, images, values, score_gradients, to_scales = _by_concept(codes, scales)
    adam, beta1, beta2, bias_correction, epsilon = optimizer

    # A thread owns whole concepts, so no result depends on the number of threads.
    for thread in prange(threads):
        settings = (adam, beta1, beta2, bias_correction, epsilon)
        gradient = np.empty(max(dim, classes) + BLOCK, np.float32)
        for first in range(thread * _SHARE, count, threads * _SHARE):
            for i in range(first, min(first + _SHARE, count)):
                combine(errors, images, values, starts[i], starts[i + 1], gradient)
                _descend(w[i], gradient, w_momenta[i], w_squares[i], rates[1], shrink, settings)
                if rates[0] > 0:
                    combine(x, images, score_gradients, starts[i], starts[i + 1], gradient)
                    _descend(d[i], gradient, d_momenta[i], d_squares[i], rates[0], _ONE, settings)
                    _project(d[i], anchors[i], cosine, sine)

    to_bias = np.zeros(classes, np.float32)
    for b in range(len(errors)):
        for c in range(classes):
            to_bias[c] += errors[b, c]
    _descend(bias[0], to_bias, bias[1], bias[2], rates[2], _ONE, optimizer)
    if rates[3] > 0:
        _descend(log_scales[0], to_scales, log_scales[1], log_scales[2], rates[3], _ONE, optimizer)


@kernel
def _by_concept(codes: Codes, scales: Array) -> tuple[Array, Array, Array, Array, Array]:
    """The codes' entries sorted by concept, and the gradient at the log scales.

    Concept i has the entries from starts[i] to starts[i + 1].
    """
    # Unsigned indices spare numba's test for a negative one.
    counts, kept, scores, slopes, score_gradients = codes
    starts = np.zeros(len(scales) + 1, np.int64)
    for b in range(len(counts)):
        for j in range(counts[b]):
            starts[np.uint64(kept[b, j] + 1)] += 1
    for i in range(len(scales)):
        starts[i + 1] += starts[i]
    free, to_scales = starts.astype(np.uint64), np.zeros(len(scales), np.float32)
    images = np.empty(starts[-1], np.int32)
    values, to_products = np.empty(starts[-1], np.float32), np.empty(starts[-1], np.float32)
    for b in range(len(counts)):
        for j in range(counts[b]):
            concept = np.uint64(kept[b, j])
            entry = free[concept]
            free[concept] += np.uint64(1)
            images[entry], values[entry] = b, scores[b, j] * slopes[b, j]
            to_products[entry] = score_gradients[b, j] * scales[concept]
            to_scales[concept] += score_gradients[b, j] * scores[b, j]
    return starts, images, values, to_products, to_scales


@inner_kernel
def _descend(
    parameter: Array,
    gradient: Array,
    momentum: Array,
    square: Array,
    rate: float,
    shrink: float,
    optimizer: Optimizer,
) -> None:
    adam, beta1, beta2, bias_correction, epsilon = optimizer
    if adam:
        for j in range(len(parameter)):
            m = beta1 * momentum[j] + (_ONE - beta1) * gradient[j]
            m = _ZERO if abs(m) < _LEAST_MOMENTUM else m
            g = _ZERO if abs(gradient[j]) < _LEAST_GRADIENT else gradient[j]
            v = beta2 * square[j] + (_ONE - beta2) * g * g + _LEAST_SQUARE
            momentum[j], square[j] = m, v
            parameter[j] = shrink * parameter[j] - rate * m / (
                np.sqrt(v) * bias_correction + epsilon
            )
    else:
        for j in range(len(parameter)):
            m = beta1 * momentum[j] + gradient[j]
            m = _ZERO if abs(m) < _LEAST_MOMENTUM else m
            momentum[j] = m
            parameter[j] = shrink * parameter[j] - rate * m


@inner_kernel
def _project(concept: Array, anchor: Array, cosine: float, sine: float) -> None:
    """`projection.project` for one row, in place. A cosine of −1 only normalises."""
    lead = _ZERO
    for j in range(len(concept)):
        lead += (concept[j] - anchor[j]) * anchor[j]
    across = _ZERO
    for j in range(len(concept)):
        concept[j] = (concept[j] - anchor[j]) - lead * anchor[j]
        across += concept[j] * concept[j]
    along, width = 1.0 + lead, np.sqrt(np.float64(across))
    if width == 0:
        a, t = 1.0, 0.0
    elif cosine > -1 and width * cosine > along * sine:
        a, t = cosine, sine / width
    else:
        t = 1 / np.sqrt(along * along + across)
        a = along * t
    on_anchor, on_tangent = np.float32(a), np.float32(t)
    for j in range(len(concept)):
        concept[j] = on_anchor * anchor[j] + on_tangent * concept[j]
