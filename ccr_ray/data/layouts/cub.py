"""CUB-200-2011 as it downloads: four list files beside an images folder."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from ccr_ray.core.errors import InputError
from ccr_ray.data.layouts.lists import NUMBER, TEXT, read_pairs
from ccr_ray.data.listing import stamps_of
from ccr_ray.data.manifest import Manifest, make_manifest, manifest_rows
from ccr_ray.data.names import distinct_classes
from ccr_ray.io.storage import Location

_LISTS = ("images.txt", "image_class_labels.txt", "train_test_split.txt", "classes.txt")


def read_cub(root: Location) -> Manifest | None:
    absent = [name for name in _LISTS if not (root / name).is_file()]
    if len(absent) > 1:
        return None
    if absent:
        raise InputError(
            f"{root} looks like CUB-200-2011, but has no {absent[0]}. "
            "Unpack CUB_200_2011.tgz again."
        )
    images = read_pairs(root / _LISTS[0], NUMBER, TEXT, example="1 017.Cardinal/Cardinal_01.jpg")
    labels = read_pairs(root / _LISTS[1], NUMBER, NUMBER, example="1 17")
    splits = read_pairs(root / _LISTS[2], NUMBER, "[01]", example="1 0")
    classes = read_pairs(root / _LISTS[3], NUMBER, TEXT, example="17 017.Cardinal")
    for listed in (images, labels, splits, classes):
        listed.check_unique(listed.left)
    images.check_unique(images.right)

    order = pc.sort_indices(classes.left.cast(pa.int32()))
    label = labels.look_up(labels.right, classes.left.take(order), "is not a class of classes.txt")
    label = label.take(images.look_up(images.left, labels.left, f"is not in {_LISTS[1]}"))
    flag = splits.right.take(images.look_up(images.left, splits.left, f"is not in {_LISTS[2]}"))
    paths = pc.binary_join_element_wise("images", images.right, "/")
    rows = manifest_rows(
        len(paths),
        path=paths,
        stamp=stamps_of(root, paths),
        label=label,
        split=pc.if_else(pc.equal(flag, "1"), "train", "test"),
    )
    names = distinct_classes(classes.right.take(order).to_pylist())
    return make_manifest(root, "cub", names, [rows])
