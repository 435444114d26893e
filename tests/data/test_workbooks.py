"""What a workbook holds that a CSV file cannot."""

import zipfile

import openpyxl
import pytest

from ccr_ray.core.errors import InputError
from ccr_ray.data.detect import read_manifest
from tests.layouts import encoded, make_image, write

NAMES = ("a", "b", "c", "tile_x0012_y0034")


def workbook(root, rows, merged=(), replacing=None):
    """`replacing` edits the saved XML, to give what programs other than openpyxl write."""
    for name in NAMES:
        write(root / "img" / f"{name}.png", encoded(make_image(0, 0)))
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(file := root / "labels.xlsx")
    with zipfile.ZipFile(file) as saved:
        parts = {name: saved.read(name).decode() for name in saved.namelist()}
    with zipfile.ZipFile(file, "w") as edited:
        for name, text in parts.items():
            text = text.replace("<v></v>", "<v/>").replace("<v />", "<v/>")
            for old, new in (replacing or {}).items():
                text = text.replace(old, new)
            edited.writestr(name, text)
    return file


def labels(file):
    manifest = read_manifest(file)
    assert "Missing" not in " ".join(manifest.warnings)
    return [(*manifest.classes, None)[label] for label in manifest.table["label"].to_pylist()]


def test_a_merged_cell_labels_each_of_its_rows_and_a_merged_title_is_no_header(tmp_path):
    rows = [("Our pets",), ("scan", "kind"), *zip(NAMES, ["cat", None, "dog", None], strict=True)]
    file = workbook(tmp_path, rows, ["A1:B1", "B3:B4", "B5:B9"])
    assert labels(file) == ["cat", "cat", "dog", "dog"]
    assert labels(workbook(tmp_path, rows, ["B3:B4"])) == ["cat", "cat", "dog", None]


def test_a_header_of_two_rows_that_ends_in_a_merged_cell(tmp_path):
    rows = [("file", "label", "size"), (None, None, "w", "h")]
    rows += [(name, label, 3, 4) for name, label in zip(NAMES, ["cat", "dog"] * 2, strict=True)]
    assert labels(workbook(tmp_path, rows, ["A1:A2", "B1:B2", "C1:D1"])) == ["cat", "dog"] * 2


def test_an_escaped_line_break_is_no_part_of_a_label(tmp_path):
    written = ["red fox", "red fox_x000D_", "red_x000D_\nfox", "red fox_x000d_\n"]
    rows = [("file", "label_x000D_"), *zip(NAMES, written, strict=True)]
    assert labels(workbook(tmp_path, rows)) == ["red fox"] * 4


@pytest.mark.parametrize("header", ["label", "kind"])
@pytest.mark.parametrize("saved", ["<v/>", "<v>0</v>", ""])
def test_a_formula_that_was_never_computed_is_refused(tmp_path, header, saved):
    rows = [("file", header), *((name, "=1+1") for name in NAMES)]
    with pytest.raises(InputError, match=r"row 2: the label is a formula with no saved value"):
        read_manifest(workbook(tmp_path, rows, replacing={"<v/>": saved}))


def test_a_formula_gives_its_saved_value_and_matters_only_in_a_column_that_is_used(tmp_path):
    written = ["=1-1", '=""', 1, 1]
    rows = [("file", "label", "x"), *((n, y, "=PI()") for n, y in zip(NAMES, written, strict=True))]
    computed = {
        "1-1</f><v/>": "1-1</f><v>0</v>",
        '<c r="B3">': '<c r="B3" t="str">',
        'fullCalcOnLoad="1"': "",
    }
    assert labels(workbook(tmp_path, rows, replacing=computed)) == ["0", None, "1", "1"]
