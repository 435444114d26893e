"""From the splits that a data set has to the three that a sweep needs."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import UNLABELLED, Rows
from ccr_ray.data.duplicates import connected, find_duplicates
from ccr_ray.data.names import counted

log = logging.getLogger(__name__)

MAX_HELD_OUT = 50_000
_MOST_MOVED = 0.05  # the share of held-out rows that may go back to train to join duplicates

Indices = NDArray[np.int64]


def make_splits(
    splits: Mapping[str, Rows],
    *,
    groups: NDArray[Any] | None = None,
    val_fraction: float = 0.1,
    train_fraction: float = 1.0,
    seed: int = 0,
    group_duplicates: bool = False,
    vectors: Callable[[Indices], NDArray[np.float16]] | None = None,
) -> tuple[Rows, Rows, Rows | None]:
    """The labelled rows as train, val and test. Each keeps its order, and is copied at most once.

    With only train and val, val is the test set. Where that or the data set leaves no val, one is
    held out of train; it is the same whatever `train_fraction` is. `groups` is indexed by
    position, and None, "", NaN or a negative number marks an image that is in no group.

    With `group_duplicates`, copies of one picture are held out together or not at all. Where the
    rows come without their vectors, `vectors` gives them by position.
    """
    labelled = {name: np.flatnonzero(rows.y != UNLABELLED) for name, rows in splits.items()}
    for name, index in labelled.items():
        if unlabelled := len(splits[name]) - len(index):
            log.info("Left out of %s, having no label: %s.", name, counted(unlabelled, "image"))
    train, kept = splits.get("train"), labelled.get("train", np.empty(0, np.int64))
    if train is None or not len(kept):
        raise InputError(
            "The data set has no labelled train images to learn from. Put the images in a folder "
            "for each class, or give a table with a label column and rows of the split train."
        )
    val, test = (
        _take(splits[name], labelled[name]) if len(labelled.get(name, ())) else None
        for name in ("val", "test")
    )
    if val is not None and test is None:
        val, test = None, val
        log.info("The data set has no labelled test split, so its val is the test set.")

    holding_out, thinning = map(np.random.default_rng, np.random.SeedSequence(seed).spawn(2))
    if val is None:
        numbers = None if groups is None else _group_numbers(groups[train.positions[kept]])
        in_val = _hold_out(train.y[kept], numbers, val_fraction, holding_out)
        if group_duplicates:
            x = _take(train, kept).x if vectors is None else vectors(train.positions[kept])
            in_val = _keep_duplicates_together(in_val, x, train.y[kept], numbers, holding_out)
            del x
        val, kept = train.take(kept[in_val]), kept[~in_val]
        whole = "" if numbers is None else ", keeping each group whole"
        log.info("Held out %s from train for validation%s.", counted(len(val), "image"), whole)
    if train_fraction < 1:
        sizes = np.bincount(train.y[kept])
        quotas = _apportion(sizes, round(len(kept) * train_fraction), most=sizes)
        part = kept[_draw(train.y[kept], np.maximum(quotas, sizes > 0), thinning)]
        log.info("Learning from %s of %s.", f"{len(part):,}", counted(len(kept), "train image"))
        kept = part
    if test is None:
        log.info("The data set has no test split, so no model is tested.")
    return _take(train, kept), val, test


def _take(rows: Rows, index: Indices) -> Rows:
    return rows if len(index) == len(rows) else rows.take(index)


def _hold_out(
    y: Indices, groups: Indices | None, fraction: float, rng: np.random.Generator
) -> NDArray[np.bool_]:
    """Which rows go to validation. Every class keeps a row in train."""
    sizes = np.bincount(y)
    total = min(max(round(len(y) * fraction), 1), MAX_HELD_OUT)
    quotas = _apportion(sizes, total, most=np.maximum(sizes - 1, 0))
    if not quotas.any():
        raise InputError(
            "No class has a second train image, so none can be spared for validation. "
            "Add images, or give val and test splits."
        )
    return _draw(y, quotas, rng) if groups is None else _draw_groups(y, groups, quotas, rng)


def _keep_duplicates_together(
    in_val: NDArray[np.bool_],
    x: NDArray[np.float16],
    y: Indices,
    groups: Indices | None,
    rng: np.random.Generator,
) -> NDArray[np.bool_]:
    """`in_val`, changed only if it parts duplicates, and then as little as it can be."""
    links = np.concatenate(find_duplicates([x], y))
    if (in_val[links[:, 0]] == in_val[links[:, 1]]).all():
        return in_val
    if groups is not None:
        firsts = np.unique(groups, return_index=True)[1][groups]
        links = np.concatenate([links, np.stack([firsts, np.arange(len(y))], axis=1)])
    merged = connected(len(y), links)
    parted = in_val & np.isin(merged, merged[~in_val])
    log.info("Keeping %s in one split with their duplicates.", counted(int(parted.sum()), "image"))
    if parted.sum() <= _MOST_MOVED * in_val.sum():
        return in_val & ~parted
    try:
        return _draw_groups(y, merged, np.bincount(y[in_val], minlength=y.max() + 1), rng)
    except InputError:
        log.warning(
            "The train images of each class are all copies of one another, or the encoder cannot "
            "tell them apart. Validation holds copies of train images, which flatters its scores."
        )
        return in_val


def _apportion(sizes: Indices, total: int, *, most: Indices) -> Indices:
    """Share `total` in proportion to `sizes`, by the largest remainders, within `most`."""
    exact = sizes * (total / sizes.sum())
    quotas = np.minimum(exact.astype(np.int64), most)
    waiting = np.argsort(quotas - exact, kind="stable")
    waiting = waiting[quotas[waiting] < most[waiting]]
    quotas[waiting[: total - quotas.sum()]] += 1
    return quotas


def _draw(y: Indices, quotas: Indices, rng: np.random.Generator) -> NDArray[np.bool_]:
    """A mask of `quotas[c]` random rows of each class c."""
    shuffled = rng.permutation(len(y))
    by_class = shuffled[np.argsort(y[shuffled], kind="stable")]
    sorted_y = y[by_class]
    rank = np.arange(len(y)) - np.searchsorted(sorted_y, sorted_y)
    drawn = np.zeros(len(y), bool)
    drawn[by_class] = rank < quotas[sorted_y]
    return drawn


def _group_numbers(groups: NDArray[Any]) -> Indices | None:
    """Groups numbered from 0 as they appear, an ungrouped row being its own. None if all are."""
    values = pa.array(groups, from_pandas=True)
    alone = values.is_null().to_numpy(zero_copy_only=False)
    if groups.dtype.kind == "i":
        alone = groups < 0
    elif groups.dtype.kind in "OUT":
        alone = alone | (groups == "")
    if alone.all():
        return None
    numbers = np.array(values.dictionary_encode().indices.fill_null(0), np.int64)
    numbers[alone] = numbers.max() + 1 + np.arange(alone.sum())
    return np.unique(numbers, return_inverse=True)[1]


def _draw_groups(
    y: Indices, groups: Indices, quotas: Indices, rng: np.random.Generator
) -> NDArray[np.bool_]:
    """Whole groups in random order, taking each that brings the classes nearer their quotas."""
    width = len(quotas)
    cells, counts = np.unique(groups * width + y, return_counts=True)
    starts = np.searchsorted(cells // width, np.arange(groups.max() + 2)).tolist()
    labels, members = (cells % width).tolist(), counts.tolist()
    sizes = np.bincount(y).tolist()
    left, wanted, room = list(sizes), quotas.tolist(), MAX_HELD_OUT
    unmet = sum(quota > 0 for quota in wanted)
    chosen: list[int] = []
    least_bad: tuple[float, int] | None = None
    for group in rng.permutation(len(starts) - 1).tolist():
        span = slice(starts[group], starts[group + 1])
        held = list(zip(labels[span], members[span], strict=True))
        if sum(members[span]) > room or any(count >= left[label] for label, count in held):
            continue
        # The change in Σ (held out − quota)² / size over the classes, a chi-squared distance.
        change = sum(count * (count - 2 * wanted[label]) / sizes[label] for label, count in held)
        if change >= 0:
            least_bad = min(least_bad or (change, group), (change, group))
            continue
        chosen.append(group)
        for label, count in held:
            unmet -= 0 < wanted[label] <= count
            wanted[label] -= count
            left[label] -= count
            room -= count
        if not unmet or not room:
            break
    if not chosen and least_bad is not None:
        chosen.append(least_bad[1])
    if not chosen:
        raise InputError(
            "No group can be spared for validation: each holds all the train images of some "
            f"class, or more than {MAX_HELD_OUT:,} images. Use finer groups, or give val and test "
            "splits."
        )
    return np.isin(groups, chosen)
