"""A data set is read only if every flag, and every file that names its images, is accounted for.

Each shape is read rightly, or refused with the file's name and whatever settles it.
"""

import json

import numpy as np
import pytest

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.data.detect import read_manifest
from ccr_ray.inputs.sources import open_data
from tests import layouts
from tests.layouts import encoded, make_image, write

PNG = encoded(make_image(0, 0))
IMAGES = [
    {"n": n, "y": ("cat", "dog")[n % 2], "k": n % 2, "s": "test" if n > 7 else "train"}
    | {"p": 2 * (n > 7), "d": n // 3 % 2, "cat": 1 - n % 2}
    for n in range(12)
]
BY_NAME = [(image["y"], image["s"]) for image in IMAGES]
BY_NUMBER = [(str(image["k"]), image["s"]) for image in IMAGES]
UNSPLIT = [(image["y"], "train") for image in IMAGES]


def lines(row, header="", only=None):
    rows = (row.format(**image) for image in IMAGES if only in (None, image["s"], image["y"]))
    return "\n".join([*filter(None, [header]), *rows]) + "\n"


def a_split(name, row, header=""):
    return {name.format(s=split): lines(row, header, split) for split in ("train", "test")}


def an_image(name, content):
    return {name.format(**image): content for image in IMAGES}


def coco(only, second=None):
    images = [image for image in IMAGES if image["s"] == only]
    marks = [(i["n"], k) for i in images for k in {i["k"], i["k"] if second is None else second}]
    return json.dumps(
        {
            "categories": [{"id": 0, "name": "cat"}, {"id": 1, "name": "dog"}],
            "images": [{"id": i["n"], "file_name": f"i{i['n']}.png"} for i in images],
            "annotations": [{"image_id": n, "category_id": k, "bbox": []} for n, k in marks],
        }
    )


def keyed(key, entry, only=None):
    images = [image for image in IMAGES if only in (None, image["s"])]
    return json.dumps({a[key]: [entry(b) for b in images if b[key] == a[key]] for a in images})


def read(root, pattern, files, **flags):
    paths = [pattern.format(**image) for image in IMAGES]
    for path, content in (dict.fromkeys(paths, PNG) | files).items():
        write(root / path, content)
    manifest = open_data(root, DataOptions(**flags))
    names = (*manifest.classes, None)
    found = {r["id"]: (names[r["label"]], r["split"]) for r in manifest.table.to_pylist()}
    return [found.get(path) for path in paths]


FLAT, FOLDERS, DAYS = "images/i{n}.png", "{y}/i{n}.png", "day{d}/i{n}.png"
READ = {
    "Kaggle, numbered in both folders": (
        "{s}/{n}.png",
        a_split("{s}Labels.csv", "{n},{y}", "id,label")
        | {"sampleSubmission.csv": lines("{n},cat", "id,label")},
        BY_NAME,
    ),
    "a table and lists of splits": (
        FLAT,
        {"labels.csv": lines("i{n}.png,{y}", "file,label")} | a_split("splits/{s}.txt", "i{n}"),
        BY_NAME,
    ),
    "a table of labels and one of splits": (
        FLAT,
        {"a.csv": lines("i{n},{y}", "image,class"), "b.csv": lines("i{n}.png,{s}", "file,fold_of")},
        BY_NAME,
    ),
    "a table and a list of the test images": (
        FLAT,
        {"a.csv": lines("i{n},{y}", "image,class"), "test_list.txt": lines("i{n}", only="test")},
        BY_NAME,
    ),
    "class folders and a list of the test images": (
        FOLDERS,
        {"TestImages.txt": lines(FOLDERS, only="test")},
        BY_NAME,
    ),
    "Food-101": (
        "images/{y}/{n}.png",
        a_split("meta/{s}.txt", "{y}/{n}")
        | {
            f"meta/{split}.json": keyed("y", "{y}/{n}".format_map, split)
            for split in ("train", "test")
        }
        | {"meta/classes.txt": "cat\ndog\n"},
        BY_NAME,
    ),
    "Caffe's lists beside class folders": (FOLDERS, a_split("{s}.txt", FOLDERS + " {k}"), BY_NAME),
    "Caffe's lists": (FLAT, a_split("{s}_list.txt", FLAT + " {k}"), BY_NUMBER),
    "FGVC's lists": (FLAT, a_split("images_family_{s}.txt", "i{n} {y}"), BY_NAME),
    "splits in JSON": (FOLDERS, {"split.json": keyed("s", FOLDERS.format_map)}, BY_NAME),
    "records by split in JSON": (
        FLAT,
        {"all.json": keyed("s", lambda i: {"file": FLAT.format(**i), "label": i["y"]})},
        BY_NAME,
    ),
    "Roboflow's COCO": (
        "{s}/i{n}.png",
        {f"{split}/_annotations.coco.json": coco(split) for split in ("train", "test")}
        | {"README.roboflow.txt": "An export."},
        BY_NAME,
    ),
    "Roboflow's boxes, of one class each": (
        "{s}/i{n}.png",
        a_split("{s}/_annotations.csv", "i{n}.png,{y},1,1\ni{n}.png,{y},2,2", "filename,class,x,y"),
        BY_NAME,
    ),
    "Hugging Face's imagefolder": (
        "data/{s}/i{n}.png",
        a_split("data/{s}/metadata.csv", "i{n}.png,{y}", "file_name,species"),
        BY_NAME,
    ),
    "captions beside class folders": (
        "{s}/{y}/i{n}.png",
        a_split("{s}/metadata.csv", "{y}/i{n}.png,photo {n}", "file_name,text"),
        BY_NAME,
    ),
    "a table of sizes": (FOLDERS, {"a.csv": lines("i{n}.png,{d}", "file,width")}, UNSPLIT),
    "a column that repeats the folders": (
        FOLDERS,
        {"a.csv": lines("i{n}.png,{y}", "file,animal")},
        UNSPLIT,
    ),
    "long names of splits": ("Pets_{s}ing_Input/{y}/i{n}.png", {}, BY_NAME),
    "unlike names of splits": ("{s}Set {p}x/{y}/i{n}.png", {}, BY_NAME),
    "joined names of splits": ("my{s}photos/{y}/i{n}.png", {}, BY_NAME),
    "long names of splits within classes": ("{y}/{s}_images_v2/i{n}.png", {}, BY_NAME),
    "groups beside split folders": (
        "{y}/{s}_images_v2/i{n}.png",
        {"patients.csv": lines("i{n}.png,p{n}", "file,patient")},
        BY_NAME,
    ),
    "notes of every kind": (
        "{y}/{n}.png",
        {
            "README.md": lines("![]({y}/{n}.png)"),
            "README.txt": lines("{y}/{n}.png is a {y}"),
            "LICENSE.txt": lines("{n}.png CC-BY-{d}"),
            "notes.txt": "Blurred: cat/0.png, cat/2.png, dog/3.png and dog/5.png",
            "remarks.txt": "cat/0.png is dark\ndog/1.png is odd\n",
            "credits.csv": lines("{n}.png,author {d}", "file,by"),
            "classes.csv": "id,label\n0,cat\n1,dog\n",
            "config.yaml": "epochs: 3\nsizes: [1, 2, 4, 8]\n",
            "train_log.csv": "epoch,loss\n1,0.5\n2,0.4\n3,0.3\n",
            "cat/0.txt": "my favourite",
        },
        UNSPLIT,
    ),
}


@pytest.mark.parametrize("shape", READ)
def test_a_shape_that_leaves_no_doubt_is_read(tmp_path, shape):
    pattern, files, expected = READ[shape]
    assert read(tmp_path, pattern, files) == expected


def test_class_folders_label_the_split_that_no_table_does(tmp_path):
    train = {f"Train/{name}/t.png": PNG for name in ("cat", "dog")}
    table = {"Test.csv": lines("{y},Test/i{n}.png", "ClassId,Path")}
    assert read(tmp_path, "Test/i{n}.png", train | table) == [(y, "test") for y, _ in UNSPLIT]
    assert read_manifest(tmp_path).counts == {"train": 2, "test": 12}


TAGS = lines('<image name="day{d}/i{n}.png"><tag label="{y}"/></image>')
VOC = an_image("Annotations/i{n}.xml", "<annotation/>") | a_split("ImageSets/Main/{s}.txt", "i{n}")
FOLDER_LABELS = {"folder_labels": True}
# A shape's images and files, what its refusal says, and flags that settle it, with their result.
ASKED = {
    "two columns of images": (
        DAYS,
        {"meta/meta.csv": lines("{y},c{n}.png,i{n}.png", "diagnosis,clinic,derm")}
        | an_image("day{d}/c{n}.png", PNG),
        r"meta\.csv.*'clinic', 'derm'.*--path-column",
        {"path_column": "derm", "label_column": "diagnosis"},
        UNSPLIT,
    ),
    "numbered splits": (
        DAYS,
        {"metadata.csv": lines(DAYS + ",{k},{p}", "img_filename,y,split")},
        r"metadata\.csv.*--split-column 'split'",
        {"split_column": "split", "label_column": "y"},
        BY_NUMBER,
    ),
    "CelebA's lists": (
        FLAT,
        {
            "list_attr.txt": lines("i{n}.png  {k} -{d} {d}", "12\nSmiling Young Bald"),
            "list_bbox.txt": lines("i{n}.png {d} 7", "12\nimage_id x_1 y_1"),
            "list_eval_partition.txt": lines("i{n}.png {p}"),
        },
        r"list_attr\.txt has 'Smiling'.*--label-column",
        {"label_column": "Smiling", "split_column": "2"},
        BY_NUMBER,
    ),
    "a list of split numbers alone": (
        FOLDERS,
        {"partition.txt": lines("i{n}.png {p}")},
        r"partition\.txt.*--split-column '2'",
        {"split_column": "2"},
        BY_NAME,
    ),
    "a list of numbers beside class folders": (
        FOLDERS,
        {"list.txt": lines("i{n}.png {p}")},
        r"list\.txt.*--label-column.*--folder-labels",
        {"split_column": "2"},
        BY_NAME,
    ),
    "Oxford's lists": (
        FLAT,
        {"annotations/list.txt": lines("i{n} {k} {d}", "#Image CLASS-ID SPECIES of it")}
        | {"annotations/trainval.txt": lines("i{n} {k} {d}", only="train")}
        | {"annotations/test.txt": lines("i{n} {k} {d}", only="test")},
        r"list\.txt has '2', '3'.*--label-column",
        {"label_column": "2"},
        BY_NUMBER,
    ),
    "a column that could be the label": (
        FOLDERS,
        {"index.csv": lines("i{n}.png,s{d},{s}", "file,source,split")},
        r"'source' of .*index\.csv.*--folder-labels",
        FOLDER_LABELS,
        BY_NAME,
    ),
    "a table of a few images": (
        FOLDERS,
        {"fixes.csv": lines("i{n}.png,dog", "file,label", only="test")},
        r"fixes\.csv labels only 4 of 12.*--folder-labels",
        FOLDER_LABELS,
        UNSPLIT,
    ),
    "a list of unknown meaning": (
        FOLDERS,
        {"holdout.txt": lines("i{n}.png", only="test")},
        r"holdout\.txt lists these images.*--folder-labels",
        FOLDER_LABELS,
        UNSPLIT,
    ),
    "YOLO beside class folders": (
        "{s}/{y}/i{n}.png",
        an_image("{s}/{y}/i{n}.txt", "0 0.5 0.5 1 1"),
        r"YOLO.*i\d+\.txt.*--folder-labels",
        FOLDER_LABELS,
        BY_NAME,
    ),
    "splits that could be classes": (
        "{y}_{s}/i{n}.png",
        {},
        r"cat_test, .* could be splits or classes.*--folder-labels",
        FOLDER_LABELS,
        [(f"{y}_{split}", "train") for y, split in BY_NAME],
    ),
}
REFUSED = {
    "CVAT's tags": (DAYS, {"annotations.xml": TAGS}, r"annotations\.xml.*path and label"),
    "tags in UTF-16": (DAYS, {"a.xml": TAGS.encode("utf-16")}, r"a\.xml"),
    "YAML": (DAYS, {"a.yaml": lines("i{n}.png: {y}")}, r"a\.yaml"),
    "VIA's project": (
        DAYS,
        {"via.json": json.dumps({"a": {"b": [[f"i{n}.png", "cat"] for n in range(12)]}})},
        r"via\.json",
    ),
    "MATLAB's labels": (DAYS, {"imagelabels.mat": b"MATLAB"}, r"imagelabels\.mat"),
    "an old workbook": (DAYS, {"labels.xls": b"\xd0\xcf"}, r"labels\.xls.*CSV"),
    "Pascal VOC": ("JPEGImages/i{n}.png", VOC, r"VOC.*Annotations/i0\.xml.*path and label"),
    "a JSON file for each image": (DAYS, an_image(DAYS + ".json", "{}"), r"i0\.png\.json"),
    "COCO with several objects": (DAYS, {"instances.json": coco("train", 1)}, r"instances\.json"),
    "a list for each class": (
        DAYS,
        {f"{y}s.txt": lines("i{n}.png", only=y) for y in ("cat", "dog")},
        r"cats\.txt",
    ),
    "several labels in columns": (
        DAYS,
        {"_classes.csv": lines("i{n}.png,{k},{d},1", "filename,a,b,c")},
        r"_classes\.csv.*--label-column",
    ),
    "a list of numbers beside another table": (
        FLAT,
        {"attr.csv": lines("i{n}.png,1,1", "image,a,b"), "eval.txt": lines("i{n}.png {p}")},
        r"attr\.csv",
    ),
    "rival splits": (
        FOLDERS,
        a_split("{s}1.txt", FOLDERS) | {"test2.txt": lines(FOLDERS, only="cat")},
        r"train1\.txt.*test2\.txt",
    ),
    "rival labels": (
        FLAT,
        {f"{who}.csv": lines("i{n},{" + who + "}", "image,label") for who in "kd"},
        r"k\.csv.*d\.csv",
    ),
    "an unread file beside a good table": (
        DAYS,
        {"labels.csv": lines("i{n},{y}", "image,label"), "tags.xml": TAGS},
        r"tags\.xml.*labels\.csv alone, give it as DATA",
    ),
    "a train folder beside one of an unknown split": (
        "{y}/{d}/i{n}.png",
        an_image("train/{y}/t{n}.png", PNG),
        "train could be splits or classes",
    ),
}


@pytest.mark.parametrize("shape", [*ASKED, *REFUSED])
def test_a_shape_in_doubt_is_refused_and_can_still_be_predicted(tmp_path, shape):
    pattern, files, message, *settled = (ASKED | REFUSED)[shape]
    with pytest.raises(InputError, match=message):
        read(tmp_path, pattern, files)
    unlabelled = open_data(tmp_path, labelled=False)
    assert unlabelled.classes == ()
    assert {pattern.format(**image) for image in IMAGES} <= set(unlabelled.table["id"].to_pylist())
    if settled:
        assert read(tmp_path, pattern, files, **settled[0]) == settled[1]
    # The table that every refusal offers.
    table = write(tmp_path / "mine.csv", lines(pattern + ",{y}", "path,label"))
    assert open_data(table).classes == ("cat", "dog")


@pytest.mark.parametrize(
    "build",
    [layouts.class_folders, layouts.label_table, layouts.cifar, layouts.cub, layouts.hugging_face],
)
def test_a_flag_is_never_ignored(tmp_path, build):
    data = build(tmp_path)
    for column in ("path", "label", "split", "group"):
        with pytest.raises(InputError, match=f"--{column}-column"):
            open_data(data, DataOptions(**{f"{column}_column": "absent"}))


@pytest.mark.parametrize("flags", [FOLDER_LABELS, {"label_column": "label"}])
def test_embeddings_and_shards_take_no_flag(tmp_path, flags):
    np.savez(tmp_path / "set.npz", train_x=np.eye(2), train_y=[0, 1])
    for data in (tmp_path / "set.npz", layouts.webdataset(tmp_path / "shards")):
        with pytest.raises(InputError, match="cannot be used"):
            open_data(data, DataOptions(**flags))


@pytest.mark.parametrize(
    ("splits", "message"), [("011111111111", "may not mean train"), ("111122223333", "is '1'")]
)
def test_numbers_that_may_mean_other_splits_are_refused(tmp_path, splits, message):
    rows = "".join(f"i{n}.png,{n % 2},{split}\n" for n, split in enumerate(splits))
    with pytest.raises(InputError, match=message):
        read(tmp_path, FLAT, {"a.csv": "file,label,part\n" + rows}, split_column="part")


def test_the_file_that_seems_to_hold_the_labels_is_named(tmp_path):
    files = {"config.json": "{}", "y.txt": lines("{k}"), "labels.csv": lines("{y}", "label")}
    assert read(tmp_path, FLAT, files) == [(None, "train")] * 12
    assert f"labels may be in {tmp_path}/labels.csv" in read_manifest(tmp_path).warnings[0]


def test_the_file_of_concept_labels_is_accounted_for_by_its_flag(tmp_path):
    files = {"seen.csv": lines("i{n}.png,{d},{k},1", "image,fur,bark,tail")}
    assert read(tmp_path, FOLDERS, files, concept_labels=tmp_path / "seen.csv") == UNSPLIT
