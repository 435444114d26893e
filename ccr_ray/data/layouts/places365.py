"""Places365 as it downloads: list files beside data_256 and val_256, or their large twins."""

from __future__ import annotations

import re

import pyarrow as pa
import pyarrow.compute as pc

from ccr_ray.core.errors import InputError
from ccr_ray.data.layouts.lists import NUMBER, TEXT, read_pairs
from ccr_ray.data.listing import find, stamps_of
from ccr_ray.data.manifest import Manifest, make_manifest, manifest_rows
from ccr_ray.data.names import distinct_classes
from ccr_ray.io.storage import Location

_CATEGORIES = "categories_places365.txt"
# Each split's list files and image folders. The test list has no labels, so it is left out.
_SPLITS = {
    "train": (
        ("places365_train_standard.txt", "places365_train_challenge.txt"),
        # torchvision adds the suffixes when it unpacks.
        [f"data_{s}{end}" for s in ("256", "large") for end in ("", "_standard", "_challenge")],
    ),
    "val": (("places365_val.txt",), ["val_256", "val_large"]),
}


def read_places365(root: Location) -> Manifest | None:
    homes = [root, root / "filelist_places365-standard", root / "filelist_places365-challenge"]
    lists = {split: find(homes, *names) for split, (names, _) in _SPLITS.items()}
    folders = {split: find([root], *names) for split, (_, names) in _SPLITS.items()}
    categories_file = find(homes, _CATEGORIES)
    if not any(lists.values()) and not any(folders.values()):
        return None
    # The "easy directory structure" is class folders, even with the list files beside them.
    if not any(folders.values()) and find([root], "train", "val"):
        return None
    if categories_file is None:
        raise _lacks(root, _CATEGORIES)
    categories = read_pairs(categories_file, TEXT, NUMBER, example="/a/airfield 0")
    categories.check_unique(categories.right)
    order = pc.sort_indices(categories.right.cast(pa.int32()))
    names = [re.sub(r"^/?[a-z]/", "", name) for name in categories.left.take(order).to_pylist()]

    parts = []
    for split, (list_names, folder_names) in _SPLITS.items():
        list_file, folder = lists[split], folders[split]
        if list_file is None:
            if folder:
                raise _lacks(root, list_names[0])
            continue
        listed = read_pairs(list_file, TEXT, NUMBER, example="/a/airfield/00000001.jpg 0")
        known = categories.right.take(order)
        labels = listed.look_up(listed.right, known, f"is not a class of {_CATEGORIES}")
        listed.check_unique(listed.left)
        within = pc.utf8_ltrim(pc.replace_substring(listed.left, "\\", "/"), "/")
        paths = pc.binary_join_element_wise(folder.name if folder else folder_names[0], within, "/")
        stamps = stamps_of(root, paths)
        parts.append(manifest_rows(len(paths), path=paths, stamp=stamps, label=labels, split=split))
    return make_manifest(root, "places365", distinct_classes(names), parts)


def _lacks(root: Location, name: str) -> InputError:
    return InputError(
        f"{root} looks like Places365, but has no {name}. Unpack filelist_places365-standard.tar, "
        "from http://places2.csail.mit.edu/download.html, into it."
    )
