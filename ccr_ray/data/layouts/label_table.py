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
from ccr_ray.core.problem import UNLABELLED
from ccr_ray.data.layouts import table_columns
from ccr_ray.data.layouts.path_splits import splits_in_paths, unused_split_names
from ccr_ray.data.layouts.several_labels import several_labels_warnings
from ccr_ray.data.layouts.table_columns import ImageTable, empty_as_null, split_column
from ccr_ray.data.layouts.table_paths import ImageFiles
from ccr_ray.data.manifest import MISSING, Manifest, make_manifest, manifest_rows
from ccr_ray.data.names import counted, encode_labels
from ccr_ray.io.storage import Location

log = logging.getLogger(__name__)

# What the tables say of an image, with null for what they do not say, and where they say it.
_ROWS = pa.schema(
    [(name, pa.string()) for name in ("path", "stamp", "label", "split", "group")]
    + [("table", pa.int64()), ("line", pa.int64())]
)


def read_table_file(file: Location, options: DataOptions) -> Manifest:
    """A table that was given as DATA. The files beside it play no part."""
    images, warnings, question = ImageFiles(file.parent), list[str](), None
    tables = table_columns.read_image_tables(file, images, options)
    table_columns.check_named_columns(tables, options)
    if not options.folder_labels and not any("label" in table.found for table in tables):
        question = table_columns.find_labels(tables)
    rows = rows_of_tables(images, tables, options, warnings)
    if options.folder_labels:
        folders = pc.extract_regex(rows["path"], "(?P<folder>[^/]+)/[^/]*$")
        rows = with_column(rows, "label", pc.struct_field(folders, "folder"))
    manifest = manifest_of_rows(images.root, rows, tables, warnings)
    if manifest.classes or question:
        return replace(manifest, open_question=question)
    advice = f"{file} has no label column. To train on it, name one with --label-column."
    return replace(manifest, warnings=(*manifest.warnings, advice))


def new_rows(count: int, **columns: pa.ChunkedArray | None) -> pa.Table:
    given = ((columns.get(field.name), field.type) for field in _ROWS)
    return pa.table([pa.nulls(count, kind) if c is None else c for c, kind in given], schema=_ROWS)


def with_column(rows: pa.Table, name: str, values: pa.ChunkedArray) -> pa.Table:
    return rows.set_column(rows.schema.get_field_index(name), name, values)


def rows_of_tables(
    images: ImageFiles, tables: Sequence[ImageTable], options: DataOptions, warnings: list[str]
) -> pa.Table:
    """Every row of `tables`. Its split comes from a column, or else from its table's name."""
    parts = [_ROWS.empty_table()]
    for number, listed in enumerate(tables):
        headers = {column: listed.sheet.header[at] for column, at in listed.found.items()}
        log.info("Reading %s, with the columns %s.", listed, headers)
        warnings += listed.notes
        table = listed.sheet.table(listed.found)
        columns, count = table.columns, len(table)
        if not count:
            raise InputError(f"{table.file} lists no images. Add a row for each below the header.")
        if (row := pc.index(columns["path"], "").as_py()) >= 0:
            raise InputError(f"{table.place(row)}: the path is empty. Fill it in, or remove it.")
        splits = pa.chunked_array([pa.repeat(pa.scalar(listed.split, pa.string()), count)])
        if "split" in columns:
            splits = (
                split_column(columns["split"], headers["split"], table.place, options) or splits
            )
        paths, stamps = images.resolve(table, splits.fill_null("train"))
        given = {c: empty_as_null(columns[c]) for c in ("label", "group") if c in columns}
        place = {"table": pa.repeat(number, count), "line": pa.array(table.lines)}
        rows = new_rows(count, path=paths, stamp=stamps, split=splits, **given, **place)
        # A second header or a row of totals would become a class.
        missing = np.flatnonzero(pc.equal(stamps, MISSING)).tolist()
        if count >= 4 and set(missing) <= {0, count - 1}:
            margins = [at for at in missing if not re.search(r"[\d./]", paths[at].as_py())]
            warnings += [f"{table.place(at)}: left out, as it names no image." for at in margins]
            rows = rows.take(np.delete(np.arange(count), margins)) if margins else rows
        parts.append(rows)
    return pa.concat_tables(parts)


