"""Parquet files with the images inside, as Hugging Face publishes data sets."""

from __future__ import annotations

import bisect
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

import pyarrow as pa

from ccr_ray.core.errors import InputError, some, suggest
from ccr_ray.core.options import DataOptions
from ccr_ray.data.layouts.lists import name_labels, read_class_names
from ccr_ray.data.layouts.several_labels import several_labels_warnings
from ccr_ray.data.layouts.table_columns import empty_as_null, headers_for, split_column
from ccr_ray.data.listing import locate, stamp_of
from ccr_ray.data.manifest import Manifest, container_rows, named_manifest
from ccr_ray.data.names import distinct_classes, split_within
from ccr_ray.data.tables import as_text, match_headers, open_parquet
from ccr_ray.io.storage import Location

_ROWS_AT_ONCE = 32


def holds_images(file: Location) -> bool:
    with open_parquet(file) as parquet:
        return _image_column(parquet.schema_arrow) is not None


def read_parquet(root: Location, paths: Sequence[str], options: DataOptions) -> Manifest:
    beside = read_class_names([root], encoding=options.encoding)
    wanted = {column: names for column, names in headers_for(options).items() if column != "path"}
    known: dict[str, None] = {}
    parts, names = [], []
    for path in paths:
        file = locate(root, path)
        with open_parquet(file) as parquet:
            schema, count = parquet.schema_arrow, parquet.metadata.num_rows
            found = match_headers(schema.names, wanted)
            for column, header in options.columns.items():
                if column in wanted and column not in found:
                    raise InputError(
                        f"{file} has no column {header!r} for --{column}-column. "
                        f"{suggest(header, schema.names)}"
                    )
            if options.path_column not in (None, (image := _image_column(schema))):
                raise InputError(f"{file} has its images in {image!r}. Leave out --path-column.")
            headers = {column: schema.names[at] for column, at in found.items()}
            read = parquet.read(list(headers.values()))
        text = {column: as_text(read[header], header, file) for column, header in headers.items()}
        if "label" in headers and pa.types.is_integer(read[headers["label"]].type):
            classes = _class_names(schema, headers["label"]) or beside
            known.update(dict.fromkeys(classes))
            text["label"] = name_labels(read[headers["label"]], classes, file)
        split = None
        if "split" in text:
            split = split_column(text["split"], headers["split"], _rows_of(file), options)
        names.append(text.get("label"))
        parts.append(
            container_rows(
                path,
                count,
                kind="parquet",
                stamp=stamp_of(file),
                split=(split_within(path) or "train") if split is None else split,
                group=empty_as_null(text["group"]) if "group" in text else None,
            )
        )
    warnings = []
    if all(labels is None for labels in names) and len(schema.names) > 1:
        others = some(repr(name) for name in schema.names if name != _image_column(schema))
        warnings.append(f"{file} has no label column. If it is {others}, give --label-column.")
    manifest = named_manifest(root, "parquet", parts, names, known=tuple(known), warnings=warnings)
    several = several_labels_warnings(manifest.classes)
    return replace(manifest, warnings=(*manifest.warnings, *several))


class ParquetImages:
    """Reads on from the last row where it can, and never holds a whole row group."""

    def __init__(self, file: Location) -> None:
        self._folder = file.parent
        self._file = open_parquet(file)
        self._column = _image_column(self._file.schema_arrow)
        if self._column is None:
            raise InputError(f"{file.name} has no column of images")
        groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
        self._starts = [0, *accumulate(group.num_rows for group in groups)]
        self._group = -1
        self._batches: Iterator[pa.RecordBatch] = iter(())
        self._first, self._images = 0, pa.array([])

    def read(self, offset: int, length: int) -> bytes | Location:
        group = bisect.bisect_right(self._starts, offset) - 1
        if group >= self._file.num_row_groups:
            raise EOFError("the file ends before this row")
        if group != self._group or offset < self._first:
            self._batches = self._file.iter_batches(
                _ROWS_AT_ONCE, [group], [self._column], use_threads=False
            )
            self._group, self._first, self._images = group, self._starts[group], pa.array([])
        while offset >= self._first + len(self._images):
            batch = next(self._batches, None)
            if batch is None:
                raise EOFError("the file ends before this row")
            self._first, self._images = self._first + len(self._images), batch.column(0)
        image = self._images[offset - self._first].as_py()
        if not isinstance(image, dict):
            return image or b""
        if image["bytes"] is None and image.get("path"):
            return locate(self._folder, image["path"])
        return image["bytes"] or b""

    def close(self) -> None:
        self._file.close()


def _rows_of(file: Location) -> Callable[[int], str]:
    return lambda row: f"{file}, row {row + 1}"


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
