"""The estimator's `concept_labels`, in any of its forms, matched to the rows of X."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ccr_ray.core.concepts import ConceptLabels
from ccr_ray.core.errors import InputError
from ccr_ray.data.tables import Sheet
from ccr_ray.estimator.images import PATH
from ccr_ray.evaluation.concept_labels import read_label_table
from ccr_ray.evaluation.image_names import AMBIGUOUS, MISSING, match_names
from ccr_ray.evaluation.label_formats import image_column, sheet_of
from ccr_ray.io.storage import Location

log = logging.getLogger(__name__)


def concept_labels_of(
    given: Any,
    concepts: Sequence[str] | None,
    classes: Sequence[str],
    names: Sequence[str] | None,
    count: int,
    *,
    given_to_fit: bool,
) -> ConceptLabels | None:
    """The labels of the `count` rows of X, which may have `names`. Other images are ignored.

    Without `concepts`, the table's columns are the concepts.
    """
    frame = None if isinstance(given, PATH) else _as_frame(given, concepts)
    if frame is not None and image_column(_sheet(frame.head(20)), None) is None:
        if names is None or not pd.api.types.is_string_dtype(frame.index):
            return _by_position(frame, concepts, classes, names, count)
        frame = frame.reset_index(names="image")
    if names is None:
        raise InputError(
            "`concept_labels` names its images, and the rows of X have no names. Give X as paths "
            "or as a data frame with the names as its index, or give `concept_labels` as a data "
            "frame with a row for each row of X and a column for each concept."
        )
    table = read_label_table(given if frame is None else _sheet(frame), concepts, classes=classes)
    numbers, ids = pd.factorize(np.array(names, object))
    found = match_names(table.images, ids, table.file.parent if frame is None else Location.of("."))
    if AMBIGUOUS in found:
        raise InputError(
            f"In `concept_labels`, {table.images[found.argmin()]!r} matches more than one image. "
            "Write more of each image's path."
        )
    # scikit-learn takes each fold's rows, by position, of any argument of `fit` as long as X.
    if given_to_fit and frame is not None and len(frame) == count and MISSING in found:
        raise InputError(
            "`concept_labels` has as many rows as X but names other images, as happens when "
            "scikit-learn splits it by position for cross-validation. Pass it to the constructor, "
            "as ConceptClassifier(concept_labels=...), and every fold gets all of its labels."
        )
    theirs, ours = (pd.DataFrame({"id": each}).reset_index() for each in (found, numbers))
    pairs = theirs.merge(ours, on="id")  # Either side may name an image twice.
    if pairs.empty:
        log.warning(
            "No image of `concept_labels`, such as %r, is a row of X, such as %r, so no concept "
            "is taught.",
            table.images[0],
            names[0],
        )
    return table.at(pairs["index_x"].to_numpy(), pairs["index_y"].to_numpy(), names.__getitem__)


def _as_frame(given: Any, concepts: Sequence[str] | None) -> pd.DataFrame:
    if isinstance(given, np.ma.MaskedArray):
        given = np.ma.filled(given.astype(float), np.nan)
    try:
        frame = pd.DataFrame(given, columns=getattr(given, "columns", None))
    except (ValueError, TypeError) as error:
        raise InputError(f"`concept_labels` is not a table's path or a table: {error}") from None
    if not pd.api.types.is_integer_dtype(frame.columns):
        return frame
    if frame.shape[1] != len(concepts or ()):
        raise InputError(
            f"`concept_labels` has {frame.shape[1]:,} columns, and there are "
            f"{len(concepts or ()):,} concepts. Give a column for each, in their order, or a data "
            "frame that names them."
        )
    return frame.set_axis(list(concepts or ()), axis="columns")


def _by_position(
    frame: pd.DataFrame,
    concepts: Sequence[str] | None,
    classes: Sequence[str],
    names: Sequence[str] | None,
    count: int,
) -> ConceptLabels | None:
    if len(frame) != count:
        raise InputError(
            f"`concept_labels` has {len(frame):,} rows and X has {count:,}. Give one for each "
            "row of X, with NaN where nothing is known, or add an `image` column."
        )
    if frame.isna().to_numpy().all():
        log.warning("`concept_labels` has no label for these rows, so no concept is taught.")
        return None
    numbered = _sheet(frame.reset_index(drop=True).reset_index(names="image"))
    rows, named = np.arange(count), names or [f"row {at}" for at in range(count)]
    return read_label_table(numbered, concepts, classes=classes).at(rows, rows, named.__getitem__)


def _sheet(frame: pd.DataFrame) -> Sheet:
    return sheet_of(Location("`concept_labels`"), frame.set_axis(range(1, len(frame) + 1)), "row")
