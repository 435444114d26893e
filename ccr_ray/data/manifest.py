"""One table that lists a data set's images, whatever its layout."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ccr_ray.core.errors import InputError
from ccr_ray.data.names import SPLITS, counted, encode_labels
from ccr_ray.io.storage import Location

MISSING = "missing"  # The stamp of a file that is listed but not there.

SCHEMA = pa.schema(
    [
        ("id", pa.string()),  # unique, and the same wherever the data set lies
        ("path", pa.string()),  # the image's file or container, relative to the root if within it
        ("label", pa.int32()),
        ("split", pa.string()),
        ("group", pa.string()),  # the only column with nulls
        ("stamp", pa.string()),  # changes when the image may have changed
        # How to read `path`: file, zip, tar, parquet, cifar or idx. A container that lies within
        # the archive `path` adds where: "cifar at OFFSET LENGTH NAME".
        ("kind", pa.string()),
        ("offset", pa.int64()),  # in a tar the first byte, in other containers the row or member
        ("length", pa.int64()),  # in a zip or a tar the number of bytes
    ]
)
# Until `make_manifest` numbers the classes, a label is a class name or null.
_ROWS = SCHEMA.set(SCHEMA.get_field_index("label"), pa.field("label", pa.string()))


@dataclass(frozen=True)
class Manifest:
    """A row for each image, sorted by the data set's own splits: train, val, test."""

    root: Location
    layout: str
    classes: tuple[str, ...]
    table: pa.Table
    warnings: tuple[str, ...] = ()
    # Why no labels were read, although a file may hold them. Prediction still works.
    open_question: str | None = None

    def __len__(self) -> int:
        return len(self.table)

    @property
    def counts(self) -> dict[str, int]:
        """How many images each split has, for the splits that have any."""
        found = pc.value_counts(self.table["split"]).to_pylist()
        return {entry["values"]: entry["counts"] for entry in found}

    def settled(self) -> Manifest:
        """This manifest, for a command that needs labels. Raises `open_question` if it is set."""
        if self.open_question:
            raise InputError(self.open_question)
        return self

    def warn(self, *warnings: str) -> Manifest:
        """A copy with these warnings added."""
        return replace(self, warnings=tuple(dict.fromkeys((*self.warnings, *warnings))))

    def row(self, position: int) -> dict[str, Any]:
        """One image, as `ImageReader.read` takes it."""
        return dict(self.table.slice(position, 1).to_pylist()[0])


def manifest_rows(count: int, **columns: Any) -> pa.Table:
    """`count` rows, from arrays or from one value for all. The id defaults to the path."""
    given = {"id": columns["path"], "split": "train", "kind": "file", "offset": 0, "length": 0}
    arrays = []
    for field in _ROWS:
        value = columns.get(field.name, given.get(field.name))
        if value is None or isinstance(value, str | int):
            value = pa.repeat(pa.scalar(value, field.type), count)
        elif not isinstance(value, pa.Array | pa.ChunkedArray):
            value = pa.array(value, field.type)
        arrays.append(value.cast(field.type))
    return pa.table(arrays, schema=_ROWS)


def container_rows(path: str, count: int, **columns: Any) -> pa.Table:
    """The rows of a file that holds `count` images one after another."""
    offsets = pa.array(range(count), pa.int64())
    ids = pc.binary_join_element_wise(path, offsets.cast(pa.string()), "#")
    return manifest_rows(count, id=ids, path=path, offset=offsets, **columns)


def with_column(rows: pa.Table, name: str, values: pa.ChunkedArray) -> pa.Table:
    return rows.set_column(rows.schema.get_field_index(name), name, values)


def make_manifest(
    root: Location, layout: str, parts: Iterable[pa.Table], known: Sequence[str] = ()
) -> Manifest:
    """Join `parts`, keeping their order within each split. `known` classes are numbered first."""
    table = pa.concat_tables([_ROWS.empty_table(), *parts])
    classes, labels = encode_labels(table["label"], root, known=known)
    table = with_column(table, "label", labels)
    rank = pc.index_in(table["split"], pa.array(SPLITS))
    if pc.any(pc.less(rank[1:], rank[:-1])).as_py():
        table = table.take(pc.sort_indices(rank))
    manifest = Manifest(root, layout, classes, table)
    if not len(missing := table["path"].filter(pc.equal(table["stamp"], MISSING))):
        return manifest
    return manifest.warn(
        f"Missing: {len(missing):,} of {counted(len(table), 'image')}, such as {missing[0]} "
        f"(looked for in {root})."
    )
