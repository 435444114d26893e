import io
import shutil
import tarfile
import zipfile

import pytest

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.data import archives, limits
from ccr_ray.data.detect import read_manifest
from ccr_ray.data.images import ImageReader, RejectedImage
from tests import layouts
from tests.layouts import encoded, make_image, write, write_tar

PNG = encoded(make_image(0, 0))


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def contents(manifest):
    reader, names = ImageReader(manifest.root), (*manifest.classes, None)
    rows = manifest.table.to_pylist()
    return [(row["split"], names[row["label"]], reader.read(row).tobytes()) for row in rows]


def pack(folder, suffix=".tar"):
    write_tar(folder.with_suffix(suffix), {f.name: f.read_bytes() for f in folder.iterdir()})
    shutil.rmtree(folder)


@pytest.mark.parametrize("flat_val", [True, False])
def test_imagenet_with_a_tar_a_class_alone_or_within_one_tar(tmp_path, flat_val):
    expected = contents(read_manifest(layouts.imagenet(tmp_path, flat_val=flat_val)))
    for folder in list((tmp_path / "train").iterdir()):
        pack(folder)
    assert contents(read_manifest(tmp_path)) == expected
    pack((tmp_path / "train").rename(tmp_path / "ILSVRC2012_img_train"))
    assert contents(read_manifest(tmp_path)) == expected


def test_a_table_beside_a_zip_a_split(tmp_path):
    write_zip(tmp_path / "train.zip", {"train/1.png": PNG, "train/2.png": PNG})
    write_zip(tmp_path / "test.zip", {"3.png": PNG})
    write(tmp_path / "labels.csv", "id,label\n1,a\n2,b\n3,a\n")
    found = [row[:2] for row in contents(read_manifest(tmp_path))]
    assert found == [("train", "a"), ("train", "b"), ("test", "a")]


def test_paths_that_leave_the_archive_are_left_out(tmp_path):
    members = {"a\\1.png": PNG, "b/1.png": PNG, "../c/1.png": PNG, "/d/1.png": PNG}
    manifest = read_manifest(write_zip(tmp_path / "set.zip", members))
    assert manifest.classes == ("a", "b")
    assert "files, such as '../c/1.png': they are links" in manifest.warnings[0]
    assert manifest.warnings[0].startswith("Left out 2 of")


def test_an_archive_past_a_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "_ALWAYS_ALLOWED", 2**20)
    with pytest.raises(InputError, match=r"unpacks to at least 4\.0 MB, and the limit is 1 MB"):
        read_manifest(write_zip(tmp_path / "set.zip", {"a/1.png": bytes(2**22)}))
    monkeypatch.setattr(limits, "MAX_ARCHIVE_FILES", 1)
    with pytest.raises(InputError, match="more than 1 files, the limit"):
        read_manifest(write_tar(tmp_path / "set.tar", {"a/1.png": PNG, "b/1.png": PNG}))


@pytest.mark.parametrize("name", ["set.tar", "set.tar.gz"])
def test_an_archive_cut_short_is_named(tmp_path, name):
    members = {f"{n % 2}/{n}.png": encoded(make_image(0, n)) for n in range(8)}
    file = write_tar(tmp_path / name, members)
    write(file, file.read_bytes()[: 512 * 21])
    with pytest.raises(InputError, match=f"{name} is damaged or not a tar"):
        read_manifest(file)


def test_one_damaged_member_is_rejected_alone(tmp_path):
    file = write_zip(tmp_path / "set.zip", {"a/1.png": PNG, "b/1.png": PNG})
    write(file, file.read_bytes()[:100] + bytes(50) + file.read_bytes()[150:])
    manifest = read_manifest(file)
    reader = ImageReader(manifest.root)
    with pytest.raises(RejectedImage, match="damaged"):
        reader.read(manifest.row(0))
    assert reader.read(manifest.row(1)).size == (32, 32)


def test_names_in_a_legacy_encoding_need_the_flag(tmp_path):
    file = write_zip(tmp_path / "set.zip", {"QQQQ/1.png": PNG, "b/1.png": PNG})
    write(file, file.read_bytes().replace(b"QQQQ", "猫咪".encode("gbk")))
    with pytest.raises(InputError, match=r"not UTF-8.*--encoding"):
        read_manifest(file)
    manifest = read_manifest(file, DataOptions(encoding="gbk"))
    assert [name for _, name, _ in contents(manifest)] == ["b", "猫咪"]


