import logging
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedGroupKFold

from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import Rows
from ccr_ray.data.layouts.folders import folder_groups
from ccr_ray.data.manifest import make_manifest, manifest_rows
from ccr_ray.data.splits import make_splits, why_untrainable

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
        ({"train": rows([5, 5])}, rows([5, 5]).y, "No group can be held out"),
    ],
)
def test_what_cannot_be_split_is_explained(splits, groups, message):
    with pytest.raises(InputError, match=message):
        make_splits(splits, groups=groups)


@given(st.lists(st.integers(2, 6), min_size=2, max_size=4), st.integers(20, 30), SEEDS)
def test_every_class_is_validated_though_its_groups_exceed_its_share(clips, frames, seed):
    y = np.repeat(np.arange(len(clips)), np.array(clips) * frames)
    whole, groups = Rows(np.zeros((len(y), 1)), y, np.arange(len(y))), np.arange(len(y)) // frames
    _, val, _ = make_splits({"train": whole}, groups=groups, seed=seed)
    assert np.bincount(val.y).tolist() == [frames] * len(clips)


def test_scikit_learn_would_leave_classes_out_of_a_grouped_split():
    y, groups = np.repeat([0, 1, 2], 40), np.arange(120) // 10
    for _, val in StratifiedGroupKFold(10, shuffle=True, random_state=0).split(y, y, groups):
        assert len(set(y[val])) < 3


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("a/1 a/2 a/3 a b/1 b/2", "a/1/ a/2/ a/3/ - - -"),
        ("a/p1/x a/p1/y a/p1/z a/p2/x a/p3/x b", "a/p1/ a/p1/ a/p1/ a/p2/ a/p3/ -"),
        ("a/web/1 a/web/2 a/own/1 b", "a/web/1/ a/web/2/ a/own/1/ -"),
        ("a b c d", "- - - -"),
    ],
)
def test_subfolders_are_groups_at_the_highest_level_with_enough(folders, expected):
    paths = [f"{folder}/{n}.png" for n, folder in enumerate(folders.split())]
    table = manifest_rows(len(paths), path=paths, label=[path[0] for path in paths], stamp="")
    manifest = make_manifest(None, "folders", [table])
    assert [group or "-" for group in folder_groups(manifest).to_pylist()] == expected.split()


def test_storage_folders_that_mix_classes_are_no_groups():
    paths = [f"part{n // 2}/{n}.png" for n in range(8)]
    table = manifest_rows(8, path=paths, label=["a", "b"] * 4, stamp="")
    assert folder_groups(make_manifest(None, "table", [table])).null_count == 8


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"train": [9], "test": [2, 2, 2]}, "only the class 'a'.*Move some images of 'b', 'c'"),
        ({"train": [1, 1, 1]}, "No class has a second train image"),
        ({"train": [5, 5], "test": [0, 0, 2]}, "No class in test is also in train: test has 'c'"),
        ({"train": [1, 1], "val": [1, 1], "test": [1, 1]}, "^None$"),
    ],
)
def test_why_a_data_set_cannot_be_trained_on(sizes, message):
    splits = {name: rows(own) for name, own in sizes.items()}
    assert re.search(message, str(why_untrainable("abc", splits, None)))


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_an_added_class_leaves_the_split_of_the_others_and_of_their_groups(seed, grouped):
    whole = rows([40, 30, 50])
    groups = np.random.default_rng(seed).integers(60, size=120) if grouped else None
    given = {"groups": groups, "seed": seed, "val_fraction": 0.2}
    before = make_splits({"train": whole.take(np.flatnonzero(whole.y != 1))}, **given)[1]
    train, val, _ = make_splits({"train": whole}, classes="abc", added_classes=["b"], **given)
    assert val.positions[val.y != 1].tolist() == before.positions.tolist()
    assert sorted([*train.positions, *val.positions]) == list(range(120))
    if grouped:
        assert not set(groups[train.positions]) & set(groups[val.positions])
    else:
        assert (val.y == 1).sum() == 6
