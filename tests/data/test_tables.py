"""The table reader, and the data set that a table of paths and labels describes."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.data.detect import read_manifest
from ccr_ray.data.tables import read_sheets
from ccr_ray.data.text import read_text
from ccr_ray.io.storage import Location
from tests.layouts import encoded, make_image, write

PNG = encoded(make_image(0, 0))
CLEAN = "path,label,split\nimg/é 1.png,NA,train\nimg/2.png,007,val\nimg/3.png,None,test\n"
EXPECTED = [
    ("img/é 1.png", "NA", "train"),
    ("img/2.png", "007", "val"),
    ("img/3.png", "None", "test"),
]
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "Labels, by image; spring\n,,\n" + CLEAN,
    "headers": " File Name ,CLASS,\u00a0Split\n" + "".join(ROWS),
    "padded": CLEAN.replace(",", " , "),
    "quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "backslashes": CLEAN.replace("img/", ".\\img\\"),
    "another machine": CLEAN.replace("img/", "C:\\Users\\me\\set\\img\\"),
    "no folder": CLEAN.replace("img/", ""),
    "no extension": CLEAN.replace(".png", ""),
    "another case": CLEAN.replace("img/2.png", "IMG/2.PNG"),
    "decomposed": CLEAN.replace("é", "e\u0301"),
    "split names": CLEAN.replace("val", "Validation").replace("train", "TRAINING"),
    "index column": "," + HEADER + "".join(f"{n},{row}" for n, row in enumerate(ROWS)),
    "trailing commas": HEADER + "".join(row.replace("\n", ",,\n") for row in ROWS),
    "fenced": f"```csv\n{CLEAN}```\n",
    "full-width": CLEAN.replace("train", "ｔｒａｉｎ"),
    "sorted": HEADER + "".join(ROWS[::-1]),
    "joined": HEADER + ROWS[0] + "\ufeff" + HEADER + ROWS[1] + ROWS[2],
}


@pytest.fixture
def root(tmp_path):
    for path, _, _ in EXPECTED:
        write(tmp_path / path, PNG)
    return tmp_path


def rows_of(manifest):
    names = (*manifest.classes, None)
    return [(r["id"], names[r["label"]], r["split"]) for r in manifest.table.to_pylist()]


@pytest.mark.parametrize("way", SAVED)
def test_a_table_as_people_save_it_gives_the_clean_result(root, way):
    manifest = read_manifest(write(root / "labels.csv", SAVED[way]))
    assert (rows_of(manifest), manifest.warnings) == (EXPECTED, ())


def test_absolute_paths_within_the_folder_become_relative(root):
    table = write(root / "labels.csv", CLEAN.replace("img/", f"{root}/img/"))
    assert rows_of(read_manifest(table)) == EXPECTED


def test_a_table_without_a_header(root):
    manifest = read_manifest(write(root / "list.csv", "img/2.png;a\nimg/3.png;b\n"))
    assert rows_of(manifest) == [("img/2.png", "a", "train"), ("img/3.png", "b", "train")]


def test_json_lines_with_numbers_and_gaps(root):
    lines = '{"file_name": "img/2.png", "label": 10.0}\n\n{"Label": 9, "File_Name": "img/3.png"}\n'
    lines += '{"file_name": "img/é 1.png", "label": null, "boxes": [1]}'
    manifest = read_manifest(write(root / "metadata.jsonl", lines))
    assert (manifest.classes, manifest.table["label"].to_pylist()) == (("9", "10"), [1, 0, -1])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "no path column, and no rows"),
        ("t.csv", HEADER, "lists no images"),
        ("t.csv", "picture,label\nx,y\n", "no path column: its header reads 'picture', 'label'"),
        ("t.csv", "path,label,Label\nx,y,z\n", "line 1: two columns are named"),
        ("t.csv", CLEAN + "\nx.png,a,holdout\n", "line 6: the split is 'holdout'"),
        ("t.csv", CLEAN + "x.png,a,\n", "line 5: the split is empty"),
        ("t.csv", CLEAN + ",a,test\n", "line 5: the path is empty"),
        ("t.csv", CLEAN + "x.png,red, ripe,test\n", "line 5: 4 cells under a header of 3"),
        ("t.csv", HEADER + 'x.png,"a,test\n' + ROWS[0], "line 2: a double quote opens"),
        ("t.csv", CLEAN + "img/2.png,cat,val\n", "line 5: .* 'cat', but '007' in .*line 3"),
        ("t.csv", CLEAN + "https://example.org/x.png,a,test\n", "line 5: images are not fetched"),
        ("t.csv", (HEADER + "x.png,собака,test\n").encode("cp1251"), "not UTF-8.*--encoding"),
        ("t.csv", b"PK\3\4\x14\0\0\0\x08" + bytes(range(128)), "not a text file"),
        ("t.jsonl", '{"path": "a"}\n{"path": }\n', "line 2, column 10: not valid JSON"),
        ("t.jsonl", '{"path": "a", "label": ["x", "y"]}', "line 1: the label holds several"),
        ("t.jsonl", '{"path": ' + "[" * 100_000, "line 1: the JSON nests too deeply"),
    ],
    ids=lambda value: repr(value)[-25:],
)
def test_a_bad_table_names_its_line_and_the_cause(root, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_manifest(write(root / name, content))


def test_a_repeated_row_is_dropped_unless_it_is_in_another_split(root):
    manifest = read_manifest(write(root / "t.csv", CLEAN + ROWS[1] + "img/2.png,007,test\n"))
    assert rows_of(manifest) == [*EXPECTED[:2], ("img/2.png#test", "007", "test"), EXPECTED[2]]
    assert manifest.warnings == (f"Dropped 1 duplicate row, such as {root}/t.csv, line 5.",)


def test_a_missing_file_is_not_replaced_by_a_namesake(root):
    manifest = read_manifest(write(root / "t.csv", CLEAN + "2.png,a,test\nold/3.png,a,test\n"))
    assert "Missing: 2 of 5 images" in manifest.warnings[0]


def test_bare_names_are_told_apart_by_split_or_refused(tmp_path):
    for path in ("train/1.png", "test/1.png"):
        write(tmp_path / path, PNG)
    write(tmp_path / "train.csv", "id,label\n1,a\n")
    write(tmp_path / "test.csv", "id\n1\n")
    write(tmp_path / "sample_submission.csv", "id,label\n1,b\n")
    expected = [("train/1.png", "a", "train"), ("test/1.png", None, "test")]
    assert rows_of(read_manifest(tmp_path)) == expected

    write(tmp_path / "train" / "copy" / "1.png", PNG)
    with pytest.raises(InputError, match=r"train.csv, line 2: 1 could be any of train/1.png, "):
        read_manifest(tmp_path).settled()


def test_a_metadata_file_in_each_split_folder(tmp_path):
    for split, label in (("train", "a"), ("valid", "b")):
        write(tmp_path / split / "1.png", PNG)
        write(tmp_path / split / "metadata.csv", f"file_name,label\n1.png,{label}\n")
    expected = [("train/1.png", "a", "train"), ("valid/1.png", "b", "val")]
    assert rows_of(read_manifest(tmp_path)) == expected


def test_which_of_class_folders_and_a_table_gives_the_labels(tmp_path):
    for path in ("a/1.png", "b/1.png"):
        write(tmp_path / path, PNG)
    table = "path,label\na/1.png,x\nb/1.png,y\n"
    write(tmp_path / "old.csv", table)
    write(tmp_path / "test.csv", "path,label,prediction\na/1.png,a,b\n")
    by_table = read_manifest(tmp_path)
    assert by_table.classes == ("x", "y")
    assert "old.csv, not from the folders a, b" in by_table.warnings[0]
    assert read_manifest(tmp_path, DataOptions(folder_labels=True)).classes == ("a", "b")
    assert read_manifest(tmp_path / "old.csv", DataOptions(folder_labels=True)).classes == (
        "a",
        "b",
    )


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "t.csv").open("wb") as file:
        file.truncate(2**31)
    with pytest.raises(InputError, match=r"2,048.0 MB, and the limit is 1,024 MB"):
        read_text(tmp_path / "t.csv")


CELLS = st.text('ab0 ,;|\t"\n\\é猫', min_size=1).map(str.strip).filter(bool)


@given(
    rows=st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=6),
    delimiter=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_whatever_the_csv_module_writes_reads_back(tmp_path_factory, rows, delimiter, encoding):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("Left", "Right"), *rows])
    file = write(tmp_path_factory.getbasetemp() / "t.csv", text.getvalue().encode(encoding))
    (table,) = read_sheets(Location.of(file), {"l": ["left"], "r": ["right"]})
    assert list(zip(table.values("Left"), table.values("Right"), strict=True)) == rows
