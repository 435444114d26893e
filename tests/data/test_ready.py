import os
import tracemalloc

import numpy as np
import pytest
from sklearn.preprocessing import normalize

from ccr_ray.core.errors import InputError
from ccr_ray.data.ready import is_ready, read_ready
from tests import layouts

X = np.random.default_rng(0).normal(size=(6, 8)) * 30
Y = np.array([0, 1, 2, 0, 1, 2])
GOOD = {"train_x": X, "train_y": Y, "classes": ["a", "b", "c"]}


def npz(folder, **arrays):
    np.savez_compressed(folder / "set.npz", **{k: v for k, v in arrays.items() if v is not None})
    return folder / "set.npz"


def with_row(row, value):
    x = X.copy()
    x[row] = value
    return x


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4", "f8", "i1"])
def test_rows_of_any_type_become_unit_float16(tmp_path, dtype, order):
    x = X.astype(dtype, order=order)
    rows = read_ready(npz(tmp_path, **GOOD | {"train_x": x})).splits["train"]
    assert (rows.x.dtype, rows.y.dtype) == (np.float16, np.int64)
    np.testing.assert_allclose(rows.x, normalize(x.astype(float)), atol=2**-11)


def test_positions_run_through_train_val_and_test(tmp_path):
    extras = {"encoder": "lite", "class_embeddings": X[:3]}
    file = npz(tmp_path, test_x=X[:1], valid_x=X[:2], valid_y=[2, -1], **GOOD, **extras)
    ready = read_ready(file)
    found = {s: (rows.positions.tolist(), rows.y.tolist()) for s, rows in ready.splits.items()}
    assert list(found.items()) == [
        ("train", ([0, 1, 2, 3, 4, 5], Y.tolist())),
        ("val", ([6, 7], [2, -1])),
        ("test", ([8], [-1])),
    ]
    assert (ready.classes, ready.encoder) == (("a", "b", "c"), "lite")
    np.testing.assert_allclose(ready.class_vectors, normalize(X[:3]), rtol=1e-6)


def test_text_labels_match_by_name(tmp_path):
    ready = read_ready(
        npz(tmp_path, train_x=X[:2], train_y=["z", "NA"], test_x=X[:1], test_y=["z"])
    )
    assert (ready.classes, ready.splits["test"].y.tolist()) == (("NA", "z"), [1])


def test_the_arrays_that_the_papers_authors_save(tmp_path):
    for name, count in (("cub", 6), ("cifar10", 3)):
        for split in ("train", "test"):
            np.save(tmp_path / f"{name}_{split}_embeddings.npy", X[:count].astype("f4"))
            np.save(tmp_path / f"{name}_{split}_labels.npy", Y[:count].astype("f4"))
            np.save(tmp_path / f"{name}_{split}_labels_10.npy", Y[:1])
    with pytest.raises(InputError, match="several data sets: cifar10, cub"):
        read_ready(tmp_path)
    ready = read_ready(tmp_path / "cub_train_embeddings.npy")
    assert (ready.classes, ready.splits["test"].y.tolist()) == (("0", "1", "2"), Y.tolist())


def test_a_folder_of_arrays_with_names_beside_them(tmp_path):
    np.save(tmp_path / "X_train.npy", X)
    np.save(tmp_path / "y_train.npy", Y[:, None])
    (tmp_path / "classes.txt").write_text("crane\nowl\ncrane\n")
    (tmp_path / "encoder.txt").write_text("lite\n")
    (tmp_path / "results").mkdir()
    assert is_ready(tmp_path)
    ready = read_ready(tmp_path)
    assert (ready.classes, ready.encoder) == (("crane (0)", "owl", "crane (2)"), "lite")


def test_one_array_of_any_name_is_unlabelled(tmp_path):
    np.save(tmp_path / "batch 7.npy", X)
    ready = read_ready(tmp_path / "batch 7.npy")
    assert (ready.classes, ready.splits["train"].y.tolist()) == ((), [-1] * 6)


def test_features_cached_beside_images_do_not_hide_them(tmp_path):
    np.save(layouts.class_folders(tmp_path) / "features.npy", X)
    assert not is_ready(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train_x": with_row(4, np.nan)}, "train_x, row 4 .* NaN"),
        ({"train_x": np.asfortranarray(with_row(3, np.inf))}, "train_x, row 3 .* infinity"),
        ({"train_x": with_row(2, 0)}, "train_x, row 2 .* all zeros"),
        ({"test_x": X[:, :5]}, "test_x has rows of width 5.* width 8"),
        ({"train_x": X.reshape(6, 2, 4)}, r"train_x has the shape \(6, 2, 4\)"),
        ({"train_x": np.ones((6, 20_000), "f2")}, "the limit is"),
        ({"train_x": None}, "has no train_x: it holds train_y, classes"),
        ({"train_y": Y[:5]}, r"train_y has the shape \(5,\), beside 6"),
        ({"train_y": Y + 1}, "train_y, row 2: the label is 3, but only 3 classes"),
        ({"train_y": Y / 2}, "train_y, row 1: the label is 0.5"),
        ({"test_y": Y}, "test_y has no embeddings"),
        ({"classes": np.array(["a", "b", "c"], object)}, "classes holds Python objects"),
        ({"class_embeddings": X[:2]}, "class_embeddings has the shape"),
        ({"embeddings": X, "names": list("abcdef")}, "holds concepts"),
    ],
)
def test_bad_embeddings_are_refused_by_key_and_row(tmp_path, change, message):
    with pytest.raises(InputError, match=f"set.npz.*{message}"):
        read_ready(npz(tmp_path, **GOOD | change))


@pytest.mark.parametrize("size", [0, 50, 300])
def test_truncated_files_are_refused(tmp_path, size):
    np.save(tmp_path / "x.npy", X)
    for file in (npz(tmp_path, **GOOD), tmp_path / "x.npy"):
        os.truncate(file, size)
        with pytest.raises(InputError, match=f"{file.name} is truncated"):
            read_ready(file)


def test_a_large_matrix_is_never_held_whole_in_its_own_type(tmp_path):
    x = np.ones((60_000, 512), np.float32)
    np.savez(tmp_path / "set.npz", train_x=x)
    tracemalloc.start()
    rows = read_ready(tmp_path / "set.npz").splits["train"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.x.nbytes * 1.5
    assert rows.x[-1, -1] == np.float16(512**-0.5)

    x[54_321] = 0
    np.savez(tmp_path / "set.npz", train_x=x)
    with pytest.raises(InputError, match="row 54321"):
        read_ready(tmp_path / "set.npz")


def test_real_clip_embeddings(test_data):
    file = test_data / "clip-b32" / "caltech101.npz"
    ready, raw = read_ready(file), np.load(file)
    assert ready.classes == tuple(raw["classes"])
    for split, rows in ready.splits.items():
        assert np.array_equal(rows.y, raw[f"{split}_y"])
        np.testing.assert_allclose(rows.x, normalize(raw[f"{split}_x"].astype(float)), atol=2**-11)


def test_too_many_rows_are_refused_from_the_header_alone(tmp_path):
    with (tmp_path / "train_x.npy").open("wb") as file:
        header = {"descr": "<f2", "fortran_order": False, "shape": (100_000_001, 1)}
        np.lib.format.write_array_header_1_0(file, header)
        file.truncate(2**28)
    # Labels of another length would be the first complaint, if they were looked at first.
    np.save(tmp_path / "train_y.npy", [0, 1])
    with pytest.raises(InputError, match="the limit is 100,000,000 rows"):
        read_ready(tmp_path)
