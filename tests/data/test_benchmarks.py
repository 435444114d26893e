"""The paper's five benchmarks, in the forms in which they download."""

import io
import os
import pickle
import shutil
import struct
import tarfile

import numpy as np
import pytest
import scipy.io

from ccr_ray.core.errors import InputError
from ccr_ray.data.detect import read_manifest
from ccr_ray.data.images import ImageReader, RejectedImage
from tests import layouts
from tests.layouts import SYNSETS, make_image, write

IMAGENET_CLASSES = (
    *("tench", "crane (n02012849)", "crane (n03126707)"),
    *("maillot (n03710637)", "maillot (n03710721)"),
)


def labels_by_id(manifest):
    return {row["id"]: manifest.classes[row["label"]] for row in manifest.table.to_pylist()}


def val_labels(manifest):
    return [row["label"] for row in manifest.table.to_pylist() if row["split"] == "val"]


def test_places365_takes_labels_from_its_lists_and_leaves_out_test(tmp_path):
    manifest = read_manifest(layouts.places365(tmp_path))
    assert manifest.classes == (
        "airfield",
        "apartment_building/outdoor",
        "beach",
        "forest/broadleaf",
    )
    assert manifest.counts == {"train": 24, "val": 8}
    assert val_labels(manifest) == [0, 1, 2, 3] * 2
    assert labels_by_id(manifest)["data_256/b/beach/00000003.jpg"] == "beach"


def test_places365_as_torchvision_unpacks_it_with_a_file_missing(tmp_path):
    layouts.places365(tmp_path)
    (tmp_path / "data_256").rename(tmp_path / "data_256_standard")
    (tmp_path / "val_256" / "Places365_val_00000008.jpg").unlink()
    manifest = read_manifest(tmp_path)
    assert manifest.counts == {"train": 24, "val": 8}
    assert "Missing: 1 of 32 images, such as val_256/Places365_val_00000008" in manifest.warnings[0]
    with pytest.raises(RejectedImage, match="missing"):
        ImageReader(manifest.root).read(manifest.row(31))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x.jpg 9", "line 10: the label 9 is not in categories_places365.txt"),
        ("x.jpg", "line 10: expected path and label, but found 'x.jpg'"),
        ("Places365_val_00000001.jpg 0", "line 10: Places365_val_00000001.jpg is listed twice"),
    ],
)
def test_a_bad_line_of_a_list_is_named(tmp_path, line, message):
    file = layouts.places365(tmp_path) / "places365_val.txt"
    file.write_text(f"{file.read_text()}\n{line}\n")
    with pytest.raises(InputError, match=f"places365_val.txt, {message}"):
        read_manifest(tmp_path)


@pytest.mark.parametrize(
    ("build", "file"),
    [
        (layouts.places365, "categories_places365.txt"),
        (layouts.places365, "places365_train_standard.txt"),
        (layouts.cub, "train_test_split.txt"),
        (layouts.cifar, "batches.meta"),
        (layouts.imagenet, "LOC_val_solution.csv"),
    ],
)
def test_a_missing_list_is_asked_for(tmp_path, build, file):
    (build(tmp_path) / file).unlink()
    with pytest.raises(InputError, match=file):
        read_manifest(tmp_path)


def test_the_real_lists_of_places365_and_cub(tmp_path, test_data):
    for name in ("places365", "cub"):
        with tarfile.open(test_data / "layouts" / f"{name}.tar.gz") as tar:
            tar.extractall(tmp_path / name, filter="data")
    places, cub = read_manifest(tmp_path / "places365"), read_manifest(tmp_path / "cub")

    assert (len(places.classes), places.counts) == (365, {"train": 1825, "val": 36_500})
    assert np.bincount(val_labels(places)).tolist() == [100] * 365
    assert (len(cub.classes), cub.counts) == (200, {"train": 5994, "test": 5794})
    assert all(id.split("/")[1] == name for id, name in labels_by_id(cub).items())
    assert "11,758 of 11,788" in cub.warnings[0]


@pytest.mark.parametrize("flat_val", [True, False])
def test_imagenet_keeps_namesakes_apart(tmp_path, flat_val):
    layouts.imagenet(tmp_path, flat_val=flat_val)
    write(tmp_path / "test" / "ILSVRC2012_test_00000001.JPEG", make_image(0, 0))
    manifest = read_manifest(tmp_path)
    assert (manifest.layout, manifest.classes) == ("imagenet", IMAGENET_CLASSES)
    assert manifest.counts == {"train": 10, "val": 5}
    assert val_labels(manifest) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("given", ["", "ILSVRC", "ILSVRC/Data/CLS-LOC"])
