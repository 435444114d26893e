"""Make train, val and test splits from those that a data set has.

Saved models and sweeps record only the settings, so these must always draw the same rows.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ccr_ray.core.errors import InputError, some
from ccr_ray.core.problem import UNLABELLED, Rows
from ccr_ray.data.duplicates import connected, find_duplicates
from ccr_ray.data.names import counted

log = logging.getLogger(__name__)

MAX_HELD_OUT = 50_000
_MOST_MOVED = 0.05  # the share of held-out rows that may go back to train to join duplicates
_NO_LABELS = (
    "There are no labelled train images. Put the images in a folder for each class, or give a "
    "table with the columns path and label."
)

Indices = NDArray[np.int64]


def make_splits(
    splits: Mapping[str, Rows],
    *,
    groups: NDArray[Any] | None = None,
    val_fraction: float = 0.1,
    train_fraction: float = 1.0,
    seed: int = 0,
    group_duplicates: bool = False,
    group_folders: bool = True,
    added_classes: Sequence[str] = (),
    classes: Sequence[str] = (),
    vectors: Callable[[Indices], NDArray[np.float16]] | None = None,
) -> tuple[Rows, Rows, Rows | None]:
    """The labelled rows as train, val and test. Each keeps its order, and is copied at most once.

    With only train and val, val is the test set. Where that or the data set leaves no val, one is
    held out of train; it is the same whatever `train_fraction` is. `groups` is indexed by
    position, and None, "", NaN or a negative number marks an image that is in no group.

    `SplitConfig` describes the other settings. If the rows have no vectors, `vectors` loads them.
    """
    labelled = {name: np.flatnonzero(rows.y != UNLABELLED) for name, rows in splits.items()}
    for name, index in labelled.items():
        if unlabelled := len(splits[name]) - len(index):
            log.info("Left out %s in %s.", counted(unlabelled, "unlabelled image"), name)
    if not len(labelled.get("train", ())):
        raise InputError(_NO_LABELS)
    train, kept = splits["train"], labelled["train"]
    val, test = (
        _take(splits[name], labelled[name]) if len(labelled.get(name, ())) else None
        for name in ("val", "test")
    )
    if val is not None and test is None:
        val, test = None, val
        log.info("The data set has no labelled test split, so its val is the test set.")

    holding_out, thinning = map(np.random.default_rng, np.random.SeedSequence(seed).spawn(2))
    added = np.isin(train.y[kept], [classes.index(c) for c in added_classes if c in classes])
    kept, later = kept[~added], kept[added]
    if val is None:
        numbers = None if groups is None else _group_numbers(groups[train.positions[kept]])
        y = train.y[kept]
        in_val = _hold_out(y, numbers, val_fraction, holding_out, group_folders)
        if group_duplicates:
            x = _take(train, kept).x if vectors is None else vectors(train.positions[kept])
            in_val = _keep_duplicates_together(in_val, x, y, numbers, holding_out, group_folders)
            del x
        held, kept = kept[in_val], kept[~in_val]
        for name in (name for name in added_classes if name in classes):
            own = later[train.y[later] == classes.index(name)]
            x = train.x[own] if vectors is None else vectors(train.positions[own])
            sides = [train.positions[rows] for rows in (kept, held, own)]
            in_val = _hold_out_added(sides, x, groups, val_fraction, holding_out)
            held, later = np.union1d(held, own[in_val]), np.setdiff1d(later, own[in_val])
        val = train.take(held)
        whole = "" if numbers is None else ", keeping each group whole"
        log.info("Held out %s from train for validation%s.", counted(len(val), "image"), whole)
    if train_fraction < 1:
        sizes = np.bincount(train.y[kept])
        quotas = _apportion(sizes, round(len(kept) * train_fraction), most=sizes)
        part = kept[_draw(train.y[kept], np.maximum(quotas, sizes > 0), thinning)]
        log.info("Training on %s of %s.", f"{len(part):,}", counted(len(kept), "train image"))
        kept = part
    if test is None:
        log.info("The data set has no test split, so no model is tested.")
    return _take(train, np.union1d(kept, later)), val, test


def why_untrainable(
    classes: Sequence[str], splits: Mapping[str, Rows], groups: NDArray[Any] | None
) -> str | None:
    """Why no classifier can be trained and validated on these labels, and the fix. Or None."""
    held = {name: set(np.unique(r.y).tolist()) - {UNLABELLED} for name, r in splits.items()}
    if not (learned := held.get("train")):
        return _NO_LABELS
    if len(learned) == 1:
        others = some(repr(classes[c]) for c in sorted(set().union(*held.values()) - learned))
        advice = "Put each class in a folder of its own, or give a table with a label column."
        if others:
            advice = f"Move some images of {others} from test or val into train."
        return (
            f"Train has only the class {classes[min(learned)]!r}, and a classifier needs two or "
            f"more classes. {advice}"
        )
    for name, labels in held.items():
        if labels and not labels & learned:
            own = some(repr(classes[label]) for label in sorted(labels))
            advice = "Use the same class names in every split."
            return f"No class in {name} is also in train: {name} has {own}. {advice}"
    if not (held.get("val") and held.get("test")):
        train = splits["train"]
        kept = train.y != UNLABELLED
        numbers = None if groups is None else _group_numbers(groups[train.positions[kept]])
        try:
            _hold_out(train.y[kept], numbers, 0.1, np.random.default_rng(0), False)
        except InputError as error:
            return str(error)
    return None


def _take(rows: Rows, index: Indices) -> Rows:
    return rows if len(index) == len(rows) else rows.take(index)


def _hold_out(
    y: Indices, groups: Indices | None, fraction: float, rng: np.random.Generator, every_class: bool
) -> NDArray[np.bool_]:
    """Which rows go to validation. Every class keeps a row in train."""
    sizes = np.bincount(y)
    total = min(max(round(len(y) * fraction), 1), MAX_HELD_OUT)
    quotas = _apportion(sizes, total, most=np.maximum(sizes - 1, 0))
    if not quotas.any():
        raise InputError(
            "No class has a second train image, so none is left for validation. "
            "Add images, or give val and test splits."
        )
    if groups is None:
        return _draw(y, quotas, rng)
    return _draw_groups(y, groups, quotas, rng, every_class)


def _hold_out_added(
    positions: Sequence[Indices],
    x: NDArray[np.float16],
    groups: NDArray[Any] | None,
    fraction: float,
    rng: np.random.Generator,
) -> NDArray[np.bool_]:
    """Which rows of a class that an edit added go to validation. Existing groups keep their split.

    `positions` are those of train, of validation and of the added class.
    """
    numbers = None if groups is None else _group_numbers(groups[np.concatenate(positions)])
    numbers = np.arange(sum(map(len, positions))) if numbers is None else numbers
    train, val, own = np.split(numbers, np.cumsum([len(part) for part in positions[:2]]))
    in_val = np.isin(own, val)
    free = ~in_val & ~np.isin(own, train)
    y, own = np.zeros(free.sum(), np.int64), np.unique(own[free], return_inverse=True)[1]
    if own.any():  # It has two groups or more.
        drawn = _hold_out(y, own, fraction, rng, True)
        in_val[free] = _keep_duplicates_together(drawn, x[free], y, own, rng, True)
    return in_val


def _keep_duplicates_together(
    in_val: NDArray[np.bool_],
    x: NDArray[np.float16],
    y: Indices,
    groups: Indices | None,
    rng: np.random.Generator,
    every_class: bool,
) -> NDArray[np.bool_]:
    """`in_val`, changed only if it separates duplicates, and then as little as possible."""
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
        quotas = np.bincount(y[in_val], minlength=y.max() + 1)
        return _draw_groups(y, merged, quotas, rng, every_class)
    except InputError:
        log.warning(
            "The train images of each class are all copies of one another, or the encoder cannot "
            "tell them apart. Validation holds copies of train images, so its scores are too high."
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
    y: Indices, groups: Indices, quotas: Indices, rng: np.random.Generator, every_class: bool
) -> NDArray[np.bool_]:
    """Whole groups in random order, taking each that brings the classes nearer their quotas.

    With `every_class`, a class whose groups all exceed its quota gives the one that fits best.
    scikit-learn's StratifiedGroupKFold is not used: it can leave a class out of either split.
    """
    width = len(quotas)
    cells, counts = np.unique(groups * width + y, return_counts=True)
    starts = np.searchsorted(cells // width, np.arange(groups.max() + 2)).tolist()
    labels, members = (cells % width).tolist(), counts.tolist()
    sizes = np.bincount(y).tolist()
    left, wanted, room = list(sizes), quotas.tolist(), MAX_HELD_OUT
    unmet = sum(quota > 0 for quota in wanted)
    chosen: list[int] = []
    too_large: list[tuple[float, int]] = []

    def spared(group: int) -> list[tuple[int, int]]:
        """Its labels and their counts. Empty if taking it would empty a class or pass the limit."""
        span = slice(starts[group], starts[group + 1])
        held = list(zip(labels[span], members[span], strict=True))
        fits = sum(members[span]) <= room and all(count < left[label] for label, count in held)
        return held if fits else []

    def take(group: int) -> None:
        nonlocal unmet, room
        for label, count in spared(group):
            unmet -= 0 < wanted[label] <= count
            wanted[label] -= count
            left[label] -= count
            room -= count
        chosen.append(group)

    for group in rng.permutation(len(starts) - 1).tolist():
        if not (unmet and room):
            break
        if held := spared(group):
            # The change in Σ (held out − quota)² / size over the classes, a chi-squared distance.
            change = sum(n * (n - 2 * wanted[label]) / sizes[label] for label, n in held)
            if change < 0:
                take(group)
            else:
                too_large.append((change, group))
    if every_class:
        for _, group in sorted(too_large, key=lambda pair: pair[0]):  # Ties stay in random order.
            if any(quotas[label] and left[label] == sizes[label] for label, _ in spared(group)):
                take(group)
    if not chosen and not too_large:
        raise InputError(
            "No group can be held out for validation: each holds all the train images of a "
            f"class, or more than {MAX_HELD_OUT:,} images. Use finer groups, or give val and test "
            "splits."
        )
    return np.isin(groups, chosen or [min(too_large)[1]])
