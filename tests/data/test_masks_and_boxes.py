"""What lies among images but is no image of a class."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.data.detect import read_manifest
from ccr_ray.workflows.check import check
from tests.layouts import write

SAMPLES = list(enumerate(["cat", "dog"] * 3))


def photo(seed, side=48):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (side, side, 3), np.uint8))


def mask(seed, values=(0, 255)):
    pixels = np.full((48, 48), values[0], np.uint8)
    pixels[seed : seed + 20, 10:30] = values[1]
    return Image.fromarray(pixels)


def fill(root, pattern, make):
    paths = [pattern.format(n=n, name=name) for n, name in SAMPLES]
    for n, path in enumerate(paths):
        write(root / path, make(n))
    return sorted(paths)


@pytest.mark.parametrize(
    ("images", "extras", "kind"),
    [
        ("{name}/Imgs/{n}.jpg", "{name}/Imgs/{n}.png", "masks"),
        ("{name}/a ({n}).png", "{name}/a ({n})_mask_1.png", "masks"),
        ("{name}/{n}.png", "{name}/{n}_GT.bmp", "masks"),
        ("{name}/images/{n}.png", "{name}/masks/{n}.png", "masks"),
        ("{name}/{n}.png", "ground_truth/{name}/{n}.png", "masks"),
        ("images/{name}/{n}.jpg", "annotations/trimaps/{n}.png", "masks"),
        ("{name}/IMD{n}.bmp", "{name}/IMD{n}_lesion.bmp", "masks"),
        ("{name}/{n}.jpg", "{name}/roi {n}.png", "masks"),
        ("{name}/img/{n}.png", "{name}/ann/{n}.png", "masks"),
        ("{name}/scans/{n}.png", "{name}/LungMasks/{n}.png", "masks"),
        ("{name}/{n}.jpg", "{name}/{n}-150x150.jpg", "thumbnails"),
        ("{name}/{n}.jpg", "{name}/tn_{n}.jpg", "thumbnails"),
        ("{name}/{n}.png", "{name}/thumbs/{n}.png", "thumbnails"),
        ("{name}/{n}.jpg", "{name}/{n}-thumbnail.jpg", "thumbnails"),
    ],
)
def test_masks_and_thumbnails_are_left_out_and_named(tmp_path, images, extras, kind):
    root = tmp_path / "set"
    expected = fill(root, images, photo)
    make = {"masks": lambda n: mask(n, (2, 1)), "thumbnails": lambda n: photo(n, 16)}[kind]
    first = fill(root, extras, make)[0]
    manifest, zipped = map(read_manifest, (root, shutil.make_archive(root, "zip", root)))
    assert (zipped.table["id"], zipped.warnings) == (manifest.table["id"], manifest.warnings)
    assert (manifest.classes, manifest.table["id"].to_pylist()) == (("cat", "dog"), expected)
    (warning,) = manifest.warnings
    assert f"Left out 6 {kind}, such as {first}." in warning


@pytest.mark.parametrize(
    ("name", "make"), [("mask", photo), ("thumbs up", photo), ("label", mask), ("seg", mask)]
)
def test_a_class_is_not_lost_for_its_name(tmp_path, name, make):
    fill(tmp_path, name + "/{n}.png", make)
    fill(tmp_path, "other/{n}.png", make)
    manifest = read_manifest(tmp_path)
    assert (len(manifest), set(manifest.classes), manifest.warnings) == (12, {name, "other"}, ())


@pytest.mark.parametrize("make", [photo, mask])
def test_a_second_view_of_each_image_stays(tmp_path, make):
    expected = fill(tmp_path, "{name}/{n}.png", make) + fill(tmp_path, "{name}/{n}_back.png", make)
    manifest = read_manifest(tmp_path)
    assert (manifest.table["id"].to_pylist(), manifest.warnings) == (sorted(expected), ())


def test_the_masks_of_a_class_named_mask_go_and_its_photographs_stay(tmp_path):
    expected = fill(tmp_path, "face/{n}.png", photo) + fill(tmp_path, "mask/{n}.png", photo)
    fill(tmp_path, "mask/{n}_mask.png", mask)
    assert read_manifest(tmp_path).table["id"].to_pylist() == expected


def test_masks_that_a_table_lists_are_the_images(tmp_path):
    fill(tmp_path, "photos/{n}.png", photo)
    masks = fill(tmp_path, "masks/{n}.png", mask)
    rows = "".join(f"masks/{n}.png,{name}\n" for n, name in SAMPLES)
    write(tmp_path / "labels.csv", "path,label\n" + rows)
    manifest = read_manifest(tmp_path)
    assert manifest.table["id"].to_pylist() == masks
    assert "6 masks" not in str(manifest.warnings)


@pytest.mark.parametrize("folder", ["#recycle", "@Recycle", "cat/@eaDir/1.png", "#snapshot/1"])
def test_what_a_nas_keeps_is_no_class(tmp_path, folder):
    expected = fill(tmp_path, "{name}/{n}.png", photo) + fill(tmp_path, "recycle/{n}.png", photo)
    fill(tmp_path, folder + "/{n}.png", photo)
    manifest = read_manifest(tmp_path)
    assert (manifest.table["id"].to_pylist(), manifest.warnings) == (expected, ())


def yolo(root, images="train/images", labels="train/labels"):
    fill(root, images + "/{n}.jpg", photo)
    fill(root, labels + "/{n}.txt", lambda n: f"{n % 2} 0.5 0.5 .25 1\n1 0.1 0.2 0.1 0.1")


def voc(root):
    fill(root, "VOC2012/JPEGImages/{n}.jpg", photo)
    fill(root, "VOC2012/SegmentationClass/{n}.png", mask)
    box = "<annotation><object><name>cat</name><bndbox></bndbox></object></annotation>"
    fill(root, "VOC2012/Annotations/{n}.xml", lambda _: box)
    for name in ("cat_train", "dog_train"):
        write(root / f"VOC2012/ImageSets/Main/{name}.txt", "0 -1\n1 1\n2 1\n3 -1\n4 1\n5 1\n")


def coco(root, boxes=2):
    fill(root, "train2017/{n}.jpg", photo)
    content = {
        "images": [{"id": n, "file_name": f"{n}.jpg"} for n, _ in SAMPLES],
        "annotations": [
            {"image_id": n, "category_id": (n + box) % 2, "bbox": [0, 0, 9, 9]}
            for n, _ in SAMPLES
            for box in range(boxes)
        ],
        "categories": [{"id": 0, "name": "cat"}, {"id": 1, "name": "dog"}],
    }
    write(root / "annotations/instances_train2017.json", json.dumps(content))


def labelme(root):
    fill(root, "{n}.jpg", photo)
    fill(root, "{n}.json", lambda n: json.dumps({"shapes": [{"label": "cat", "points": []}]}))


def segmentation(root):
    fill(root, "images/{n}.jpg", photo)
    fill(root, "masks/{n}.png", mask)


@pytest.mark.parametrize(
    ("build", "named"),
    [
        (yolo, "YOLO"),
        (lambda root: yolo(root, "obj_train_data", "obj_train_data"), "YOLO"),
        (voc, "Pascal VOC"),
        (coco, "COCO"),
        (labelme, "LabelMe"),
        (segmentation, "is a segmentation set"),
    ],
)
def test_a_detection_set_is_named_and_can_only_be_predicted(tmp_path, build, named):
    build(tmp_path)
    with pytest.raises(InputError, match=f"{named}.*columns path and label"):
        check(tmp_path)
    manifest = read_manifest(tmp_path)
    assert (manifest.classes, manifest.table["label"].to_pylist()) == ((), [-1] * 6)


@pytest.mark.parametrize("build", [yolo, voc, labelme, segmentation])
def test_the_table_that_the_refusal_asks_for_is_read(tmp_path, build):
    build(tmp_path)
    paths = read_manifest(tmp_path).table["path"].to_pylist()
    rows = "".join(f"{path},{'ab'[n % 2]}\n" for n, path in enumerate(paths))
    write(tmp_path / "labels.csv", "path,label\n" + rows)
    assert read_manifest(tmp_path).classes == read_manifest(tmp_path / "labels.csv").classes
    assert read_manifest(tmp_path).classes == ("a", "b")


def test_coco_with_one_category_an_image_has_classes(tmp_path):
    coco(tmp_path, boxes=1)
    assert check(tmp_path).classes == ("cat", "dog")


def test_a_table_of_boxes_is_not_only_told_to_lose_rows(tmp_path):
    fill(tmp_path, "{n}.jpg", photo)
    rows = "".join(f"{n}.jpg,{name},1,1,9,9\n" for n, _ in SAMPLES for name in ("cat", "dog"))
    write(tmp_path / "_annotations.csv", "filename,class,xmin,ymin,xmax,ymax\n" + rows)
    with pytest.raises(InputError, match="boxes of a detection set, crop"):
        check(tmp_path)


@pytest.mark.parametrize(
    "folders", [("{name}", "{name}"), ("train/images/{name}", "train/annotations")]
)
def test_class_folders_with_boxes_give_their_classes_when_asked_to(tmp_path, folders):
    yolo(tmp_path, *folders)
    assert "--folder-labels" in read_manifest(tmp_path).open_question
    manifest = read_manifest(tmp_path, DataOptions(folder_labels=True))
    assert manifest.classes == ("cat", "dog")
    assert "0.txt are not read" in manifest.warnings[0]


@pytest.mark.parametrize(
    ("name", "advice"), [("train/data-00000-of-00001.arrow", "to_parquet"), ("a.h5", "as a PNG")]
)
def test_a_container_that_is_not_read_comes_with_the_way_out(tmp_path, name, advice):
    write(tmp_path / name, b"\xff\xff\xff\xff")
    write(tmp_path / "train/state.json", '{"_data_files": [{"filename": "data.arrow"}]}')
    for data in (tmp_path, tmp_path / name):
        with pytest.raises(InputError, match=advice):
            check(data)


@pytest.mark.parametrize("key", ["train_images", "x_train"])
@pytest.mark.parametrize(
    "pixels",
    [np.ones((4, 28, 28), np.uint8), np.ones((4, 3, 8, 8), np.float32)],
    ids=["grey", "rgb"],
)
def test_arrays_of_pixels_are_not_taken_for_misshapen_embeddings(tmp_path, key, pixels):
    np.savez(tmp_path / "set.npz", **{key: pixels, "train_labels": np.zeros((4, 1), int)})
    np.save(tmp_path / f"{key}.npy", pixels)
    for data in (tmp_path / "set.npz", tmp_path / f"{key}.npy", tmp_path):
        with pytest.raises(InputError, match=r"pixels.*as a PNG"):
            check(data)
