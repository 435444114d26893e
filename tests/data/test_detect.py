"""Every layout gives back the images, labels and splits that were written into it."""

import os
import pickle
import shutil
from functools import partial

import pyarrow as pa
import pyarrow.fs
import pytest

from ccr_ray.core.errors import InputError
from ccr_ray.data.detect import manifest_of_files, read_manifest
from ccr_ray.data.images import ImageReader, RejectedImage
from ccr_ray.data.manifest import SCHEMA
from ccr_ray.io import storage
from tests import layouts
from tests.layouts import CLASSES, make_image, samples, write

LOSSLESS = {
    "folders": ("folders", layouts.class_folders),
    "csv": ("table", layouts.label_table),
    "tsv": ("table", partial(layouts.label_table, suffix=".tsv")),
    "jsonl": ("table", partial(layouts.label_table, suffix=".jsonl")),
    "parquet table": ("table", partial(layouts.label_table, suffix=".parquet")),
    "folder with a table": ("table", lambda root: layouts.label_table(root).parent),
    "cub": ("cub", partial(layouts.cub, classes=CLASSES)),
    "cifar10": ("cifar10", layouts.cifar),
    "cifar10 protocol 4": ("cifar10", partial(layouts.cifar, protocol=4)),
    "cifar10 binary": ("cifar10", partial(layouts.cifar, protocol=None)),
    "cifar100 protocol 5": ("cifar100", partial(layouts.cifar, hundred=True, protocol=5)),
    "cifar100 binary": ("cifar100", partial(layouts.cifar, hundred=True, protocol=None)),
    "hugging face": ("parquet", layouts.hugging_face),
    "webdataset": ("webdataset", layouts.webdataset),
    "zipped webdataset": ("webdataset", partial(layouts.webdataset, suffix=".tar.gz")),
    "idx": ("idx", layouts.idx),
    "unzipped idx": ("idx", partial(layouts.idx, zipped=False)),
}
ALL = LOSSLESS | {
    "places365": ("places365", layouts.places365),
    "imagenet": ("imagenet", layouts.imagenet),
}


def contents(manifest, order=1):
    reader = ImageReader(manifest.root)
    rows = manifest.table.to_pylist()[::order]
    return sorted((row["split"], row["label"], reader.read(row).tobytes()) for row in rows)


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """s3://bucket, served from a local folder through Arrow's filesystem interface."""
    served = pyarrow.fs.SubTreeFileSystem(str(tmp_path), pyarrow.fs.LocalFileSystem())
    local = pyarrow.fs.LocalFileSystem()
    monkeypatch.setattr(
        storage, "_filesystem", lambda scheme, _, name, __: (served if scheme else local, name)
    )
    monkeypatch.setattr(storage.Location, "on_s3", None)
    return tmp_path / "bucket"


@pytest.mark.parametrize("name", LOSSLESS)
def test_a_layout_gives_back_what_was_written(tmp_path, name):
    layout, build = LOSSLESS[name]
    manifest = read_manifest(build(tmp_path))

    mode = "L" if layout == "idx" else "RGB"
    written = [
        (s.split, s.label, s.image.convert(mode).convert("RGB").tobytes()) for s in samples()
    ]
    assert (manifest.layout, manifest.classes, manifest.warnings) == (layout, CLASSES, ())
    assert manifest.table.schema == SCHEMA
    assert manifest.table["split"].to_pylist() == ["train"] * 18 + ["test"] * 6
    assert len(set(manifest.table["id"].to_pylist())) == 24
    assert contents(manifest) == contents(manifest, order=-1) == sorted(written)


@pytest.mark.parametrize("name", ALL)
def test_a_manifest_is_the_same_behind_a_uri_and_amid_litter(tmp_path, bucket, name):
    data = ALL[name][1](tmp_path / "here")
    shutil.copytree(tmp_path / "here", bucket / "a set [2]")
    for folder, _, files in list(os.walk(bucket / "a set [2]")):
        for litter in (".DS_Store", "Thumbs.db", "__MACOSX/x.png", ".ipynb_checkpoints/x.png"):
            write(f"{folder}/{litter}", make_image(0, 0))
        for file in files[:2]:
            write(f"{folder}/._{file}", b"\0\5\x16\7")
    within = data.relative_to(tmp_path / "here")

    here = read_manifest(data)
    for copy in (bucket / "a set [2]" / within, f"s3://bucket/a set [2]/{within}".rstrip("/.")):
        there = read_manifest(copy)
        assert (there.layout, there.classes, there.warnings) == (here.layout, here.classes, ())
        assert there.table.drop(["stamp"]) == here.table.drop(["stamp"])
        assert contents(there) == contents(here)


@pytest.mark.parametrize(
    ("name", "format"),
    [
        *[("folders", "zip"), ("folders", "tar"), ("folders", "gztar"), ("csv", "zip")],
        *[("cub", "gztar"), ("cifar10 binary", "gztar"), ("hugging face", "zip"), ("idx", "zip")],
        *[("webdataset", "tar"), ("places365", "tar"), ("imagenet", "zip")],
    ],
)
def test_an_archive_reads_as_its_unpacked_folder_does(tmp_path, bucket, name, format):
    here = read_manifest(ALL[name][1](tmp_path / "set"))
    archive = shutil.make_archive(bucket / "download", format, tmp_path, "set")
    for data in (archive, f"s3://bucket/{os.path.basename(archive)}", bucket):
        there = read_manifest(data)
        assert (there.layout, there.classes, there.warnings) == (here.layout, here.classes, ())
        assert there.table.select(["label", "split"]) == here.table.select(["label", "split"])
        assert contents(there, order=-1) == contents(here)
    assert len(os.listdir(bucket)) == 1


