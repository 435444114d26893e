"""A table of paths and labels, with optional splits and groups."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ccr_ray.core.errors import InputError
from ccr_ray.data.layouts.columns import (
    ANNOTATION_HEADERS,
    PATH_HEADERS,
    group_column,
    split_column,
)
from ccr_ray.data.layouts.table_paths import resolve_paths
from ccr_ray.data.listing import IMAGE_SUFFIXES, relative
from ccr_ray.data.manifest import Manifest, make_manifest, manifest_rows
from ccr_ray.data.names import counted, encode_labels, some, split_within
from ccr_ray.data.tables import Table, read_table
from ccr_ray.io.storage import Location

_HEADERS = {"path": PATH_HEADERS, **ANNOTATION_HEADERS, "prediction": ("prediction",)}


def read_label_table(file: Location) -> Table:
    return read_table(file, _HEADERS, required=["path"], unnamed=_unnamed)


def manifest_of_tables(root: Location, tables: Sequence[Table]) -> Manifest:
    """Several tables, such as train.csv and test.csv, take their splits from their names."""
    warnings = []
    parts = []
    for number, table in enumerate(tables):
        if "label" not in table.columns and len(tables) == 1:
            warnings.append(
                f"{table.file} has no label column, so its images can only be predicted. "
                "To learn from them, name a column label."
            )
        parts.append(_rows(root, table).append_column("table", pa.repeat(number, len(table))))
    rows = pa.concat_tables(parts)
    classes, labels = encode_labels(rows["name"], some(table.file for table in tables))
    rows = rows.set_column(rows.schema.get_field_index("label"), "label", labels)
    # Sorted, so that sorting the spreadsheet changes neither the carved splits nor the model.
    rows = rows.sort_by("path")
    rows = _settle_repeats(rows, tables, warnings)
    return make_manifest(root, "table", classes, [rows.drop(["name", "row", "table"])], warnings)


def _unnamed(cells: Sequence[str]) -> Sequence[str] | None:
    """Without a header, a table is a path and perhaps a label."""
    if 1 <= len(cells) <= 2 and cells[0].lower().endswith(IMAGE_SUFFIXES):
        return ("path", "label")[: len(cells)]
    return None


def _rows(root: Location, table: Table) -> pa.Table:
    columns, count = table.columns, len(table)
    if not count:
        raise InputError(f"{table.file} lists no images. Add a row for each below the header.")
    if (row := pc.index(columns["path"], "").as_py()) >= 0:
        raise InputError(f"{table.place(row)}: the path is empty. Fill it in, or remove the row.")
    splits = split_column(columns["split"], table.place) if "split" in columns else None
    if splits is None:
        named = split_within(re.sub(r"\.\w+$", "", relative(root, table.file)))
        splits = pa.chunked_array([pa.repeat(named or "train", count)])
    paths, stamps = resolve_paths(root, table, splits)
    groups = group_column(columns["group"]) if "group" in columns else None
    rows = manifest_rows(count, path=paths, stamp=stamps, split=splits, group=groups)
    rows = rows.append_column("name", columns.get("label", pa.repeat("", count)))
    return rows.append_column("row", pa.array(np.arange(count)))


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
                    "remove one of the rows."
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
