"""The images of DATA that a saved model did not learn from."""

from __future__ import annotations

import contextlib
import logging

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import EncoderId, Rows
from ccr_ray.data.splits import make_splits
from ccr_ray.inputs.for_model import Part, joined, parts_of
from ccr_ray.inputs.loading import EmbeddedData
from ccr_ray.method.model import Model
from ccr_ray.method.sketches import are_among

log = logging.getLogger(__name__)


def unseen_part(model: Model, data: EmbeddedData) -> Part:
    """The test split, or else all of DATA, without the model's training images."""
    parts = parts_of(model, data, None, labelled=True)
    whole = Part("test" if parts[0].split == "test" else "all", joined(parts))
    with contextlib.suppress(InputError):  # DATA that cannot be split was not trained on.
        settings = model.split_config.settings
        train, val, _ = make_splits(
            data.splits, groups=data.groups, classes=data.classes, **settings
        )
        if is_own_data(model, train, val, data.encoder):
            return whole if whole.split == "test" else Part("val", val)
    rows = without_training_images(model, whole.rows, data.encoder)
    return whole if len(rows) == len(whole.rows) else Part("unseen", rows)


def is_own_data(model: Model, train: Rows, val: Rows, encoder: EncoderId) -> bool:
    """Whether these are the splits of the model's training."""
    if val.digest() != model.split_config.val_digest:
        return False
    # Other data with as many images in each class has the same digest.
    learned = _learned_from(model, train, encoder)
    return learned is None or bool(learned.mean() > 0.5)


def without_training_images(model: Model, rows: Rows, encoder: EncoderId) -> Rows:
    """`rows` come from `encoder`, and from other data than the model was trained on."""
    learned = _learned_from(model, rows, encoder)
    if learned is None:
        log.warning(
            "Cannot tell whether the model learned from these images: it is from an earlier "
            "version, or they were embedded in another precision. If it did, the figures are too "
            "good."
        )
        return rows
    if learned.all():
        raise InputError(
            f"The model learned from all {len(rows):,} of these images, so they cannot test it. "
            "Give other images, or score these anyway with `ccr evaluate --split all`."
        )
    if learned.any():
        log.warning("Left out %d images that the model learned from.", learned.sum())
    return rows.take(np.flatnonzero(~learned))


def _learned_from(model: Model, rows: Rows, encoder: EncoderId) -> NDArray[np.bool_] | None:
    precisions = {model.encoder.precision, encoder.precision} - {None}
    if model.training_sketches is None or len(precisions) > 1:
        return None
    return are_among(rows.x, model.training_sketches, next(iter(precisions), None))
