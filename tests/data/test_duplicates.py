import numpy as np
import pytest

from ccr_ray.core.problem import Rows
from ccr_ray.data import duplicates
from ccr_ray.data.duplicates import find_duplicates
from ccr_ray.data.inspection import embedding_warnings
from ccr_ray.data.splits import make_splits


def unit(x):
    return (x / np.linalg.norm(x, axis=1, keepdims=True)).astype(np.float16)


def clusters(count, spread=0.5, intrinsic=48, classes=3, width=48):
    """Classes that vary in `intrinsic` directions around their centres."""
    rng = np.random.default_rng(count)
    y = np.arange(count) % classes
    within = rng.normal(size=(count, intrinsic)) @ rng.normal(size=(intrinsic, width))
    return rng.normal(size=(classes, width))[y] + spread * within / intrinsic**0.5, y


def with_copies(x, y, originals, noise):
    copies = x[originals] + noise * np.random.default_rng(1).normal(size=x[originals].shape)
    y = np.concatenate([y, y[originals]])
    return Rows(unit(np.concatenate([x, copies])), y, np.arange(len(y)))


def val_of(rows, **options):
    return set(make_splits({"train": rows}, **options)[1].positions.tolist())


@pytest.mark.parametrize("spread", [0.5, 0.02])
@pytest.mark.parametrize("count", [18, 600])
def test_planted_copies_are_found_however_tight_the_classes(count, spread):
    x, y = clusters(count, spread)
    x = np.concatenate([x, x[[1]]])
    rows = with_copies(x, np.append(y, 0), np.array([2, 3]), spread / 10)
    exact, near = find_duplicates([rows.x[:5], rows.x[5:]], rows.y)
    assert (exact.tolist(), near.tolist()) == ([[1, count]], [[2, count + 1], [3, count + 2]])


@pytest.mark.parametrize("intrinsic", [3, 8, 48])
@pytest.mark.parametrize("spread", [0.5, 0.02])
def test_data_without_copies_is_split_as_if_none_were_sought(spread, intrinsic):
    x, y = clusters(600, spread, intrinsic)
    rows = Rows(unit(x), y, np.arange(600))
    assert val_of(rows, group_duplicates=True) == val_of(rows)


def test_a_class_too_large_to_compare_whole_still_gives_up_its_copies(monkeypatch):
    monkeypatch.setattr(duplicates, "_BLOCK", 300)
    rows = with_copies(*clusters(4000, classes=2), np.arange(200), 0.02)
    near = find_duplicates([rows.x], rows.y)[1]
    assert (near[:, 1] - near[:, 0] == 4000).all()
    assert len(near) > 180


@pytest.mark.parametrize("copied", [20, 900])
@pytest.mark.parametrize("noise", [0, 0.05])
def test_copies_fall_on_one_side_of_a_carved_split(copied, noise):
    rows = with_copies(*clusters(900), np.arange(copied), noise)

    def parted(val):
        return sum((row in val) != (row + 900 in val) for row in range(copied))

    before, after = val_of(rows), val_of(rows, group_duplicates=True)
    assert parted(before) > 0
    assert parted(after) == 0
    assert len(after) == pytest.approx(len(before), rel=0.05)


def test_copies_join_the_groups_that_a_table_gives():
    rows = with_copies(*clusters(300), np.arange(60), 0)
    groups = np.arange(360) // 2
    val = val_of(rows, groups=groups, group_duplicates=True, val_fraction=0.3)
    assert all(row ^ 1 in val for row in val)
    assert all((row in val) == (row + 300 in val) for row in range(60))


def test_classes_of_one_image_each_are_still_split(caplog):
    rows = Rows(np.eye(2, dtype=np.float16)[[0, 1] * 10], np.arange(20) % 2, np.arange(20))
    assert val_of(rows, group_duplicates=True) == val_of(rows)
    assert "all copies of one another" in caplog.text


def test_a_near_copy_in_test_is_reported():
    rows = with_copies(*clusters(90), np.array([7]), 0.05)
    (warning,) = embedding_warnings(
        {"train": rows.take(slice(80)), "test": rows.take(slice(80, 91))}
    )
    assert warning.startswith("Identical or nearly identical images in train and test")
    assert "train row 7 = test row 10" in warning
