"""The columns of a label table, by the names that people give them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.data.names import split_named

PATH_HEADERS = (
    *("path", "image_path", "file_path", "img_path", "file_name", "image_file", "image_name"),
    *("image_filename", "file", "image", "img", "filepaths", "photo", "image_id", "id"),
)
ANNOTATION_HEADERS = {
    "label": (
        *("label", "class", "class_name", "label_name", "labels", "fine_label", "category"),
        *("target", "cls", "class_id", "label_id", "choice", "choices"),
    ),
    "split": ("split", "subset", "set", "partition", "data_set"),
    "group": (
        *("group", "group_id", "patient", "patient_id", "subject_id", "case_id", "study_id"),
        *("lesion_id", "slide_id", "video_id"),
    ),
}


def headers_for(options: DataOptions) -> dict[str, Sequence[str]]:
    """The headers of each column. Those that the options name come first, and stand alone."""
    asked = {column: (header,) for column, header in named_columns(options).items()}
    usual = {"path": PATH_HEADERS, **ANNOTATION_HEADERS}
    return {**asked, **{column: usual[column] for column in usual if column not in asked}}


def named_columns(options: DataOptions) -> dict[str, str]:
    named = {c: getattr(options, f"{c}_column") for c in ("path", *ANNOTATION_HEADERS)}
    return {column: header for column, header in named.items() if header}


def split_column(written: pa.ChunkedArray, place: Callable[[int], str]) -> pa.ChunkedArray | None:
    """Each cell as "train", "val" or "test", or None if the whole column is empty."""
    distinct = pc.unique(written)
    if distinct.to_pylist() == [""]:
        return None
    splits = []
    for value in distinct.to_pylist():
        if (split := split_named(value)) is None:
            problem = f"the split is {value!r}" if value else "the split is empty"
            raise InputError(
                f"{place(pc.index(written, value).as_py())}: {problem}. "
                "Write train, val or test in every row, or remove the column."
            )
        splits.append(split)
    return pa.chunked_array([splits], pa.string()).take(pc.index_in(written, distinct))


def group_column(written: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(pc.equal(written, ""), None, written)
