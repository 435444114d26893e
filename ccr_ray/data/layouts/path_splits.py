"""Split names in paths. Each one is used or reported, so that no test image slips into train."""

from __future__ import annotations

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from ccr_ray.core.errors import some
from ccr_ray.data.names import SPLIT_WORDS, counted, split_named, splits_within

_HELD_OUT = "|".join(word for word, split in SPLIT_WORDS.items() if split != "train")
_SPLIT_WORD = re.compile("|".join(sorted(SPLIT_WORDS, key=len, reverse=True)))


def splits_of_siblings(folders: Sequence[str]) -> dict[str, str]:
    """The folders that are splits: train and test, or "Training Set v2" and pets_test.

    Longer names count where every folder has one and each split one folder, or where they differ
    only in the split. So train_station and test_tube stay classes among others.
    """
    named = {folder: split for folder in folders if (split := split_named(folder))}
    mentions = {folder: held[0] for folder in folders if len(held := splits_within(folder)) == 1}
    joined = {f: found for f in folders if (found := _SPLIT_WORD.search(f.casefold()))}
    if len({_SPLIT_WORD.sub("", folder.casefold()) for folder in mentions or joined}) == 1:
        mentions = mentions or {folder: SPLIT_WORDS[found[0]] for folder, found in joined.items()}
    elif not len(set(mentions.values())) == len(mentions) == len(list(filter(None, folders))):
        return named
    return mentions | named if len(set(mentions.values())) > 1 else named


def splits_below_classes(
    paths: pa.ChunkedArray, base: str, warnings: list[str]
) -> pa.ChunkedArray | None:
    """Each path's split where that lies within its class folder, as in cat/test/1.jpg."""
    folders = _folders(paths)
    distinct = pc.unique(folders)
    parts = [folder[len(base) :].split("/") for folder in distinct.to_pylist()]
    named = splits_of_siblings(list({part[1] for part in parts if len(part) > 1}))
    splits = [named.get("".join(part[1:2])) or _first_split(part[1:]) for part in parts]
    tops = {part[0] for part in parts}
    split_tops = splits_of_siblings(list(tops))
    # One folder named train may be a class of vehicles, but then its neighbours have splits too.
    holders = {part[0] for part, split in zip(parts, splits, strict=True) if split}
    if len(split_tops) > 1 or not holders - set(split_tops) or set(splits) <= {"train", None}:
        return None
    if None in splits:
        loose = (f or "." for f, s in zip(distinct.to_pylist(), splits, strict=True) if not s)
        warnings.append(
            f"These folders name no split, so they are used for training: {some(loose)}."
        )
    inner = {part[2] for part in parts if len(part) > 2 and split_named(part[1])}
    if len(inner) > 1:
        warnings.append(
            f"The classes are {some(sorted(tops), 3)}, above the splits' folders. If they should "
            f"be {some(sorted(inner), 3)}, give one of the upper folders, or a label table."
        )
    chosen = pa.chunked_array([[split or "train" for split in splits]])
    return chosen.take(pc.index_in(folders, distinct))


def splits_in_paths(paths: pa.ChunkedArray, labels: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Each path's split, if every one lies in a split's folder and they are not all in one."""
    keys = pc.binary_join_element_wise(_folders(paths), labels, "\0")
    distinct = pc.unique(keys)
    pairs = [key.split("\0", 1) for key in distinct.to_pylist()]
    shared = _shared_depth([folder.split("/") for folder, _ in pairs])
    named = splits_of_siblings(list({[*f.split("/")[shared:], ""][0] for f, _ in pairs}))
    splits = []
    for folder, label in pairs:
        parts = folder.split("/")[shared:]
        first = named.get(parts[0]) if parts else None
        # A class may be called "train" or "valid".
        if label in parts:
            parts.remove(label)
            first = None
        splits.append(first or _first_split(parts))
    if None in splits or len(set(splits)) < 2:
        return None
    return pa.chunked_array([splits]).take(pc.index_in(keys, distinct))


def unused_split_names(rows: pa.Table, classes: Sequence[str]) -> list[str]:
    """A warning if the paths of train images say val or test, other than in a class's name."""
    paths = rows["path"].filter(pc.equal(rows["split"], "train"))
    pattern = rf"(?:^|\PL)(?:{_HELD_OUT})(?:set|data|images)?(?:\PL|$)"
    paths = paths.filter(pc.match_substring_regex(paths, pattern, ignore_case=True))
    named = [name for name in classes if splits_within(name)]
    # "test tube" is a class, but cat_train, cat_test, dog_train and dog_test are not.
    if len({splits_within(name)[0] for name in named}) < 2 or len(named) * 2 <= len(classes):
        for name in named[:100]:
            paths = paths.filter(pc.invert(pc.match_substring(paths, name, ignore_case=True)))
    # What lies above the data set, as in /home/dev/pets, says nothing about it.
    paths = paths.filter(pc.invert(pc.match_substring_regex(paths, r"^/|://")))
    if not len(paths):
        return []
    return [
        f"Used for training, though their paths name another split: {counted(len(paths), 'image')}"
        f", such as {paths[0].as_py()}. To hold them out, put them in a folder named test or val, "
        "or give a table with a split column."
    ]


def _folders(paths: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(paths, "/?[^/]*$", "", max_replacements=1)


def _first_split(parts: Sequence[str]) -> str | None:
    return next(filter(None, map(split_named, parts)), None)


def _shared_depth(folders: Sequence[Sequence[str]]) -> int:
    levels = list(zip(*folders, strict=False))
    return next((depth for depth, names in enumerate(levels) if len(set(names)) > 1), len(levels))
