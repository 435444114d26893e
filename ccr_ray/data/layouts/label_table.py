"""A table of paths and labels, with optional splits and groups."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ccr_ray.core.errors import InputError, some
from ccr_ray.data.layouts.columns import group_column, split_column
from ccr_ray.data.layouts.path_splits import splits_in_paths, unused_split_names
from ccr_ray.data.layouts.several_labels import several_labels_warnings
from ccr_ray.data.layouts.table_columns import ImageTable, find_labels
from ccr_ray.data.layouts.table_paths import Pictures
from ccr_ray.data.manifest import MISSING, Manifest, make_manifest, manifest_rows
from ccr_ray.data.names import counted, encode_labels
from ccr_ray.data.tables import Table

log = logging.getLogger(__name__)


def manifest_of_tables(
    pictures: Pictures, listed: Sequence[ImageTable], by_folders: Manifest | None = None
) -> Manifest:
    """Several tables, such as train.csv and test.csv, take their splits from their names.

    With `by_folders`, the tables give only splits and groups, and the labels are the folders'.
    """
    question = find_labels(listed) if by_folders is None else None
    tables = [one.sheet.table(one.found) for one in listed]
    warnings = list(dict.fromkeys(note for one in listed for note in one.notes))
    if "label" not in tables[0].columns and len(tables) == 1 and not (question or by_folders):
        warnings.append(
            f"{tables[0].file} has no label column, so its images can only be predicted. "
            "To learn from them, name one with --label-column."
        )
    parts = []
    for number, (one, table) in enumerate(zip(listed, tables, strict=True)):
        columns = (f"{column} from {one.sheet.header[at]!r}" for column, at in one.found.items())
        log.info("Reading %s: %s.", one, ", ".join(columns))
        part = _rows(pictures, table, one.split, by_folders)
        part = _without_margins(part, table, warnings)
        parts.append(part.append_column("table", pa.repeat(number, len(part))))
    rows = pa.concat_tables(parts)
    classes, labels = encode_labels(rows["name"], some(listed))
    warnings += several_labels_warnings(classes)
    rows = rows.set_column(rows.schema.get_field_index("label"), "label", labels)
    # Sorted, so that sorting the spreadsheet changes neither the carved splits nor the model.
    rows = rows.sort_by("path")
    rows = _settle_repeats(rows, tables, warnings).drop(["name", "row", "table"])
    if not any("split" in table.columns for table in tables):
        warnings += unused_split_names(rows, classes)
    return replace(
        make_manifest(pictures.root, "table", classes, [rows], warnings), open_question=question
    )


def _rows(
    pictures: Pictures, table: Table, split: str | None, by_folders: Manifest | None
) -> pa.Table:
    """The splits come from the table's column, or else its name (`split`), or else its paths."""
    columns, count = table.columns, len(table)
    if not count:
        raise InputError(f"{table.file} lists no images. Add a row for each below the header.")
    if (row := pc.index(columns["path"], "").as_py()) >= 0:
        raise InputError(f"{table.place(row)}: the path is empty. Fill it in, or remove the row.")
    given = split_column(columns["split"], table.place) if "split" in columns else None
    splits = pa.chunked_array([pa.repeat(split or "train", count)]) if given is None else given
    paths, stamps = pictures.resolve(table, splits)
    names = columns.get("label", pa.chunked_array([pa.repeat("", count)]))
    if by_folders is not None:
        labels = by_folders.table["label"].take(pc.index_in(paths, by_folders.table["path"]))
        names = pa.chunked_array([["", *by_folders.classes]]).take(pc.add(labels, 1)).fill_null("")
    if given is None and split is None and (in_paths := splits_in_paths(paths, names)) is not None:
        splits = in_paths
    groups = group_column(columns["group"]) if "group" in columns else None
    rows = manifest_rows(count, path=paths, stamp=stamps, split=splits, group=groups)
    return rows.append_column("name", names).append_column("row", pa.array(np.arange(count)))


def _without_margins(rows: pa.Table, table: Table, warnings: list[str]) -> pa.Table:
    """Without a second header or a row of totals, whose label would become a class."""
    missing = np.flatnonzero(pc.equal(rows["stamp"], MISSING)).tolist()
    if len(rows) < 4 or not set(missing) <= {0, len(rows) - 1}:
        return rows
    margins = [at for at in missing if not re.search(r"[\d./]", rows["path"][at].as_py())]
    for at in margins:
        warnings.append(f"{table.place(at)}: left out, as {rows['path'][at]} is no picture.")
    return rows.take(np.delete(np.arange(len(rows)), margins)) if margins else rows


def _settle_repeats(rows: pa.Table, tables: Sequence[Table], warnings: list[str]) -> pa.Table:
    """Drop a row that repeats another, and give an image in two splits two ids."""
    repeats = pc.equal(rows["path"][1:], rows["path"][:-1]).to_numpy().nonzero()[0] + 1
    if not len(repeats):
        return rows

    def place(row: dict[str, int]) -> str:
        return tables[row["table"]].place(row["row"])

    keep = np.ones(len(rows), bool)
    renamed = np.zeros(len(rows), bool)
    seen = set()
    pairs = zip(rows.take(repeats - 1).to_pylist(), rows.take(repeats).to_pylist(), strict=True)
    for index, (earlier, row) in zip(repeats, pairs, strict=True):
        for column, shown in (("label", "name"), ("group", "group")):
            if row[column] != earlier[column]:
                raise InputError(
                    f"{place(row)}: {row['path']} has the {column} {row[shown]!r}, but "
                    f"{earlier[shown]!r} in {place(earlier)}. An image has one {column}: "
                    "remove one of the rows. If they are the boxes of a detection set, crop each "
                    "into a folder for its class."
                )
        seen.add((earlier["path"], earlier["split"]))
        keep[index] = (row["path"], row["split"]) not in seen
        renamed[index] = True
    if dropped := int((~keep).sum()):
        first = rows.slice(int(keep.argmin()), 1).to_pylist()[0]
        warnings.append(f"Dropped {counted(dropped, 'duplicate row')}, such as {place(first)}.")
    ids = pc.if_else(
        renamed, pc.binary_join_element_wise(rows["id"], rows["split"], "#"), rows["id"]
    )
    return rows.set_column(0, "id", ids).filter(keep)
