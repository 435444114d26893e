"""`concept_labels` in any of its forms, for those of its images that are rows of X."""

from __future__ import annotations

import logging
import posixpath
import tempfile
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ccr_ray.core.concepts import ConceptLabels
from ccr_ray.core.errors import InputError
from ccr_ray.estimator.pictures import PATH
from ccr_ray.evaluation.concept_labels import LabelTable, read_label_table
from ccr_ray.io.storage import Location

log = logging.getLogger(__name__)

_IMAGE_COLUMNS = {"image", "path", "file", "filename"}


def concept_labels_of(
    given: Any, concepts: Sequence[str], names: Sequence[str] | None, count: int
) -> ConceptLabels | None:
    """For `count` rows with these `names`. A table's other images may be in another fold."""
    frame = None if isinstance(given, PATH) else _as_frame(given, concepts)
    if frame is not None and not _IMAGE_COLUMNS & {str(c).lower() for c in frame.columns}:
        if names is not None and pd.api.types.is_string_dtype(frame.index):
            frame = frame.reset_index(names="image")
        elif len(frame) == count:
            return _by_row(frame, concepts, names)
        else:
            raise InputError(
                f"`concept_labels` has {len(frame):,} rows and X has {count:,}. Give one for each "
                "row of X, with NaN where nothing is known, or add an `image` column."
            )
    if names is None:
        raise InputError(
            "`concept_labels` names its images, and the rows of X have no names. Give X as paths "
            "or as a data frame with the names as its index, or give `concept_labels` as a data "
            "frame with a row for each row of X and a column for each concept."
        )
    table = read_label_table(given, concepts) if frame is None else _read(frame, concepts)
    return _labels(table, _find(table, names), names)


def _as_frame(given: Any, concepts: Sequence[str]) -> pd.DataFrame:
    if isinstance(given, np.ma.MaskedArray):
        given = np.ma.filled(given.astype(float), np.nan)
    try:
        frame = pd.DataFrame(given, columns=getattr(given, "columns", None))
    except (ValueError, TypeError) as error:
        raise InputError(f"`concept_labels` is not a table's path or a table: {error}") from None
    if not pd.api.types.is_integer_dtype(frame.columns):
        return frame
    if frame.shape[1] != len(concepts):
        raise InputError(
            f"`concept_labels` has {frame.shape[1]:,} columns, and there are {len(concepts):,} "
            "concepts. Give a column for each, in their order, or a data frame that names them."
        )
    return frame.set_axis(list(concepts), axis="columns")


def _by_row(
    frame: pd.DataFrame, concepts: Sequence[str], names: Sequence[str] | None
) -> ConceptLabels | None:
    if frame.isna().to_numpy().all():
        log.warning("`concept_labels` says nothing of these rows, so no concept is taught.")
        return None
    table = _read(frame.reset_index(drop=True).reset_index(names="image"), concepts)
    rows = [(int(name), at) for at, name in enumerate(table.images)]
    return _labels(table, rows, names or [f"row {at}" for at in range(len(frame))])


def _read(frame: pd.DataFrame, concepts: Sequence[str]) -> LabelTable:
    """Through the reader of files, so that marks and phrases mean what they do there."""
    cells = frame.astype(object).where(frame.notna(), "?").map(str).rename(columns=str)
    with tempfile.TemporaryDirectory() as folder:
        file = Location.of(folder) / "concept_labels.parquet"
        try:
            cells.to_parquet(file.path, index=False)
            table = read_label_table(file, concepts)
        except ValueError as error:
            raise InputError(str(error).replace(str(file), "`concept_labels`")) from None
    return replace(table, file=Location.of("concept_labels"))


def _find(table: LabelTable, names: Sequence[str]) -> list[tuple[int, int]]:
    """Pairs of a row of X and an image of the table.

    The table gives a row's name, its path from the table's folder, or the end of its path.
    """
    by_file: dict[str, dict[str, list[int]]] = defaultdict(dict)
    for row, name in enumerate(map(_tidy, names)):
        by_file[posixpath.basename(name)].setdefault(name, []).append(row)
    pairs = []
    for at, written in enumerate(map(_tidy, table.images)):
        alike = by_file.get(posixpath.basename(written), {})
        whole = (written, _tidy(str(table.file.parent / written)))
        found = [name for name in whole if name in alike][:1]
        found = found or [name for name in alike if name.endswith(f"/{written}")]
        if len(found) > 1:
            raise InputError(
                f"In `concept_labels`, {written!r} may be {found[0]} or {found[1]}. Write more "
                "of each image's path."
            )
        pairs += [(row, at) for name in found for row in alike[name]]
    return pairs


def _labels(
    table: LabelTable, pairs: list[tuple[int, int]], names: Sequence[str]
) -> ConceptLabels | None:
    if not pairs:
        log.warning(
            "No image of `concept_labels`, such as %r, is a row of X, such as %r, so no concept "
            "is taught.",
            table.images[0],
            names[0],
        )
        return None
    rows, images = np.array(pairs, np.int64).T
    positions, row_of = np.unique(rows, return_inverse=True)
    shown, absent = np.zeros((2, len(positions), len(table.concepts)), bool)
    np.logical_or.at(shown, row_of, table.shown[images])
    np.logical_or.at(absent, row_of, (table.known & ~table.shown)[images])
    for row, concept in np.argwhere(shown & absent)[:1]:
        raise InputError(
            f"`concept_labels` marks {names[positions[row]]} both as showing "
            f"{table.concepts[concept]!r} and as not showing it. Remove one of the rows."
        )
    named = tuple(names[position] for position in positions)
    return ConceptLabels(positions, table.concepts, shown, shown | absent, named)


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")