def test_tiny_imagenet(tmp_path):
    for wnid in ("n00000001", "n00000002"):
        write(tmp_path / "train" / wnid / "images" / f"{wnid}_0.JPEG", PNG)
        write(tmp_path / "train" / wnid / f"{wnid}_boxes.txt", f"{wnid}_0.JPEG\t0\t0\t9\t9\n")
    for split in ("val", "test"):
        write(tmp_path / split / "images" / f"{split}_0.JPEG", PNG)
    write(tmp_path / "val" / "val_annotations.txt", "val_0.JPEG\tn00000002\t0\t1\t9\t9\n")
    write(tmp_path / "words.txt", "n00000001\towl, hooter\nn00000002\tfox\nn00000003\tfox\n")
    found = [row[:2] for row in contents(read_manifest(tmp_path))]
    assert found == [("train", "owl"), ("train", "fox"), ("val", "fox")]


@pytest.mark.parametrize("name", ["fox.zip", "fox.rar"])
def test_a_class_that_is_still_packed_is_named(tmp_path, name):
    inner = write_zip(tmp_path / "inner", {"1.png": PNG}).read_bytes()
    members = {"cat/1.png": PNG, "cat/2.png": PNG, "dog/1.png": PNG, "cat.zip": inner, name: inner}
    for path, content in members.items():
        write(tmp_path / "set" / path, content)
    for data in (tmp_path / "set", write_zip(tmp_path / "set.zip", members)):
        (warning,) = read_manifest(data).warnings
        assert f"not read: {name}. " in warning


def test_of_members_with_one_name_the_last_is_read_and_the_rest_reported(tmp_path):
    last = make_image(1, 1)
    members = {"a/1.png": PNG, "b/1.png": PNG, "a\\1.png": encoded(last)}
    manifest = read_manifest(write_zip(tmp_path / "set.zip", members))
    assert contents(manifest)[0] == ("train", "a", last.tobytes())
    assert "1 of set.zip's files, such as 'a/1.png': a later file" in manifest.warnings[0]


def test_a_zip_of_too_many_members_is_refused_before_they_are_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)  # It then writes as for 65,536 members.
    file = write_zip(tmp_path / "set.zip", {"a/1.png": PNG, "b/1.png": PNG, "c/1.png": PNG})
    monkeypatch.setattr(limits, "MAX_ARCHIVE_FILES", 3)
    assert len(read_manifest(file)) == 3
    monkeypatch.setattr(limits, "MAX_ARCHIVE_FILES", 2)
    monkeypatch.delattr(zipfile, "ZipFile")
    with pytest.raises(InputError, match="more than 2 files"):
        read_manifest(file)


def test_deflate64_is_refused_by_name(tmp_path):
    content = bytearray(write_zip(tmp_path / "set.zip", {"a/1.png": PNG}).read_bytes())
    content[content.rindex(b"PK\1\2") + 10] = 9
    write(tmp_path / "set.zip", bytes(content))
    with pytest.raises(InputError, match=r"Deflate64.*Unpack"):
        read_manifest(tmp_path / "set.zip")


def legacy(folder, suffix, name):
    """An archive whose class has the bytes `name`, in an encoding that it does not declare."""
    file = folder / f"set{suffix}"
    if suffix == ".zip":
        write_zip(file, {"Q" * len(name) + "/1.png": PNG, "b/1.png": PNG})
        write(file, file.read_bytes().replace(b"Q" * len(name), name))
        return file
    with tarfile.open(file, "w", format=tarfile.GNU_FORMAT, encoding="latin-1") as archive:
        for path in (name.decode("latin-1") + "/1.png", "b/1.png"):
            info = tarfile.TarInfo(path)
            info.size = len(PNG)
            archive.addfile(info, io.BytesIO(PNG))
    return file


@pytest.mark.parametrize("suffix", [".zip", ".tar"])
@pytest.mark.parametrize("written", ["cp850", "utf-8"])
def test_names_are_utf8_if_they_can_be_and_else_as_the_flag_says(tmp_path, suffix, written):
    file = legacy(tmp_path, suffix, "café".encode(written))
    manifest = read_manifest(file, DataOptions(encoding="cp850"))
    assert [name for _, name, _ in contents(manifest)] == ["b", "café"]


def test_names_that_may_be_misread_are_shown_with_the_way_out(tmp_path):
    name = "café".encode("cp850")
    (warning,) = read_manifest(
        legacy(tmp_path, ".zip", name), DataOptions(encoding="cp1252")
    ).warnings
    assert "caf‚/1.png" in warning
    assert "cp850" in warning
    (warning,) = read_manifest(legacy(tmp_path, ".tar", name)).warnings
    assert r"caf\x82/1.png" in warning
    assert "--encoding" in warning
