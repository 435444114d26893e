"""Parquet, WebDataset and IDX files beyond their cleanest form."""

import gzip
import json
import os
import struct
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ccr_ray.core.errors import InputError
from ccr_ray.data.detect import read_manifest
from ccr_ray.data.images import ImageReader, RejectedImage
from tests import layouts
from tests.layouts import encoded, make_image, write, write_tar

PNG = encoded(make_image(0, 0))
FASHION = Path("/usr/share/datasets/fashion-mnist")


def column(manifest, name):
    return manifest.table[name].to_pylist()


def test_parquet_labels_match_by_name_and_minus_one_is_no_label(tmp_path):
    for split, names, labels in (("train", ["b", "a"], [0, 1]), ("validation", ["a"], [0, -1])):
        info = json.dumps({"info": {"features": {"fine_label": {"names": names}}}})
        table = pa.table({"img": [{"bytes": PNG}] * 2, "fine_label": labels})
        table = table.replace_schema_metadata({"huggingface": info})
        pq.write_table(table, tmp_path / f"{split}.parquet")
    manifest = read_manifest(tmp_path)
    assert (manifest.classes, column(manifest, "label")) == (("b", "a"), [0, 1, 1, -1])
    assert manifest.counts == {"train": 2, "val": 2}


def test_parquet_with_text_labels_and_columns_for_split_and_group(tmp_path):
    columns = {
        "Label": ["NA", "007", None],
        "split": ["Test", "train", "train"],
        "group": [1, 2, 2],
    }
    pq.write_table(pa.table({"image": [PNG, PNG, None], **columns}), tmp_path / "all.parquet")
    manifest = read_manifest(tmp_path / "all.parquet")
    assert manifest.classes == ("007", "NA")
    assert column(manifest, "id") == ["all.parquet#1", "all.parquet#2", "all.parquet#0"]
    assert (column(manifest, "label"), column(manifest, "group")) == ([0, -1, 1], ["2", "2", "1"])
    with pytest.raises(RejectedImage, match="empty"):
        ImageReader(manifest.root).read(manifest.row(1))


def test_parquet_rows_read_in_any_order_and_may_refer_to_files(tmp_path):
    images = [{"bytes": encoded(make_image(0, n, 4)), "path": None} for n in range(150)]
    images[70] = {"bytes": None, "path": "beside.png"}
    write(tmp_path / "beside.png", make_image(0, 70, 4))
    pq.write_table(pa.table({"image": images}), tmp_path / "a.parquet", row_group_size=100)
    manifest = read_manifest(tmp_path)
    reader = ImageReader(manifest.root)
    for row in (99, 0, 149, 100, 70, 31, 32, 31):
        assert reader.read(manifest.row(row)).tobytes() == make_image(0, row, 4).tobytes()


def test_webdataset_with_json_labels_masks_and_litter(tmp_path):
    members = {
        "./a/1.mask.png": b"not this one",
        "./a/1.JPG": PNG,
        "./a/1.json": b'{"label": "dog", "group": 7}',
        "./a/._1.JPG": b"litter",
        "./b/1.png": PNG,
        "./b/1.json": b'{"caption": "no label"}',
        "./b/2.cls": b"cat",
    }
    manifest = read_manifest(write_tar(tmp_path / "valid-0.tar", members))
    assert column(manifest, "id") == ["valid-0.tar/a/1.JPG", "valid-0.tar/b/1.png"]
    assert (manifest.classes, column(manifest, "label")) == (("dog",), [0, -1])
    assert (manifest.counts, column(manifest, "group")) == ({"val": 2}, ["7", None])


@pytest.mark.parametrize("record", [b'{"label": ""}', b'{"label": null, "category": "outdoor"}'])
def test_a_sample_with_an_empty_label_is_unlabelled(tmp_path, record):
    members = {"a.png": PNG, "a.json": b'{"label": 3}', "b.png": PNG, "b.json": record}
    manifest = read_manifest(write_tar(tmp_path / "valid-0.tar", members))
    assert (manifest.classes, column(manifest, "label")) == (("3",), [0, -1])


def test_numbers_without_names_are_classes_in_numeric_order(tmp_path):
    members = {"a.png": PNG, "a.cls": b"10\n", "b.png": PNG, "b.cls": b"9"}
    manifest = read_manifest(write_tar(tmp_path / "0.tar", members))
    assert (manifest.classes, column(manifest, "label")) == (("9", "10"), [1, 0])


@pytest.mark.parametrize("extra", [0, 100, 700])
def test_a_truncated_shard_keeps_its_whole_samples_and_warns(tmp_path, extra):
    whole = read_manifest(layouts.webdataset(tmp_path))
    # The fourth image's header begins one block before its bytes.
    os.truncate(tmp_path / "train-000000.tar", whole.row(3)["offset"] - 512 + extra)
    manifest = read_manifest(tmp_path)
    assert "train-000000.tar is truncated" in manifest.warnings[0]
    assert column(manifest, "id")[:3] == column(whole, "id")[:3]
    assert column(manifest, "id")[-17:] == column(whole, "id")[-17:]


def test_a_shard_cut_within_its_first_sample_is_only_a_warning(tmp_path):
    os.truncate(layouts.webdataset(tmp_path) / "train-000000.tar", 600)
    manifest = read_manifest(tmp_path)
    assert (len(manifest), len(manifest.warnings)) == (17, 1)


def test_an_archive_of_class_folders_is_not_taken_for_unlabelled_shards(tmp_path):
    archive = write_tar(tmp_path / "pets-001.tar.gz", {"cat/1.png": PNG, "dog/1.png": PNG})
    assert read_manifest(archive).classes == ("cat", "dog")
    assert read_manifest(layouts.class_folders(tmp_path)).layout == "folders"


def test_idx_kept_twice_counts_once_and_one_file_is_one_split(tmp_path):
    layouts.idx(layouts.idx(tmp_path), zipped=False)
    assert read_manifest(tmp_path).counts == {"train": 18, "test": 6}
    assert read_manifest(tmp_path / "t10k-images-idx3-ubyte.gz").counts == {"test": 6}


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("t10k-labels-idx1-ubyte", struct.pack(">2I", 2049, 5) + bytes(5), "5 labels for 6 images"),
        ("t10k-labels-idx1-ubyte", struct.pack(">2I", 2049, 6), "truncated"),
        ("t10k-labels-idx1-ubyte", struct.pack(">2I", 2049, 6) + b"\3" * 6, "the label is 3"),
        ("t10k-images-idx3-ubyte", struct.pack(">4I", 2051, 6, 2**20, 2**20), "impossible shape"),
        ("t10k-images-idx3-ubyte", struct.pack(">4I", 2051, 10**7, 28, 28), "truncated"),
    ],
)
def test_damaged_idx_files_are_named(tmp_path, file, content, message):
    write(layouts.idx(tmp_path, zipped=False) / file, content)
    with pytest.raises(InputError, match=f"{file}.*{message}"):
        read_manifest(tmp_path)


@pytest.mark.skipif(not FASHION.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_fashion_mnist_is_named_from_its_labels():
    manifest = read_manifest(FASHION)
    assert manifest.counts == {"train": 60_000, "test": 10_000}
    assert manifest.classes[manifest.row(0)["label"]] == "Ankle boot"
    last = gzip.decompress((FASHION / "t10k-images-idx3-ubyte.gz").read_bytes())[-784:]
    assert ImageReader(manifest.root).read(manifest.row(69_999)).tobytes()[::3] == last
