"""Embedded DATA as the train, val and test rows of one training."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import Images, Rows
from ccr_ray.data.inspection import embedding_warnings
from ccr_ray.data.manifest import MISSING
from ccr_ray.data.ready import ReadyEmbeddings
from ccr_ray.data.splits import make_splits, why_untrainable
from ccr_ray.embedding.store import Store
from ccr_ray.inputs import sources
from ccr_ray.io.storage import Location, Where

log = logging.getLogger(__name__)


def check_trainable(source: sources.Source, data: Where, options: DataOptions) -> None:
    """Refuse DATA that cannot be trained on. This needs only its labels, so it comes first."""
    groups = None
    if isinstance(source, ReadyEmbeddings):
        splits = source.splits
    else:
        manifest = source.manifest if isinstance(source, Store) else source
        present = np.asarray(pc.not_equal(manifest.table["stamp"], MISSING))
        usable = source.embedded if isinstance(source, Store) else present
        if not usable.any():
            raise InputError(f"None of the images that {Location.of(data)} lists can be read.")
        splits = sources.labels_by_split(manifest, usable)
        groups = sources.groups_of(manifest, options)
    if problem := why_untrainable(sources.classes_of(source), splits, groups):
        raise InputError(f"Cannot train on {Location.of(data)}. {problem}")


def has_own_val(source: Store | ReadyEmbeddings) -> bool:
    """Whether DATA gives the validation split. Without labelled test images, val is the test."""
    if isinstance(source, ReadyEmbeddings):
        splits = source.splits
    else:
        splits = sources.labels_by_split(source.manifest, source.embedded)
    return all(name in splits and (splits[name].y >= 0).any() for name in ("val", "test"))


def split_data(
    source: Store | ReadyEmbeddings, options: DataOptions
) -> tuple[dict[str, Rows], Images, str]:
    """Train, val and perhaps test; the way back to the images; and the data's fingerprint."""

    def three(splits: dict[str, Rows], groups: NDArray[Any] | None) -> dict[str, Rows]:
        train, val, test = make_splits(
            splits,
            groups=groups,
            val_fraction=options.val_fraction,
            train_fraction=options.train_fraction,
            seed=options.seed,
            group_duplicates=options.group_duplicates,
            group_folders=options.group_folders,
            added_classes=options.added_classes,
            classes=sources.classes_of(source),
            vectors=source.vectors if isinstance(source, Store) else None,
        )
        return {"train": train, "val": val} | ({} if test is None else {"test": test})

    images: Images
    if isinstance(source, ReadyEmbeddings):
        arrays = [array for rows in source.splits.values() for array in (rows.x, rows.y)]
        fingerprint = sources.fingerprint_of([source.classes, list(source.splits)], *arrays)
        splits, images = three(source.splits, None), sources.NoImages.of(source)
        given = list(source.splits)
    else:
        manifest, fingerprint = source.manifest, source.contents.data_fingerprint
        labels = sources.labels_by_split(manifest, source.embedded)
        splits = sources.with_vectors(source, three(labels, sources.groups_of(manifest, options)))
        images, given = sources.ManifestImages(manifest), list(labels)
    # The data set's own splits are left as they are, so their duplicates can only be reported.
    if len(given) > 1:
        for warning in embedding_warnings(splits, images.name):
            log.warning("%s", warning)
    return splits, images, fingerprint
