"""Find the rows that are copies of one image, by their vectors.

No fixed distance separates copies from similar images under every encoder. So a near duplicate is
a row that is much nearer than chance would allow, given the distances to the other neighbours in
its class and how quickly those distances grow (the class's intrinsic dimension).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Pairs = NDArray[np.int64]  # pairs x 2, of row numbers

MIN_COSINE = 0.9
_NEIGHBOUR = 8  # This neighbour is assumed not to be a copy.
_RATIOS = (0.03, 0.4)  # the bounds of a near duplicate's distance, as a share of that neighbour's
_CHANCE = 1e-4  # that an unrelated neighbour comes as near
_BLOCK = 2048  # the most rows that are all compared with one another
_SKETCH_WIDTH = 16
_CHUNK = 4096


def find_duplicates(
    parts: Sequence[NDArray[Any]],
    y: Indices,
    *,
    first_query: int = 0,
    min_cosine: float = MIN_COSINE,
) -> tuple[Pairs, Pairs]:
    """The exact and the near duplicates among unit rows, which are numbered through `parts`.

    Near duplicates are sought for the rows from `first_query` on. Time grows with the number of
    rows, not with its square: beyond `_BLOCK` rows, each is compared only with part of its class.
    """
    starts = np.cumsum([0, *map(len, parts)])

    def take(rows: Indices) -> NDArray[np.float32]:
        cuts = np.searchsorted(rows, starts)
        held = (x[rows[cuts[at] : cuts[at + 1]] - starts[at]] for at, x in enumerate(parts))
        return np.concatenate(list(held), dtype=np.float32)

    exact = _exact_duplicates(parts)
    distinct = np.delete(np.arange(len(y)), exact[:, 1])
    by_class = distinct[np.argsort(y[distinct], kind="stable")]
    classes = np.split(by_class, np.flatnonzero(np.diff(y[by_class])) + 1)
    blocks = (
        [distinct] if len(distinct) <= _BLOCK else (b for c in classes for b in _blocks(c, take))
    )
    near = [np.empty((0, 2), np.int64)]
    for block in blocks:
        if (first := int(np.searchsorted(block, first_query))) < len(block):
            near.append(block[_near_pairs(take(block), y[block], first, min_cosine)])
    return exact, np.unique(np.sort(np.concatenate(near), axis=1), axis=0)


def connected(count: int, pairs: Pairs) -> Indices:
    """A group number for each of `count` rows, which rows linked by `pairs` share."""
    from scipy.sparse import coo_array, csgraph

    links = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    return np.asarray(csgraph.connected_components(links, directed=False)[1], np.int64)


def _exact_duplicates(parts: Sequence[NDArray[Any]]) -> Pairs:
    """Each repeated row with the first that equals it. Rows are numbered through `parts`."""
    weights = np.random.default_rng(0).integers(1, 2**47, parts[0].shape[1], np.uint64)
    chunks = (x[at : at + _CHUNK] for x in parts for at in range(0, len(x), _CHUNK))
    hashes = np.concatenate([c.astype(np.float16).view(np.uint16) @ weights for c in chunks])
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    repeats = np.flatnonzero(first[inverse] != np.arange(len(hashes)))
    return np.stack([first[inverse[repeats]], repeats], axis=1)


def _blocks(rows: Indices, take: Callable[[Indices], NDArray[np.float32]]) -> Iterator[Indices]:
    """`rows`, halved again and again along the principal direction in which they spread most."""
    if len(rows) <= _BLOCK:
        yield rows
        return
    sample = take(rows[:: len(rows) // 256])
    sample -= sample.mean(axis=0)
    directions = np.linalg.eigh(sample @ sample.T)[1][:, -_SKETCH_WIDTH:].T @ sample
    directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-12
    chunks = (rows[at : at + _CHUNK] for at in range(0, len(rows), _CHUNK))
    sketch = np.concatenate([take(chunk) @ directions.T for chunk in chunks])
    waiting = [np.arange(len(rows))]
    while waiting:
        if len(part := waiting.pop()) <= _BLOCK:
            yield rows[np.sort(part)]
        else:
            widest = sketch[part].std(axis=0).argmax()
            waiting += np.array_split(part[np.argsort(sketch[part, widest], kind="stable")], 2)


def _near_pairs(x: NDArray[np.float32], y: Indices, first: int, min_cosine: float) -> Pairs:
    """The near duplicates of the rows of `x` from `first` on."""
    x -= x.mean(axis=0)  # keeps the digits of small distances where all vectors are close
    lengths = np.einsum("ij,ij->i", x, x)
    squares = x[first:] @ x.T  # becomes the squared distances, queries x rows
    squares *= -2
    squares += lengths
    squares += lengths[first:, None]
    np.fill_diagonal(squares[:, first:], np.inf)
    limits = np.zeros(len(squares), np.float32)
    for label in np.unique(y[first:]):
        queries = y[first:] == label
        own = squares if (y == label).all() else squares[np.ix_(queries, y == label)]
        limits[queries] = _squared_limits(own)
    limits = np.minimum(limits, 2 - 2 * min_cosine)
    found = np.argwhere((squares < limits[:, None]) & (limits[:, None] > 0))
    found[:, 0] += first
    return found


def _squared_limits(squares: NDArray[np.float32]) -> NDArray[np.float32]:
    """How near a duplicate of each query lies, from its squared distances within its class."""
    far = min(_NEIGHBOUR, (squares.shape[1] + 1) // 2)
    if far < 3:
        return np.zeros(len(squares), np.float32)
    half = (far + 1) // 2
    nearest = np.sort(np.partition(squares, far - 1, axis=1)[:, :far], axis=1).clip(1e-12)
    # In d dimensions the k-th neighbour's distance grows as k^(1/d), and a neighbour falls within
    # a share r of that distance with the chance r^d.
    growth = np.median(np.log(nearest[:, far - 1] / nearest[:, half - 1])) / 2
    ratio = np.clip(_CHANCE ** (growth / np.log(far / half)), *_RATIOS)
    return np.asarray(ratio**2 * nearest[:, far - 1], np.float32)