def test_imagenet_from_kaggle(tmp_path, given):
    layouts.imagenet(tmp_path)
    for split in ("train", "val"):
        os.renames(tmp_path / split, tmp_path / "ILSVRC/Data/CLS-LOC" / split)
    manifest = read_manifest(tmp_path / given)
    assert (manifest.classes, val_labels(manifest)) == (IMAGENET_CLASSES, [0, 1, 2, 3, 4])


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("val.txt", [f"ILSVRC2012_val_{n + 1:08}.JPEG {4 - n}" for n in range(5)]),
        ("imagenet_2012_validation_synset_labels.txt", list(SYNSETS)[::-1]),
        (
            "LOC_val_solution.csv",  # as pandas saves it, with its index and in another order
            [",PredictionString,ImageId"]
            + [f"{n},{w} 1 2 3 4,ILSVRC2012_val_{5 - n:08}" for n, w in enumerate(SYNSETS)],
        ),
    ],
)
def test_imagenet_with_the_val_labels_of_other_frameworks(tmp_path, name, lines):
    (layouts.imagenet(tmp_path) / "LOC_val_solution.csv").unlink()
    write(tmp_path / name, "\n".join(lines))
    assert val_labels(read_manifest(tmp_path)) == [4, 3, 2, 1, 0]


@pytest.mark.parametrize("packed", [True, False])
def test_imagenet_with_the_devkit_whose_numbers_are_not_in_wordnet_order(tmp_path, packed):
    layouts.imagenet(tmp_path)
    for file in tmp_path.glob("LOC_*"):
        file.unlink()
    numbers = [3, 5, 1, 2, 4]
    rows = [(n, *synset, 0) for n, synset in zip(numbers, SYNSETS.items(), strict=True)]
    fields = [(name, "O") for name in ("ILSVRC2012_ID", "WNID", "words", "num_children")]
    meta = io.BytesIO()
    scipy.io.savemat(meta, {"synsets": np.array([*rows, (6, "n00001740", "entity", 2)], fields)})
    folder = "ILSVRC2012_devkit_t12/data"
    devkit = {
        f"{folder}/meta.mat": meta.getvalue(),
        f"{folder}/ILSVRC2012_validation_ground_truth.txt": b"3\n5\n1\n2\n4\n",
    }
    if packed:
        layouts.write_tar(tmp_path / "ILSVRC2012_devkit_t12.tar.gz", devkit)
    else:
        for name, content in devkit.items():
            write(tmp_path / name, content)
    manifest = read_manifest(tmp_path)
    assert (manifest.classes, val_labels(manifest)) == (IMAGENET_CLASSES, [0, 1, 2, 3, 4])


@pytest.mark.parametrize("with_mapping", [True, False])
def test_all_of_imagenets_classes_are_named_and_distinct(tmp_path, test_data, with_mapping):
    mapping = test_data / "layouts" / "LOC_synset_mapping.txt"
    for line in mapping.read_text().splitlines():
        write(tmp_path / "train" / line[:9] / "1.JPEG", b"never decoded")
    if with_mapping:
        shutil.copy(mapping, tmp_path)
    classes = read_manifest(tmp_path).classes
    assert len(set(classes)) == 1000
    assert classes[:3] == ("tench", "goldfish", "great white shark")


def test_a_cifar_pickle_from_python_2(tmp_path):
    def string(content):
        return b"T" + struct.pack("<I", len(content)) + content

    pixels = np.asarray(make_image(2, 7)).transpose(2, 0, 1).tobytes()
    dtype = (
        b"cnumpy\ndtype\n" + string(b"u1") + b"K\0K\1\x87R(K\3" + string(b"|")
        + b"NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\0tb"
    )  # fmt: skip
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85" + string(b"b")
        + b"\x87R(K\1K\1M\0\x0c\x86" + dtype + b"\x89" + string(pixels) + b"tb"
    )  # fmt: skip
    batch = b"\x80\2}(" + string(b"data") + array + string(b"labels") + b"]K\2au."
    write(layouts.cifar(tmp_path) / "test_batch", batch)
    manifest = read_manifest(tmp_path)
    assert manifest.row(18)["label"] == 2
    assert ImageReader(manifest.root).read(manifest.row(18)).tobytes() == make_image(2, 7).tobytes()


@pytest.mark.parametrize("file", ["batches.meta", "data_batch_1"])
def test_no_code_runs_from_a_cifar_pickle(tmp_path, file):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write(layouts.cifar(tmp_path) / file, pickle.dumps({b"data": MakesAFolder()}))
    with pytest.raises(InputError, match=f"{file} is damaged or not a CIFAR file.*mkdir"):
        read_manifest(tmp_path)
    assert not (tmp_path / "ran").exists()
