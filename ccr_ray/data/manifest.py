"""One table that lists a data set's images, whatever its layout."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import UNLABELLED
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
_DEFAULTS = {"label": UNLABELLED, "split": "train", "kind": "file", "offset": 0, "length": 0}


@dataclass(frozen=True)
class Manifest:
    """One row an image: train, then val, then test, as the data set itself names them."""

    root: Location
    layout: str
    classes: tuple[str, ...]
    table: pa.Table
    warnings: tuple[str, ...] = ()
    # Why it has no labels, where a file may hold them. Only predicting can go on without an answer.
    open_question: str | None = None

    def __len__(self) -> int:
        return len(self.table)

    @property
    def counts(self) -> dict[str, int]:
        """How many images each split has, for the splits that have any."""
        found = pc.value_counts(self.table["split"]).to_pylist()
        return {entry["values"]: entry["counts"] for entry in found}

    def settled(self) -> Manifest:
        """Itself, for a command that needs the labels. An open question stops the command."""
        if self.open_question:
            raise InputError(self.open_question)
        return self

    def row(self, position: int) -> dict[str, Any]:
        """One image, as `ImageReader.read` takes it."""
        return dict(self.table.slice(position, 1).to_pylist()[0])


def manifest_rows(count: int, **columns: Any) -> pa.Table:
    """`count` rows, from arrays or from one value for all. The id defaults to the path."""
    given = _DEFAULTS | {"id": columns["path"]} | columns
    arrays = []
    for field in SCHEMA:
        value = given.get(field.name)
        if value is None or isinstance(value, str | int):
            value = pa.repeat(pa.scalar(value, field.type), count)
        elif not isinstance(value, pa.Array | pa.ChunkedArray):
            value = pa.array(value, field.type)
        arrays.append(value.cast(field.type))
    return pa.table(arrays, schema=SCHEMA)


def container_rows(path: str, count: int, **columns: Any) -> pa.Table:
    """The rows of a file that holds `count` images one after another."""
    offsets = pa.array(range(count), pa.int64())
    ids = pc.binary_join_element_wise(path, offsets.cast(pa.string()), "#")
    return manifest_rows(count, id=ids, path=path, offset=offsets, **columns)


def make_manifest(
    root: Location,
    layout: str,
    classes: Sequence[str],
    parts: Iterable[pa.Table],
    warnings: Sequence[str] = (),
) -> Manifest:
    """Join `parts`, keeping their order within each split."""
    table = pa.concat_tables([SCHEMA.empty_table(), *parts])
    rank = pc.index_in(table["split"], pa.array(SPLITS))
    if pc.any(pc.less(rank[1:], rank[:-1])).as_py():
        table = table.take(pc.sort_indices(rank))
    missing = table["path"].filter(pc.equal(table["stamp"], MISSING))
    if len(missing):
        warnings = [
            *warnings,
            f"Missing: {len(missing):,} of {counted(len(table), 'image')}, "
            f"such as {missing[0].as_py()} (looked for in {root}).",
        ]
    return Manifest(root, layout, tuple(classes), table, tuple(warnings))


def named_manifest(
    root: Location,
    layout: str,
    parts: Sequence[pa.Table],
    names: Sequence[pa.ChunkedArray | None],
    *,
    known: Sequence[str] = (),
    warnings: Sequence[str] = (),
) -> Manifest:
    """As `make_manifest`, given each part's labels as class names, so that they match by name."""
    chunks: list[pa.Array] = []
    for part, column in zip(parts, names, strict=True):
        chunks += [pa.nulls(len(part), pa.string())] if column is None else column.chunks
    classes, labels = encode_labels(pa.chunked_array(chunks, pa.string()), root, known=known)
    table = pa.concat_tables(parts).set_column(SCHEMA.get_field_index("label"), "label", labels)
    return make_manifest(root, layout, classes, [table], warnings)
