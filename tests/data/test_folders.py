import os

import pytest

from ccr_ray.data.detect import read_manifest
from ccr_ray.data.images import ImageReader
from tests.layouts import encoded, make_image, write

PNG = encoded(make_image(0, 0))


def read(root, *paths):
    """Each image's split and class by its id, and the warnings, once every image has decoded."""
    for path in paths:
        write(root / path, PNG)
    manifest = read_manifest(root)
    rows = manifest.table.to_pylist()
    assert all(ImageReader(manifest.root).read(row).size == (32, 32) for row in rows)
    names = (*manifest.classes, None)
    return {r["id"]: (r["split"], names[r["label"]]) for r in rows}, " ".join(manifest.warnings)


@pytest.mark.parametrize(
    "expected",
    [
        {"cat/1.png": ("train", "cat"), "dog/puppies/2024/1.png": ("train", "dog")},
        {"Train/a/1.png": ("train", "a"), "VALID/b/1.png": ("val", "b")},
        {"training_set/b/1.png": ("train", "b"), "Validation/b/1.png": ("val", "b")},
        {"pets/v2/train/a/1.png": ("train", "a"), "pets/v2/test/a/1.png": ("test", "a")},
        {"train/train/a/1.png": ("train", "a"), "test/test/1.png": ("test", None)},
        {"train/a/1.png": ("train", "a"), "test/images/1.png": ("test", None)},
        {"train/images/a/1.png": ("train", "a"), "val/images/b/1.png": ("val", "b")},
        {"bus/1.png": ("train", "bus"), "train/1.png": ("train", "train")},
        {"train/train/1.png": ("train", "train"), "train/bus/1.png": ("train", "bus")},
        {"train_station/a/1.png": ("train", "train_station"), "b/a/1.png": ("train", "b")},
        {"train/1.png": ("train", None), "test/1.png": ("test", None)},
        {"test/cat/1.png": ("test", "cat")},
        {"cat/1.png": ("train", "cat")},
        {"cat/train/1.png": ("train", "cat"), "dog/Test/x/1.png": ("test", "dog")},
        {
            "train/test/1.png": ("test", "train"),
            "bus/train/1.png": ("train", "bus"),
            "bus/val/1.png": ("val", "bus"),
        },
        {"pets_train/a/1.png": ("train", "a"), "pets_test/a/1.png": ("test", "a")},
        {"images/1.png": ("train", None)},
        {"NA/a b [1].PNG": ("train", "NA"), "007/猫 (2) 100%.JPEG": ("train", "007")},
        {"a/no extension": ("train", "a"), "b/1.jpg_large": ("train", "b")},
        {"train/caf\u00e9/1.png": ("train", "café"), "test/cafe\u0301/1.png": ("test", "café")},
    ],
    ids=lambda expected: next(iter(expected)),
)
def test_the_folders_give_split_and_class(tmp_path, expected):
    assert read(tmp_path, *expected) == (expected, "")


def test_labels_match_by_name_when_a_split_lacks_a_class(tmp_path):
    read(tmp_path, "train/a/1.png", "train/b/1.png", "train/c/1.png", "test/c/1.png")
    assert read_manifest(tmp_path).table["label"].to_pylist() == [0, 1, 2, 2]


def test_other_files_are_ignored_and_empty_classes_named(tmp_path):
    for other in ("a/notes.txt", "a/LICENSE", "a/1.xml", "README.md", "owl/.DS_Store"):
        write(tmp_path / other, "words")
    found, warnings = read(tmp_path, "a/1.png", "b/1.png")
    assert list(found) == ["a/1.png", "b/1.png"]
    assert warnings == "Empty class folders, left out: owl."


def test_the_plots_of_a_sweep_in_the_data_folder_are_no_class(tmp_path):
    write(tmp_path / "sweep" / "trials.csv", "trial,state")
    assert list(read(tmp_path, "a/1.png", "b/1.png", "sweep/front.png")[0]) == [
        "a/1.png",
        "b/1.png",
    ]


def test_stray_images_are_reported(tmp_path):
    found, warnings = read(
        tmp_path, "train/a/1.png", "train/x.png", "test/a/1.png", "extra/1.png", "cover.png"
    )
    assert list(found) == ["train/a/1.png", "train/x.png", "test/a/1.png"]
    assert found["train/x.png"] == ("train", None)
    assert all(part in warnings for part in ("extra", "train/x.png", "in no split"))


def test_links_are_followed_but_not_in_circles(tmp_path):
    root = tmp_path / "set"
    write(tmp_path / "elsewhere" / "1.png", PNG)
    write(root / "a" / "1.png", PNG)
    (root / "b").symlink_to(tmp_path / "elsewhere")
    (root / "a" / "2.png").symlink_to(tmp_path / "elsewhere" / "1.png")
    (root / "a" / "up").symlink_to(root)
    (root / "a" / "further up").symlink_to(tmp_path)
    (root / "a" / "itself").symlink_to("itself")
    assert list(read(root)[0]) == ["a/1.png", "a/2.png", "b/1.png"]

    (root / "a" / "3.png").symlink_to(tmp_path / "gone.png")
    assert "such as a/3.png" in read_manifest(root).warnings[0]


def test_a_file_name_that_is_not_utf8(tmp_path):
    found, _ = read(tmp_path, os.fsdecode(b"caf\xe9/na\xefve.png"), "tea/1.png")
    assert found[r"caf\xe9/na\xefve.png"] == ("train", r"caf\xe9")


def test_classes_below_their_initials(tmp_path):
    expected = {
        "train/a/abbey/1.png": ("train", "abbey"),
        "train/a/arena/hockey/1.png": ("train", "arena/hockey"),
        "train/b/barn/1.png": ("train", "barn"),
        "train/b/b-52/1.png": ("train", "b-52"),
        "train/t/t-shirt/1.png": ("train", "t-shirt"),
        "train/misc/1.png": ("train", "misc"),
        "val/b/barn/1.png": ("val", "barn"),
    }
    assert read(tmp_path, *expected) == (expected, "")


@pytest.mark.parametrize(
    ("folders", "warned"),
    [
        ("bird/owl bird/tit fish/cod", True),
        ("bird/day bird/night fish/day", False),
        ("one/cod one/owl one/tit two/cod two/owl two/tit", True),
        ("ill/case1 ill/case2 well/case3", False),
        ("A/A_upper A/lower B/B_upper B/lower", False),
    ],
)
def test_subfolders_that_could_be_the_classes_are_pointed_out(tmp_path, folders, warned):
    found, warnings = read(tmp_path, *(f"{folder}/1.png" for folder in folders.split()))
    assert all(path.startswith(f"{name}/") for path, (_, name) in found.items())
    assert ("subfolders, such as cod, owl, tit" in warnings) if warned else not warnings