def manifest_of_rows(
    root: Location, rows: pa.Table, tables: Sequence[ImageTable], warnings: list[str]
) -> Manifest:
    classes, labels = encode_labels(rows["label"], some(tables))
    names = pa.array(classes, pa.string()).take(pc.if_else(pc.less(labels, 0), None, labels))
    # Sorted, so that sorting the spreadsheet changes neither the validation split nor the model.
    rows = _joined(with_column(rows, "label", names).sort_by("path"), tables, warnings)

    paths, splits = rows["path"], rows["split"]
    if splits.null_count:
        in_paths = splits_in_paths(paths, rows["label"].fill_null(""))
        lists_train = pc.any(pc.equal(splits, "train")).as_py()
        splits = pc.coalesce(
            splits, in_paths or pa.scalar(None if lists_train else "train", "string")
        )
    if len(left := paths.filter(pc.is_null(splits))):
        warnings.append(f"Left out {counted(len(left), 'image')} in no split, such as {left[0]}.")
    again = np.append(False, pc.equal(paths[1:], paths[:-1]))  # An image in two splits has two ids.
    listed = manifest_rows(
        len(rows),
        id=pc.if_else(again, pc.binary_join_element_wise(paths, splits, "#"), paths),
        label=pc.index_in(rows["label"], pa.array(classes, pa.string())).fill_null(UNLABELLED),
        split=splits,
        **{name: rows[name] for name in ("path", "stamp", "group")},
    ).filter(pc.is_valid(splits))
    warnings += several_labels_warnings(classes)
    if not any("split" in table.found for table in tables):
        warnings += unused_split_names(listed, classes)
    return make_manifest(root, "table", classes, [listed], list(dict.fromkeys(warnings)))


def _joined(rows: pa.Table, tables: Sequence[ImageTable], warnings: list[str]) -> pa.Table:
    """One row for each image and split, from rows that are sorted by path."""
    if (images := pc.count_distinct(rows["path"]).as_py()) == len(rows):
        return rows

    def place(row: dict[str, int]) -> str:
        sheet = tables[row["table"]].sheet
        return f"{sheet.file}, {sheet.unit} {row['line']}"

    def disagreement(column: str, row: dict[str, int], first: dict[str, int]) -> InputError:
        advice = "Give the table that you mean as DATA, or move the other away."
        if row["table"] == first["table"]:
            advice = (
                "Remove one of the rows. If they are the boxes of a detection set, crop each into "
                "a folder for its class."
            )
        return InputError(
            f"{place(row)}: {row['path']} has the {column} {row[column]!r}, but {first[column]!r} "
            f"in {place(first)}. An image has one {column}. {advice}"
        )

    for column in ("label", "group", "split"):
        given = rows.filter(pc.is_valid(rows[column]))
        firsts = given.take(pc.index_in(rows["path"], given["path"]))
        differs = pc.not_equal(rows[column], firsts[column])
        if column == "split":  # `check` reports a few images in two splits. Many are rival splits.
            differs = pc.and_(differs, pc.not_equal(rows["table"], firsts["table"]))
        if (pc.sum(differs).as_py() or 0) > (images // 20 if column == "split" else 0):
            at = pc.index(differs, True).as_py()
            raise disagreement(column, *(t.slice(at, 1).to_pylist()[0] for t in (rows, firsts)))
        rows = with_column(rows, column, pc.coalesce(rows[column], firsts[column]))

    numbered = rows.append_column("at", pa.array(np.arange(len(rows))))

    def first_of_each(*keys: str) -> np.ndarray:
        return np.sort(numbered.group_by(keys).aggregate([("at", "min")])["at_min"])

    if len(repeats := np.delete(np.arange(len(rows)), first_of_each("path", "split", "table"))):
        example = place(rows.slice(repeats[0], 1).to_pylist()[0])
        warnings.append(f"Dropped {counted(len(repeats), 'duplicate row')}, such as {example}.")
    return rows.take(first_of_each("path", "split"))