@pytest.mark.parametrize("name", ["cifar10", "cub", "places365", "imagenet", "idx"])
def test_a_benchmark_is_found_inside_the_folders_that_unpacking_adds(tmp_path, name):
    inner = ALL[name][1](tmp_path / "download" / "raw")
    write(tmp_path / "download.tar.gz", b"an archive")
    assert read_manifest(tmp_path) == read_manifest(inner)


def test_two_benchmarks_in_one_folder_are_not_guessed_between(tmp_path):
    layouts.cifar(tmp_path / "cifar-10-batches-py")
    layouts.cifar(tmp_path / "cifar-100-python", hundred=True)
    with pytest.raises(InputError, match=r"several data sets.*cifar-100-python"):
        read_manifest(tmp_path)


@pytest.mark.parametrize("name", ["folders", "csv", "cifar10", "hugging face", "webdataset", "idx"])
def test_only_the_stamps_of_a_changed_file_change(tmp_path, name):
    data = ALL[name][1](tmp_path)
    before = read_manifest(data).table
    changed = before["path"][0].as_py()
    os.utime(tmp_path / changed, ns=(0, 12345))
    after = read_manifest(data).table
    differs = [a != b for a, b in zip(before["stamp"], after["stamp"], strict=True)]
    assert differs == [path == changed for path in before["path"].to_pylist()]


def test_a_reader_pickles_with_a_container_open(tmp_path):
    manifest = read_manifest(layouts.webdataset(tmp_path))
    reader = ImageReader(manifest.root)
    reader.read(manifest.row(0))
    copy = pickle.loads(pickle.dumps(reader))
    assert copy.read(manifest.row(4)).tobytes() == make_image(1, 4).tobytes()


@pytest.mark.parametrize("name", ["cifar10", "hugging face", "webdataset", "unzipped idx"])
def test_a_container_cut_after_listing_rejects_rows_and_spares_the_others(tmp_path, name):
    manifest = read_manifest(ALL[name][1](tmp_path))
    os.truncate(tmp_path / manifest.row(5)["path"], 600)
    reader = ImageReader(manifest.root)
    with pytest.raises(RejectedImage, match="truncated or damaged"):
        reader.read(manifest.row(5))
    assert reader.read(manifest.row(23)).size == (32, 32)


def test_one_image_and_a_flat_folder_are_unlabelled(tmp_path):
    for name in ("b.png", "a.jpg"):
        write(tmp_path / name, make_image(0, 0))
    for data, ids in ((tmp_path, ["a.jpg", "b.png"]), (tmp_path / "b.png", ["b.png"])):
        manifest = read_manifest(data)
        assert (manifest.layout, manifest.classes) == ("files", ())
        assert manifest.table["id"].to_pylist() == ids
        assert set(manifest.table["label"].to_pylist()) == {-1}


def test_named_files_keep_their_order_and_names(tmp_path, bucket, monkeypatch):
    write(tmp_path / "x" / "1.png", make_image(0, 1))
    write(tmp_path / "a" / "1.png", make_image(0, 2))
    write(bucket / "1.png", make_image(0, 3))
    monkeypatch.chdir(tmp_path)
    names = ["x/1.png", "a/1.png", "s3://bucket/1.png"]
    for given, numbers in ((names, [1, 2, 3]), (names[::-1], [3, 2, 1])):
        manifest = manifest_of_files([*given, "./x/1.png", "gone.png"])
        reader = ImageReader(manifest.root)
        assert manifest.table["id"].to_pylist() == [*given, "gone.png"]
        read = [reader.read(manifest.row(row)).tobytes() for row in range(3)]
        assert read == [make_image(0, number).tobytes() for number in numbers]
        with pytest.raises(RejectedImage, match="missing"):
            reader.read(manifest.row(3))


@pytest.mark.parametrize(
    ("file", "given", "message"),
    [
        ("notes.txt", "absent", "absent does not exist"),
        ("notes.txt", "", "holds no images"),
        ("photos.7z", "", "photos.7z. Unpack"),
        ("photos.rar", "photos.rar", "cannot be read as it is. Unpack"),
        ("photos.zip", "photos.zip", "photos.zip is damaged or not a zip"),
        ("labels.ods", "labels.ods", "Save the sheet as CSV"),
        ("labels.xlsx", "labels.xlsx", "is not a workbook"),
        ("train.parquet", "", "train.parquet is damaged or not Parquet"),
        ("train.tar", "", "train.tar is damaged or not a tar"),
        ("train-images-idx3-ubyte", "", "not an IDX file"),
    ],
)
def test_what_is_no_data_set_is_refused_with_the_fix(tmp_path, file, given, message):
    write(tmp_path / file, "something else")
    with pytest.raises(InputError, match=message):
        read_manifest(tmp_path / given)


def test_only_the_group_column_has_nulls(tmp_path):
    table = read_manifest(layouts.cifar(tmp_path)).table
    assert [name for name in table.column_names if table[name].null_count] == ["group"]
    assert table["label"].type == pa.int32()
