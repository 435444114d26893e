"""Tables of paths with labels, splits or groups. Tables are joined by image, and must agree."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ccr_ray.core.errors import InputError, some
from ccr_ray.core.options import DataOptions
from ccr_ray.data.layouts import table_columns
from ccr_ray.data.layouts.folders import splits_in_paths, unused_split_names
from ccr_ray.data.layouts.table_columns import ImageTable, empty_as_null, split_column
from ccr_ray.data.layouts.table_paths import ImageFiles
from ccr_ray.data.manifest import MISSING, Manifest, make_manifest, manifest_rows, with_column
from ccr_ray.data.names import counted, encode_labels, name_labels
from ccr_ray.io.storage import Location

log = logging.getLogger(__name__)


def read_table_file(file: Location, options: DataOptions) -> Manifest:
    """A table that was given as DATA. The other files beside it are ignored."""
    images, warnings, question = ImageFiles(file.parent), list[str](), None
    tables = table_columns.read_image_tables(file, images, options)
    table_columns.check_named_columns(tables, options)
    if not options.folder_labels and not any("label" in table.found for table in tables):
        question = table_columns.find_labels(tables)
    rows = rows_of_tables(images, tables, options, warnings)
    if options.folder_labels:
        folders = pc.extract_regex(rows["path"], "(?P<folder>[^/]+)/[^/]*$")
        rows = with_column(rows, "label", pc.struct_field(folders, "folder"))
    manifest = manifest_of_rows(images.root, rows, tables).warn(*warnings)
    if manifest.classes or question:
        return replace(manifest, open_question=question)
    return manifest.warn(f"{file} has no label column. To train, name one with --label-column.")


def rows_of_tables(
    images: ImageFiles, tables: Sequence[ImageTable], options: DataOptions, warnings: list[str]
) -> pa.Table:
    """Manifest rows, with null where a table says nothing, and each row's `table` and `line`."""
    parts = []
    for number, listed in enumerate(tables):
        headers = {column: listed.sheet.header[at] for column, at in listed.found.items()}
        log.info("Reading %s, with the columns %s.", listed, headers)
        warnings += listed.notes
        sheet = listed.sheet.select(listed.found)
        if not (count := len(sheet)):
            raise InputError(f"{sheet.file} lists no images. Add a row for each below the header.")
        if (row := pc.index(sheet.columns["path"], "").as_py()) >= 0:
            raise InputError(f"{sheet.place(row)}: the path is empty. Fill it in or drop the row.")
        columns = {column: empty_as_null(cells) for column, cells in sheet.columns.items()}
        columns["split"] = split_column(sheet, headers.get("split"), options) or listed.split
        columns["path"], columns["stamp"] = images.resolve(sheet, columns["split"])
        rows = manifest_rows(count, **columns).append_column("table", pa.repeat(number, count))
        rows = rows.append_column("line", [sheet.lines])
        # A second header or a row of totals would become a class.
        missing = np.flatnonzero(pc.equal(rows["stamp"], MISSING)).tolist()
        if count >= 4 and set(missing) <= {0, count - 1}:
            margins = [at for at in missing if not re.search(r"[\d./]", str(rows["path"][at]))]
            warnings += [f"{sheet.place(at)}: left out, as it names no image." for at in margins]
            rows = rows.take(np.delete(np.arange(count), margins)) if margins else rows
        parts.append(rows)
    return pa.concat_tables(parts)


def manifest_of_rows(root: Location, rows: pa.Table, tables: Sequence[ImageTable]) -> Manifest:
    warnings: list[str] = []
    classes, labels = encode_labels(rows["label"], some(tables))
    rows = with_column(rows, "label", name_labels(labels, classes, root))  # one spelling a class
    # Sorted, so that sorting the spreadsheet changes neither the validation split nor the model.
    rows = _joined(rows.sort_by("path"), tables, warnings).drop_columns(["table", "line"])

    paths, splits = rows["path"], rows["split"]
    if splits.null_count:
        # Beside a list of the train images, an unlisted image is in no split.
        lists_train = pc.any(pc.equal(splits, "train")).as_py()
        default = pa.scalar(None if lists_train else "train", pa.string())
        splits = pc.coalesce(splits, splits_in_paths(paths, rows["label"]) or default)
    if len(left := paths.filter(pc.is_null(splits))):
        warnings.append(f"Left out {counted(len(left), 'image')} in no split, such as {left[0]}.")
    again = np.append(False, pc.equal(paths[1:], paths[:-1]))  # An image in two splits has two ids.
    ids = pc.if_else(again, pc.binary_join_element_wise(paths, splits, "#"), paths)
    rows = with_column(with_column(rows, "id", ids), "split", splits).filter(pc.is_valid(splits))
    manifest = make_manifest(root, "table", [rows], classes)
    if not any("split" in table.found for table in tables):
        warnings += unused_split_names(manifest)
    return manifest.warn(*warnings)


def _joined(rows: pa.Table, tables: Sequence[ImageTable], warnings: list[str]) -> pa.Table:
    """One row for each image and split, from rows that are sorted by path."""
    if (images := pc.count_distinct(rows["path"]).as_py()) == len(rows):
        return rows

    def place(of: pa.Table, row: int) -> str:
        sheet = tables[of["table"][row].as_py()].sheet
        return f"{sheet.file}, {sheet.unit} {of['line'][row]}"

    for column in ("label", "group", "split"):
        given = rows.filter(pc.is_valid(rows[column]))
        firsts = given.take(pc.index_in(rows["path"], given["path"]))
        differs = pc.not_equal(rows[column], firsts[column])
        if column == "split":  # `check` reports a few images in two splits. Many are a conflict.
            differs = pc.and_(differs, pc.not_equal(rows["table"], firsts["table"]))
        if (pc.sum(differs).as_py() or 0) > (images // 20 if column == "split" else 0):
            at = pc.index(differs, True).as_py()
            advice = (
                "Remove one row. If they are the boxes of a detection set, crop each into a folder."
                if rows["table"][at] == firsts["table"][at]
                else "Give the table that you mean as DATA, or move the other away."
            )
            raise InputError(
                f"{place(rows, at)}: {rows['path'][at]} has the {column} '{rows[column][at]}', but "
                f"'{firsts[column][at]}' in {place(firsts, at)}. An image has only one. {advice}"
            )
        rows = with_column(rows, column, pc.coalesce(rows[column], firsts[column]))

    numbered = rows.append_column("at", pa.array(np.arange(len(rows))))

    def first_of_each(*keys: str) -> np.ndarray:
        return np.sort(numbered.group_by(keys).aggregate([("at", "min")])["at_min"])

    if len(repeats := np.delete(np.arange(len(rows)), first_of_each("path", "split", "table"))):
        dropped = counted(len(repeats), "duplicate row")
        warnings.append(f"Dropped {dropped}, such as {place(rows, repeats[0])}.")
    return rows.take(first_of_each("path", "split"))
