import logging

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import Rows
from ccr_ray.data.splits import make_splits

SIZES = st.lists(st.integers(1, 60), min_size=1, max_size=8).filter(lambda sizes: max(sizes) > 1)
FRACTIONS = st.floats(0.01, 0.99)
SEEDS = st.integers(0, 2**31 - 1)


def rows(sizes, start=0):
    y = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    positions = np.arange(start, start + len(y))
    return Rows((positions % 2048)[:, None].astype(np.float16), y, positions)


def test_given_splits_pass_through_uncopied():
    splits = {"train": rows([5, 5]), "val": rows([2, 2], 10), "test": rows([2, 2], 14)}
    assert all(a is b for a, b in zip(make_splits(splits), splits.values(), strict=True))


@pytest.mark.parametrize("unlabelled_test", [False, True])
def test_with_only_train_and_val_the_val_is_the_test_set(caplog, unlabelled_test):
    splits = {"train": rows([50, 50]), "val": rows([3, 3], 100)}
    if unlabelled_test:
        splits["test"] = Rows(np.ones((2, 1), np.float16), np.full(2, -1), np.arange(106, 108))
    with caplog.at_level(logging.INFO, "ccr_ray"):
        train, val, test = make_splits(splits)
    assert test is splits["val"]
    assert (np.bincount(train.y).tolist(), np.bincount(val.y).tolist()) == ([45, 45], [5, 5])
    assert "its val is the test set" in caplog.text
    assert "Held out 10 images" in caplog.text


@given(SIZES, FRACTIONS, SEEDS)
def test_validation_is_a_stratified_partition(sizes, fraction, seed):
    whole = rows(sizes)
    train, val, test = make_splits({"train": whole}, val_fraction=fraction, seed=seed)
    assert test is None
    assert len(val) > 0
    assert sorted([*train.positions, *val.positions]) == whole.positions.tolist()
    assert set(train.y) == set(whole.y)
    for part in (train, val):
        assert np.array_equal(part.y, whole.y[part.positions])
        assert np.array_equal(part.x[:, 0], part.positions)
    # Rounding the total moves a class by under a half, and rounding its own share by under one.
    assert np.abs(np.bincount(val.y, minlength=len(sizes)) - np.array(sizes) * fraction).max() < 2


@given(SIZES, FRACTIONS, SEEDS)
def test_a_fraction_of_train_keeps_every_class_and_the_same_val(sizes, fraction, seed):
    full, val, _ = make_splits({"train": rows(sizes)}, seed=seed)
    part, same_val, _ = make_splits({"train": rows(sizes)}, train_fraction=fraction, seed=seed)
    assert np.array_equal(val.positions, same_val.positions)
    assert set(part.positions) <= set(full.positions)
    assert set(part.y) == set(full.y)
    assert np.abs(np.bincount(part.y) - np.bincount(full.y) * fraction).max() < 2


def test_the_seed_decides_the_split():
    first, again, other = (
        make_splits({"train": rows([50, 50])}, seed=s)[1].positions for s in (1, 1, 2)
    )
    assert first.tolist() == again.tolist() != other.tolist()


@pytest.mark.parametrize("grouped", [False, True])
def test_at_most_50000_are_held_out(grouped):
    groups = np.arange(200_000) // 7 if grouped else None
    val = make_splits({"train": rows([150_000, 50_000])}, groups=groups, val_fraction=0.5)[1]
    assert 49_990 <= len(val) <= 50_000
    assert np.mean(val.y) == pytest.approx(0.25, abs=0.005)


@given(st.lists(st.integers(8, 40), min_size=1, max_size=5), st.integers(1, 7), FRACTIONS, SEEDS)
def test_groups_never_straddle(sizes, group_size, fraction, seed):
    whole = rows(sizes, start=5)
    groups = np.array([f"patient {p // group_size}" for p in range(5 + len(whole))], object)
    train, val, _ = make_splits({"train": whole}, groups=groups, val_fraction=fraction, seed=seed)
    assert not set(groups[train.positions]) & set(groups[val.positions])
    assert len(val) > 0
    assert len(train) + len(val) == len(whole)
    assert set(train.y) == set(whole.y)


def test_grouped_holding_out_is_stratified():
    whole = rows([800, 160, 40])
    groups = np.empty(1000, np.int64)
    groups[np.argsort(whole.y, kind="stable")] = np.arange(1000) // 4
    assert np.bincount(make_splits({"train": whole}, groups=groups)[1].y).tolist() == [80, 16, 4]


@pytest.mark.parametrize("none", [None, "", np.nan, -1])
def test_images_without_a_group_are_not_one_group(none):
    groups = np.array([none] * 98 + ["p" if none in (None, "") else 1] * 2)
    assert len(make_splits({"train": rows([50, 50])}, groups=groups)[1]) == 10


@pytest.mark.parametrize(
    ("splits", "groups", "message"),
    [
        ({"test": rows([3])}, None, "no labelled train images"),
        ({"train": rows([1, 1])}, None, "No class has a second train image"),
        ({"train": rows([5, 5])}, rows([5, 5]).y, "No group can be spared"),
    ],
)
def test_what_cannot_be_split_is_explained(splits, groups, message):
    with pytest.raises(InputError, match=message):
        make_splits(splits, groups=groups)
