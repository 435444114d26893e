"""Label tables with headers, splits and formats of their own, alone or in a folder of images."""

import json

import openpyxl
import pytest

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.data.detect import read_manifest
from ccr_ray.workflows.check import check
from tests.layouts import encoded, make_image, write

PNG = encoded(make_image(0, 0))
LABELS = {"a1": "cat", "b2": "dog", "c3": "cat", "d4": "dog"}


def rows(header, row):
    lines = (
        row.format(id=id, y=y, n=n, cat=int(y == "cat"), dog=int(y == "dog"))
        for n, (id, y) in enumerate(LABELS.items())
    )
    return "\n".join([*filter(None, [header]), *lines]) + "\n"


def read(data, **options):
    manifest = read_manifest(data, DataOptions(**options))
    names = (*manifest.classes, None)
    found = {r["id"]: (names[r["label"]], r["split"]) for r in manifest.table.to_pylist()}
    return found, " ".join(manifest.warnings)


def write_images(root, *paths):
    for path in paths:
        write(root / path, PNG)
    return root


@pytest.fixture
def root(tmp_path):
    return write_images(tmp_path, *(f"img/{id}.png" for id in LABELS))


EXPECTED = {f"img/{id}.png": (label, "train") for id, label in LABELS.items()}
STUDIO = [
    {
        "id": n,
        "annotations": [{"id": 9, "result": [{"value": {"choices": [y]}, "type": "choices"}]}],
        "predictions": [{"result": [{"value": {"choices": ["owl"]}}]}],
        "file_upload": f"0123abcd-{id}.png",
        "data": {"image": f"/data/upload/1/0123abcd-{id}.png"},
    }
    for n, (id, y) in enumerate(LABELS.items())
]
COCO = {
    "images": [{"id": n, "file_name": f"{id}.png"} for n, id in enumerate(LABELS)],
    "annotations": [{"image_id": n // 2, "category_id": 5 + n // 2 % 2} for n in range(8)],
    "categories": [{"id": 5, "name": "cat"}, {"id": 6, "name": "dog"}],
}
EXPORTS = {
    "own headers.csv": rows("id_code,diagnosis", "{id},{y}"),
    "a title.csv": rows("Our pets;;\n\nFoto;Tierart;Gewicht", "{id}.png;{y};{n},5"),
    "row numbers.csv": rows("id,picture,kind,source", "{n},{id},{y},web"),
    "one-hot.csv": rows("image, cat, dog, owl, Unlabeled", "{id}.png, {cat}, {dog}.0, 0, 0"),
    "two headers and a total.csv": rows("Scan,Result\nid_code,diagnosis", "{id},{y}") + "Total,4",
    "no header.csv": rows("", "{id},{y}"),
    "no header, wide.tsv": rows("", "{n}\timg/{id}.png\t{y}"),
    "spaces.txt": rows("", "img/{id}.png {y}"),
    "markdown.csv": rows("| file | label |\n|---|:--|", "| {id}.png | {y} |"),
    "studio.csv": rows(
        "annotator,choice,id,image", "{cat},{y},{n},/data/local-files/?d=x/img/{id}.png"
    ),
    "studio.json": json.dumps(STUDIO, indent=1),
    "annotations/coco.json": json.dumps(COCO),
    "fiftyone.json": json.dumps(
        {"classes": ["cat", "dog"], "labels": dict(zip(LABELS, [0, 1] * 2, strict=True))}
    ),
    "mapping.json": json.dumps({f"{id}.png": [y] for id, y in LABELS.items()}),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_gives_its_labels_as_a_file_and_in_its_folder(root, name):
    file = write(root / name, EXPORTS[name])
    assert read(root)[0] == EXPECTED
    assert {id.removeprefix("../"): row for id, row in read(file)[0].items()} == EXPECTED


def test_a_column_taken_unasked_is_named(root):
    said = read(write(root / "t.csv", EXPORTS["own headers.csv"]))[1]
    assert "'id_code' as the path column" in said
    assert "'diagnosis' as the label column" in said


def test_a_class_named_like_a_header_is_no_header(root):
    table = write(root / "t.csv", EXPORTS["own headers.csv"].replace("cat", "photo"))
    assert read_manifest(table).classes == ("dog", "photo")


def test_several_possible_labels_need_the_flag_but_not_to_predict(root):
    write(root / "t.csv", rows("scan,species,indoor,who,part", "{id},{y},{cat},p{n},x"))
    with pytest.raises(InputError, match=r"t\.csv.*'species', 'indoor'.*--label-column"):
        check(root)
    assert list(read(root)[0]) == list(EXPECTED)
    manifest = read_manifest(root, DataOptions(label_column="Species", group_column="who"))
    assert manifest.classes == ("cat", "dog")
    assert manifest.table["group"].to_pylist() == ["p0", "p1", "p2", "p3"]
    with pytest.raises(InputError, match=r"no column 'kind'.*'species'.*--label-column"):
        read(root, label_column="kind")


def test_several_columns_of_images_need_the_flag(root):
    write(root / "t.csv", rows("left,right,label", "a1.png,{id}.png,{y}"))
    with pytest.raises(InputError, match=r"'left', 'right'.*--path-column"):
        check(root)
    assert read(root, path_column="right")[0] == EXPECTED


def test_the_label_is_the_column_that_the_test_table_withholds(root):
    write(root / "train.csv", rows("code,site,grade", "{id},s{cat},{y}"))
    write(write_images(root, "img/e.png") / "test.csv", "code,site\ne,s0\n")
    assert read(root)[0] == EXPECTED | {"img/e.png": (None, "test")}


@pytest.mark.parametrize(
    ("header", "values", "options"),
    [
        ("Usage", ("Training", "Validation"), {}),
        ("is_valid", ("False", "True"), {}),
        ("x", ("train", "val"), {"split_column": "x"}),
    ],
)
def test_a_split_column_of_another_name(root, header, values, options):
    table = rows(f"path,label,{header}", "{id},{y},={dog}")
    write(root / "t.csv", table.replace("=0", values[0]).replace("=1", values[1]))
    assert [split for _, split in read(root, **options)[0].values()] == ["train"] * 2 + ["val"] * 2


def test_a_workbook_with_notes_numbers_and_a_sheet_a_split(root):
    book = openpyxl.Workbook()
    book.active.append(["Labelled in spring"])
    for title, held in (("Train", [("a1", 1.0), (None, None), ("b2", 2)]), ("test", [("c3", 1)])):
        sheet = book.create_sheet(title)
        for row in [("Pets",), ("File name", "Class"), *held]:
            sheet.append(row)
    book.save(root / "pets.xlsx")
    found, said = read(root)
    assert list(found.values()) == [("1", "train"), ("2", "train"), ("1", "test")]
    assert "1 image that no table lists, such as img/d4.png" in said


def test_a_table_in_a_legacy_encoding_is_never_passed_over(root):
    write(root / "t.csv", rows("path,label", "{id},{y}").replace("cat", "猫咪").encode("gbk"))
    with pytest.raises(InputError, match=r"t\.csv.*--encoding"):
        check(root)
    assert read_manifest(root, DataOptions(encoding="gbk")).classes == ("dog", "猫咪")


def test_a_table_beside_two_batches_of_images_gives_labels_and_groups(tmp_path):
    write_images(tmp_path, "part_1/a1.png", "part_1/b2.png", "part_2/c3.png", "part_2/d4.png")
    write(tmp_path / "skin.csv", rows("lesion_id,image_id,dx,age", "L{cat},{id},{y},50"))
    manifest = read_manifest(tmp_path)
    assert manifest.classes == ("cat", "dog")
    assert manifest.table["group"].to_pylist() == ["L1", "L0", "L1", "L0"]


def test_a_whole_number_is_one_label_however_it_is_spelt(root):
    write(root / "t.csv", "path,label\na1,1\nb2,1.0\nc3,１\nd4,01")
    assert read_manifest(root).classes == ("01", "1")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("index.csv", rows("file,label", "{id}.png,{dog}")),
        ("concept_labels.csv", rows("image,fur,bark", "{id}.png,{cat},{dog}")),
        ("asked.csv", rows("image,concept,present,class", "{id}.png,fur,,{n}x")),
        ("train_log.txt", 'loss\n1,2\n3,4,5\n"6'),
        ("notes.csv", "café".encode("cp1252")),
    ],
)
def test_tables_that_do_not_displace_class_folders(tmp_path, name, content):
    write_images(tmp_path, *(f"{y}/{id}.png" for id, y in LABELS.items()))
    write(tmp_path / name, content)
    assert read(tmp_path)[0] == {f"{y}/{id}.png": (y, "train") for id, y in LABELS.items()}


@pytest.mark.parametrize(
    "expected",
    [
        {"train/1.png": ("a", "train"), "test/2.png": ("b", "test")},
        {"v2/a/Training/1.png": ("a", "train"), "v2/b/val/x/2.png": ("b", "val")},
        {"pets_train/1.png": ("a", "train"), "pets_test/2.png": ("b", "test")},
        {"pets_train/a/1.png": ("a", "train"), "pets_test/b/2.png": ("b", "test")},
        {"train/train/1.png": ("train", "train"), "test/train/2.png": ("train", "test")},
        {"valid/1.png": ("valid", "train"), "train/2.png": ("train", "train")},
    ],
    ids=lambda expected: next(iter(expected)),
)
def test_a_split_in_a_tables_paths(tmp_path, expected):
    lines = (json.dumps({"file_name": path, "label": y}) for path, (y, _) in expected.items())
    write(write_images(tmp_path, *expected) / "metadata.jsonl", "\n".join(lines))
    assert read(tmp_path)[0] == expected


@pytest.mark.parametrize("table", [False, True])
@pytest.mark.parametrize("path", ["a/test_001.png", "a/old validation/1.png"])
def test_a_split_name_that_is_not_used_is_reported(tmp_path, path, table):
    write_images(tmp_path, path, "a/latest.png", "test tube/1.png")
    if table:
        listed = f"path,label\n{path},a\na/latest.png,a\ntest tube/1.png,test tube"
        write(tmp_path / "labels.csv", listed)
    assert f"name another split: 1 image, such as {path}" in read(tmp_path)[1]


def test_numbered_headers_are_no_row_though_images_have_such_names(tmp_path):
    write_images(tmp_path, *(f"{n}.png" for n in range(4)))
    write(tmp_path / "t.csv", rows("0,1", "{n}.png,{y}"))
    assert [label for label, _ in read(tmp_path)[0].values()] == list(LABELS.values())


def test_a_table_without_a_header_loses_no_row(root):
    write(root / "t.csv", "Pets\na1.png,\nb2.png,dog\nc3.png,photo\nd4.png,dog\n")
    assert [label for label, _ in read(root)[0].values()] == [None, "dog", "photo", "dog"]


def test_a_table_in_each_batch_is_used_however_unequal_they_are(tmp_path):
    write_images(tmp_path, "part_1/a1.png", "part_1/b2.png", "part_1/c3.png", "part_2/d4.png")
    write(tmp_path / "part_1/t.csv", "file,label\na1,cat\nb2,dog\nc3,cat\n")
    write(tmp_path / "part_2/t.csv", "file,label\nd4,dog\n")
    assert [label for label, _ in read(tmp_path)[0].values()] == list(LABELS.values())
