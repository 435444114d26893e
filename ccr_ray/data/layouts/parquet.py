"""Parquet files with the images inside, as Hugging Face publishes data sets."""

from __future__ import annotations

import bisect
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, islice

import pyarrow as pa

from ccr_ray.core.errors import InputError, some, suggest
from ccr_ray.core.options import DataOptions
from ccr_ray.data.layouts.table_columns import empty_as_null, headers_for, split_column
from ccr_ray.data.listing import locate, stamp_of
from ccr_ray.data.manifest import Manifest, container_rows, make_manifest
from ccr_ray.data.names import distinct_classes, name_labels, split_within
from ccr_ray.data.tables import match_headers, open_parquet, parquet_sheet
from ccr_ray.data.text import read_class_names
from ccr_ray.io.storage import Location


def holds_images(file: Location) -> bool:
    with open_parquet(file) as parquet:
        return _image_column(parquet.schema_arrow) is not None


def read_parquet(root: Location, paths: Sequence[str], options: DataOptions) -> Manifest:
    beside = read_class_names([root], options.encoding)
    wanted = {column: names for column, names in headers_for(options).items() if column != "path"}
    known, parts = dict[str, None](), []
    for path in paths:
        with open_parquet(file := locate(root, path)) as parquet:
            schema, count = parquet.schema_arrow, parquet.metadata.num_rows
            found = {c: schema.names[at] for c, at in match_headers(schema.names, wanted).items()}
            read = parquet.read(list(found.values())).rename_columns(list(found))
        if options.path_column not in (None, image := _image_column(schema)):
            raise InputError(f"{file} has its images in {image!r}. Leave out --path-column.")
        for column in sorted(options.columns.keys() - {"path", *found}):
            header = options.columns[column]
            advice = suggest(header, schema.names)
            raise InputError(f"{file} has no column {header!r} for --{column}-column. {advice}")
        sheet = parquet_sheet(file, read)
        sheet.check_columns({column: at for at, column in enumerate(found)})
        columns = {column: empty_as_null(cells) for column, cells in sheet.columns.items()}
        if "label" in found and pa.types.is_integer(read["label"].type):
            classes = _class_names(schema, found["label"]) or beside
            known |= dict.fromkeys(classes)
            columns["label"] = name_labels(read["label"], classes, file)
        split = split_column(sheet, found.get("split"), options) or split_within(path) or "train"
        columns |= {"split": split, "kind": "parquet", "stamp": stamp_of(file)}
        parts.append(container_rows(path, count, **columns))
    manifest = make_manifest(root, "parquet", parts, list(known))
    if manifest.classes or "label" in found or len(schema.names) == 1:
        return manifest
    others = some(repr(name) for name in schema.names if name != image)
    return manifest.warn(f"{file} has no label column. If it is {others}, give --label-column.")


@contextmanager
def open_parquet_images(file: Location) -> Iterator[Callable[[int, int], bytes | Location]]:
    """Reads onwards from the last row where it can, and never holds a whole row group."""
    with open_parquet(file) as parquet:
        if (column := _image_column(parquet.schema_arrow)) is None:
            raise InputError(f"{file.name} has no column of images")
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        starts = [0, *accumulate(group.num_rows for group in groups)]
        cells: Iterator[pa.Scalar] = iter(())
        following = 0  # the row that `cells` gives next

        def read(offset: int, length: int) -> bytes | Location:
            nonlocal cells, following
            if offset >= starts[-1]:
                raise EOFError("the file ends before this row")
            group = bisect.bisect_right(starts, offset) - 1
            if not starts[group] < following <= offset:
                batches = parquet.iter_batches(32, [group], [column], use_threads=False)
                cells, following = (c for batch in batches for c in batch.column(0)), starts[group]
            skipped, following = offset - following, 0  # After a failure, start the group again.
            if (cell := next(islice(cells, skipped, None), None)) is None:
                raise EOFError("the file ends before this row")
            image, following = cell.as_py(), offset + 1
            if isinstance(image, dict) and image["bytes"] is None and image.get("path"):
                return locate(file.parent, image["path"])
            return (image["bytes"] if isinstance(image, dict) else image) or b""

        yield read


def _image_column(schema: pa.Schema) -> str | None:
    def is_bytes(type: pa.DataType) -> bool:
        if pa.types.is_struct(type):
            return type.get_field_index("bytes") >= 0
        return type in (pa.binary(), pa.large_binary(), pa.binary_view())

    names = [field.name for field in schema if is_bytes(field.type)]
    preferred = match_headers(names, {"image": ("image", "img", "jpg", "png", "image_bytes")})
    return names[preferred.get("image", 0)] if names else None


def _class_names(schema: pa.Schema, column: str) -> tuple[str, ...]:
    try:
        feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]
        return distinct_classes([str(name) for name in feature["names"]])
    except (KeyError, TypeError, ValueError):
        return ()
