"""Converts between a user's labels, which may have any type, and a model's class names."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, column_or_1d

from ccr_ray.core.errors import InputError, some
from ccr_ray.data.names import check_class_count
from ccr_ray.io.formats import read_versioned, write_json
from ccr_ray.io.storage import Location

_LABELS, _FORMAT_VERSION = "labels.json", 1


def encode_labels(y: Any, count: int) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """The distinct labels in order, and the index among them of each of `count` rows."""
    if y is None:
        raise InputError("ConceptClassifier requires y to be passed, but the target y is None.")
    is_nullable = isinstance(getattr(y, "dtype", None), pd.api.extensions.ExtensionDtype)
    given, y = y, column_or_1d(y.astype(object) if is_nullable else y, warn=True)
    if y.dtype.kind == "U" and (np.array(given, object).ravel() != y).any():
        y = np.array(given, object).ravel()  # NumPy made text of a list's NaN or numbers.
    if len(y) != count:
        raise InputError(f"X has {count:,} rows and y has {len(y):,}. Give one label per row.")
    if y.dtype == object:
        if len(missing := np.flatnonzero(pd.isna(y))):
            raise InputError(f"Row {missing[0]} of y has no label. Label or remove that row.")
        if all(isinstance(label, Number | np.bool_) for label in y):
            y = np.array(y.tolist())
        elif not all(isinstance(label, str) for label in y):
            kinds = sorted({type(label).__name__ for label in y})
            raise InputError(f"y holds {some(kinds)}. Give all strings, or all whole numbers.")
    assert_all_finite(y, input_name="y")
    check_classification_targets(y)
    labels, numbers = np.unique(y, return_inverse=True)
    if len(labels) < 2:
        raise InputError(f"y has only one class, {labels[0]}. Give rows of two or more classes.")
    check_class_count(len(labels), "y")
    return labels, numbers.astype(np.int64)


def class_name_of(label: Any) -> str:
    """The label as a table or a folder would spell it.

    >>> class_name_of(1.0), class_name_of(np.True_)
    ('1', 'True')
    """
    is_whole = isinstance(label, float | np.floating) and float(label).is_integer()
    return str(int(label) if is_whole else label)


def save_labels(folder: Location, classes: Sequence[str], labels: NDArray[Any]) -> None:
    """Save each class's label beside a model, which keeps only the names."""
    values = labels if labels.dtype.kind in "biuf" else labels.astype(str)
    record = {"classes": classes, "labels": values, "dtype": labels.dtype.str}
    write_json(folder / _LABELS, {"format_version": _FORMAT_VERSION, **record})


def load_labels(folder: Location, classes: Sequence[str]) -> NDArray[Any]:
    """The label of each class: the saved one if the classes still match, or else its name."""
    if (file := folder / _LABELS).is_file():
        record = read_versioned(file, kind="model", newest=_FORMAT_VERSION)
        if record.get("classes") == list(classes):
            try:
                return np.array(record["labels"], record["dtype"]).reshape(len(classes))
            except (KeyError, TypeError, ValueError) as error:
                raise InputError(f"{file} is damaged: {error!r}. Restore or delete it.") from None
    return np.array(classes)
