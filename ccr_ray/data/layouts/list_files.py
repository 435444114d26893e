"""CUB-200-2011 and Places365 as they download: folders of images beside two-column list files."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ccr_ray.core.errors import InputError
from ccr_ray.data.listing import find, stamps_of
from ccr_ray.data.manifest import Manifest, make_manifest, manifest_rows
from ccr_ray.data.names import distinct_classes
from ccr_ray.data.tables import Sheet
from ccr_ray.data.text import read_text
from ccr_ray.io.storage import Location

_TEXT, _NUMBER = r"\S.*?", r"[0-9]{1,9}"
_CUB_LISTS = ("images.txt", "image_class_labels.txt", "train_test_split.txt", "classes.txt")
# Each split's list files and image folders. The test list has no labels, so it is left out.
_PLACES_SPLITS = {
    "train": (
        ("places365_train_standard.txt", "places365_train_challenge.txt"),
        # torchvision adds the suffixes when it unpacks.
        [f"data_{s}{end}" for s in ("256", "large") for end in ("", "_standard", "_challenge")],
    ),
    "val": (("places365_val.txt",), ["val_256", "val_large"]),
}


def read_cub(root: Location) -> Manifest | None:
    if len(absent := [name for name in _CUB_LISTS if not (root / name).is_file()]) > 1:
        return None
    if absent:
        raise InputError(f"{root} looks like CUB, but has no {absent[0]}. Unpack it again.")
    images = read_list(root / _CUB_LISTS[0], image=_NUMBER, path=_TEXT)
    labels = read_list(root / _CUB_LISTS[1], image=_NUMBER, label=_NUMBER)
    splits = read_list(root / _CUB_LISTS[2], image=_NUMBER, split="[01]")
    classes = read_list(root / _CUB_LISTS[3], label=_NUMBER, name=_TEXT)
    _join(labels, classes, "label")
    paths = pc.binary_join_element_wise("images", images.columns["path"], "/")
    is_train = pc.equal(splits.columns["split"].take(_join(images, splits, "image")), "1")
    rows = manifest_rows(
        len(paths),
        path=paths,
        stamp=stamps_of(root, paths),
        label=labels.columns["label"].take(_join(images, labels, "image")),
        split=pc.if_else(is_train, "train", "test"),
    )
    return _manifest(root, "cub", [rows], classes.values("label"), classes.values("name"))


def read_places365(root: Location) -> Manifest | None:
    homes = [root, root / "filelist_places365-standard", root / "filelist_places365-challenge"]
    lists = {split: find(homes, *names) for split, (names, _) in _PLACES_SPLITS.items()}
    folders = {split: find([root], *names) for split, (_, names) in _PLACES_SPLITS.items()}
    # The "easy directory structure" is class folders, even with the list files beside them.
    if not any(folders.values()) and (not any(lists.values()) or find([root], "train", "val")):
        return None

    def read(*names: str, **fields: str) -> Sheet:
        if file := find(homes, *names):
            return read_list(file, **fields)
        raise InputError(
            f"{root} looks like Places365, but has no {names[0]}. Unpack into it the file "
            "filelist_places365-standard.tar, from http://places2.csail.mit.edu/download.html."
        )

    classes, parts = read("categories_places365.txt", name=_TEXT, label=_NUMBER), []
    for split, (list_names, folder_names) in _PLACES_SPLITS.items():
        if (folder := folders[split]) or lists[split]:
            listed = read(*list_names, path=_TEXT, label=_NUMBER)
            _join(listed, classes, "label")
            within = pc.utf8_ltrim(pc.replace_substring(listed.columns["path"], "\\", "/"), "/")
            top = folder.name if folder else folder_names[0]
            paths = pc.binary_join_element_wise(top, within, "/")
            columns = {"stamp": stamps_of(root, paths), "label": listed.columns["label"]}
            parts.append(manifest_rows(len(paths), path=paths, split=split, **columns))
    names = [re.sub(r"^/?[a-z]/", "", name) for name in classes.values("name")]
    return _manifest(root, "places365", parts, classes.values("label"), names)


def read_list(file: Location, **fields: str) -> Sheet:
    """Lines of fields with spaces between. `fields` gives each one's regular expression."""
    text = pa.chunked_array([[read_text(file)]], pa.string())
    lines = pc.utf8_trim_whitespace(pc.list_flatten(pc.split_pattern(text, "\n")))
    filled = np.flatnonzero(pc.not_equal(lines, ""))
    pattern = r"\s+".join(f"(?P<{name}>{field})" for name, field in fields.items())
    parts = pc.extract_regex(lines.take(filled), f"^{pattern}$")
    listed = Sheet(file, tuple(fields), tuple(parts.flatten()), filled + 1)
    if (row := pc.index(parts.is_null(), True).as_py()) >= 0:
        raise InputError(
            f"{listed.place(row)}: expected {' and '.join(fields)}, but found "
            f"{str(lines[filled[row]])[:80]!r}. Correct the line, or download the file again."
        )
    if "path" in fields:
        _check_unique(listed, "path")
    return listed


def _join(rows: Sheet, other: Sheet, key: str) -> pa.ChunkedArray:
    """For each of `rows`, the row of `other` with the same `key`. There must be exactly one."""
    _check_unique(other, key)
    index = pc.index_in(rows.columns[key], other.columns[key])
    if (row := pc.index(index.is_null(), True).as_py()) >= 0:
        raise InputError(
            f"{rows.place(row)}: the {key} {rows.columns[key][row]} is not in {other.file.name}. "
            "Use list files from one release of the data set."
        )
    return index


def _check_unique(listed: Sheet, key: str) -> None:
    keys = listed.columns[key]
    for row in np.flatnonzero(np.asarray(pc.index_in(keys, keys)) != np.arange(len(keys)))[:1]:
        raise InputError(f"{listed.place(row)}: {keys[row]} is listed twice. Remove one.")


def _manifest(
    root: Location, layout: str, parts: list[pa.Table], labels: list[str], names: list[str]
) -> Manifest:
    """`parts` have the list files' numeric labels, and `names` has a class for each of `labels`."""
    named = dict(sorted(zip(labels, names, strict=True), key=lambda pair: int(pair[0])))
    manifest = make_manifest(root, layout, parts, list(named))
    return replace(manifest, classes=distinct_classes(list(named.values())))
