"""Class folders, with train, val and test above or below them; or unlabelled images."""

from __future__ import annotations

import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from ccr_ray.core.errors import InputError, some
from ccr_ray.data.layouts.path_splits import (
    splits_below_classes,
    splits_of_siblings,
    unused_split_names,
)
from ccr_ray.data.listing import IMAGE_SUFFIXES, entries, escaped, list_files, locate, with_suffix
from ccr_ray.data.manifest import Manifest, manifest_rows, named_manifest
from ccr_ray.data.names import class_name, split_named, split_within, splits_within
from ccr_ray.io.storage import Location

# Alone in its parent, a folder of such a name holds images rather than being a class.
_CONTAINERS = {"images", "image", "imgs", "img", "photos", "pictures", "data", "unknown"}


def read_folders(root: Location, images: pa.Table, as_named: bool = False) -> Manifest:
    """`images` lists every image below `root`, by `path` and `stamp`.

    With `as_named`, a folder that could be a split or a class is a class.
    """
    base = ""
    while len(tops := _tops(images, base)) == 1 and _is_wrapper(images, base, tops[0]):
        base += f"{tops[0]}/"
    warnings: list[str] = []
    below = splits_below_classes(images["path"], base, warnings)
    splits = {base: "train"}
    if below is None and len(images):
        splits = _split_folders(root, images, base, as_named, warnings)

    parts, names, folders = [], [], set()
    for prefix, split in splits.items():
        held = _below(images, prefix)
        while len(tops := _tops(held, prefix)) == 1 and prefix != base:
            # Unpacking train.zip into a folder of its own gives train/train.
            if split_named(tops[0]) != split and not _holds_classes(held, prefix, tops[0]):
                break
            prefix += f"{tops[0]}/"
        labels = _first_folders(held, prefix)
        if len(tops) == 1 and tops[0].lower() in _CONTAINERS:
            labels = None
        elif tops != [""]:
            labels = _past_initials(held, prefix, labels, warnings)
            folders |= _empty_folders(root, prefix, tops)
            if "" in tops:
                loose = held["path"].filter(pc.equal(labels, ""))
                warnings.append(
                    f"Images outside the class folders have no label: {len(loose):,}, "
                    f"such as {loose[0].as_py()}."
                )
        parts.append(
            manifest_rows(
                len(held),
                path=held["path"],
                stamp=held["stamp"],
                split=split if below is None else below,
            )
        )
        names.append(labels)

    manifest = named_manifest(root, "folders", parts, names)
    if not manifest.classes:
        manifest = replace(manifest, layout="files")
    elif empty_classes := sorted(folders.difference(manifest.classes)):
        warnings.append(f"Empty class folders, left out: {some(empty_classes, 20)}.")
    warnings += unused_split_names(manifest.table, manifest.classes)
    return replace(manifest, warnings=(*dict.fromkeys(warnings), *manifest.warnings))


def _empty_folders(root: Location, prefix: str, tops: list[str]) -> set[str]:
    inside = entries(locate(root, prefix))
    others = [escaped(f.name) for f in inside if escaped(f.name) not in tops and f.is_dir()]
    return {
        class_name(name)
        for name in others
        if not len(with_suffix(list_files(root, prefix + name), *IMAGE_SUFFIXES))
    }


def _past_initials(
    images: pa.Table, prefix: str, labels: pa.ChunkedArray, warnings: list[str]
) -> pa.ChunkedArray:
    """`labels`, or the folders below them where those are only initials, as in a/abbey.

    Other subfolders with names of their own may be classes or mere sources, so they draw a warning.
    """
    rest = pc.utf8_slice_codeunits(images["path"], len(prefix))
    folders = pc.replace_substring_regex(rest, "/?[^/]*$", "", max_replacements=1)
    parts = [folder.split("/") for folder in pc.unique(folders).to_pylist() if folder]
    pairs = {(part[0], "".join(part[1:2])) for part in parts}
    # Numbered subfolders are patients, clips or dates.
    named = {(top, below) for top, below in pairs if re.fullmatch(r"[^\W\d_]\D+", below)}
    filed = {(top, below) for top, below in named if top.casefold() == below[0].casefold()}
    if 2 * len(filed) > len(pairs) and max(len(top) for top, _ in named) == 1:
        return pc.replace_substring_regex(folders, "^[^/]/", "", max_replacements=1)
    if not pairs or named != pairs:
        return labels
    tops, belows = (sorted(set(names)) for names in zip(*pairs, strict=True))
    # Each subfolder lies in one top folder, as species do in genera, or in all, as in splits.
    could_be_classes = len(tops) < len(belows) == len(pairs) or (
        len(pairs) == len(tops) * len(belows) and min(len(tops), len(belows)) > 1
    )
    if could_be_classes and not any(map(split_named, belows)):
        warnings.append(
            f"The classes are {some(tops, 3)}. If they should be the subfolders, such as "
            f"{some(belows, 3)}, move those up a level, or give a label table."
        )
    return labels


def _split_folders(
    root: Location, images: pa.Table, base: str, as_named: bool, warnings: list[str]
) -> dict[str, str]:
    """The path prefix of each split's folder. Without such folders, everything is train."""
    tops = _tops(images, base)
    splits = splits_of_siblings(tops)
    others = [top for top in tops if top and top not in splits]
    if not splits or (others and len(splits) == 1):
        # Vehicles have a class named train, and laboratories one named test tube.
        suspects = [top for top in tops if splits_within(top)]
        inner = [set(_tops(_below(images, f"{base}{s}/"), f"{base}{s}/")) for s in suspects]
        nested = [names for names in inner if len(names) > 1 and "" not in names]
        several = len({split_within(top) for top in suspects}) > 1 and 2 * len(suspects) > len(tops)
        if (several or nested) and len(tops) > 1 and not as_named:
            raise InputError(
                f"{root}: {some(suspects)} could be splits or classes. If they are splits, name "
                "the folders train, val and test, with a folder for each class inside. If they "
                "are classes, pass --folder-labels."
            )
        return {base: "train"}
    if others:
        warnings.append(f"Left out folders that are not train, val or test: {some(others)}.")
    if "" in tops:
        warnings.append(f"Left out the images beside {some(splits)}, as they are in no split.")
    return {f"{base}{top}/": split for top, split in splits.items()}


def _is_wrapper(images: pa.Table, base: str, top: str) -> bool:
    return bool(top) and not split_named(top) and _has_only_folders(images, f"{base}{top}/")


def _holds_classes(images: pa.Table, prefix: str, top: str) -> bool:
    """As in train/images/cat."""
    return top.lower() in _CONTAINERS and _has_only_folders(images, f"{prefix}{top}/")


def _has_only_folders(images: pa.Table, prefix: str) -> bool:
    return "" not in _tops(_below(images, prefix), prefix)


def _below(images: pa.Table, prefix: str) -> pa.Table:
    """Sorted paths with one prefix are adjacent, so this copies nothing."""
    within = pc.starts_with(images["path"], prefix)
    return images.slice(max(pc.index(within, True).as_py(), 0), pc.sum(within).as_py() or 0)


def _first_folders(images: pa.Table, prefix: str) -> pa.ChunkedArray:
    """The folder that follows `prefix` in each path, or "" where the file does."""
    rest = pc.utf8_slice_codeunits(images["path"], len(prefix))
    first = pc.list_element(pc.split_pattern(rest, "/", max_splits=1), 0)
    return pc.if_else(pc.match_substring(rest, "/"), first, "")


def _tops(images: pa.Table, prefix: str) -> list[str]:
    return list(pc.unique(_first_folders(images, prefix)).to_pylist())
