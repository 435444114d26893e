"""What folder names say: classes, splits above or below them, and groups within them.

Every split name in a path is used or reported, so that no test image is trained on unnoticed.
Here a folder is a path with a final slash, such as "train/cat/", or "" for the top.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from ccr_ray.core.errors import InputError, some
from ccr_ray.core.problem import UNLABELLED
from ccr_ray.data import listing
from ccr_ray.data.manifest import Manifest, make_manifest, manifest_rows
from ccr_ray.data.names import SPLIT_WORDS, class_name, counted, split_named, splits_within
from ccr_ray.io.storage import Location

# A folder with one of these names and no sibling holds the images, and is not a class.
_CONTAINERS = {"images", "image", "imgs", "img", "photos", "pictures", "data", "unknown"}
_SPLIT_WORD = re.compile("|".join(sorted(SPLIT_WORDS, key=len, reverse=True)))
_ENOUGH_GROUPS = 3  # subfolders of one class. With two, validation would take half of the class.

# The names of each folder's subfolders, in order. "" is among them if it holds images itself.
_Tree = dict[str, dict[str, None]]


def read_folders(root: Location, images: pa.Table, as_named: bool = False) -> Manifest:
    """`images` lists those below `root`. With `as_named`, a possible split folder is a class."""
    of_images = listing.folders_of(images["path"])
    folders = pc.unique(of_images).to_pylist()
    tree: _Tree = defaultdict(dict)
    for folder in folders:
        for parent, name in zip(["", *_ancestors(folder)], folder.split("/"), strict=True):
            tree[parent][name] = None
    base = ""  # below the folders that only wrap the data set
    while (top := _only(tree[base])) and not split_named(top) and "" not in tree[f"{base}{top}/"]:
        base += f"{top}/"

    warnings: list[str] = []
    splits = _splits_below_classes(folders, base, warnings)
    split_folders = {} if splits else _split_folders(root, tree, base, as_named, warnings)
    labels, empty = dict[str, str](), set[str]()
    for prefix, split in (split_folders or {base: "train"}).items():
        own = [folder for folder in folders if folder.startswith(prefix)]
        splits = dict.fromkeys(own, split) | splits
        # Unpacking train.zip can give train/train/cat, and some sets have train/images/cat.
        while split_folders and (top := _only(tree[prefix])):
            holds_classes = top.lower() in _CONTAINERS and "" not in tree[f"{prefix}{top}/"]
            if split_named(top) != split and not holds_classes:
                break
            prefix += f"{top}/"
        if any(tree[prefix]) and _only(tree[prefix]).lower() not in _CONTAINERS:
            labels |= _classes_of({folder: folder[len(prefix) : -1] for folder in own}, warnings)
            empty |= _empty_folders(root, prefix, tree[prefix])

    index = pc.index_in(of_images, pa.array(folders, pa.string()))
    label = pa.array(map(labels.get, folders), pa.string()).take(index)
    split = pa.array(map(splits.get, folders), pa.string()).take(index)
    paths, stamps = images["path"], images["stamp"]
    rows = manifest_rows(len(images), path=paths, stamp=stamps, label=label, split=split)
    manifest = make_manifest(root, "folders", [rows.filter(split.is_valid())])
    if len(loose := paths.filter(pc.equal(label, ""))):
        count = counted(len(loose), "image")
        warnings.append(f"In no class folder, and so unlabelled: {count}, such as {loose[0]}.")
    if not manifest.classes:
        manifest = replace(manifest, layout="files")
    elif left_out := sorted(empty.difference(manifest.classes)):
        warnings.append(f"Empty class folders, left out: {some(left_out, 20)}.")
    return manifest.warn(*warnings, *unused_split_names(manifest))


def splits_in_paths(paths: pa.ChunkedArray, labels: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """The split of each path in a table, if every path names one and they are not all the same."""
    keys = pc.binary_join_element_wise(listing.folders_of(paths), labels.fill_null(""), "\0")
    distinct = pc.unique(keys)
    pairs = [key.split("\0", 1) for key in distinct.to_pylist()]
    first, last = min(pairs)[0], max(pairs)[0]  # What these two share, all share.
    shared = max((len(f) for f in _ancestors(first) if last.startswith(f)), default=0)
    # A class may be called "train" or "valid", so its own folder is not a split.
    below = (f"/{folder[shared:]}".replace(f"/{label}/", "/", 1) for folder, label in pairs)
    splits = _splits_of([folder.split("/")[1:-1] for folder in below])
    if None in splits or len(set(splits)) < 2:
        return None
    return pa.chunked_array([splits]).take(pc.index_in(keys, distinct))


def unused_split_names(manifest: Manifest) -> list[str]:
    """A warning if the paths of train images say val or test, other than in a class's name."""
    paths = manifest.table["path"].filter(pc.equal(manifest.table["split"], "train"))
    held_out = "|".join(word for word, split in SPLIT_WORDS.items() if split != "train")
    pattern = rf"(?i)(?:^|\PL)(?:{held_out})(?:set|data|images)?(?:\PL|$)"
    named = [name for name in manifest.classes if splits_within(name)]
    # "test tube" is a class, but cat_train, cat_test, dog_train and dog_test are probably not.
    are_most = 2 * len(named) > len(manifest.classes)
    if are_most and len({splits_within(name)[0] for name in named}) > 1:
        named = []
    # An absolute path such as /home/dev/pets says nothing about the data set.
    ignored = re.compile("|".join(["^/", "://", *map(re.escape, named[:100])]), re.IGNORECASE)
    suspects = paths.filter(pc.match_substring_regex(paths, pattern)).to_pylist()
    if not (found := [path for path in suspects if not ignored.search(path)]):
        return []
    return [
        f"Used for training, though their paths name another split: {counted(len(found), 'image')}"
        f", such as {found[0]}. To hold them out, put them in a folder named test or val, or give "
        "a table with a split column."
    ]


def folder_groups(manifest: Manifest) -> pa.ChunkedArray:
    """Each train image's group, such as cat/clip7/, if its class has enough subfolders, or null.

    A class is grouped at the highest level at which enough folders hold only that class.
    """
    table = manifest.table
    if manifest.layout not in ("folders", "table"):
        return pa.chunked_array([pa.nulls(len(table), pa.string())])
    in_train = pc.and_(pc.equal(table["split"], "train"), pc.not_equal(table["label"], UNLABELLED))
    folders = pc.if_else(in_train, listing.folders_of(table["id"]), None)
    pairs = pa.table({"folder": folders, "label": table["label"]}).drop_null()
    labels_below: dict[str, set[int]] = defaultdict(set)
    for pair in pairs.group_by(["folder", "label"]).aggregate([]).to_pylist():
        for folder in _ancestors(pair["folder"]):
            labels_below[folder].add(pair["label"])
    level = {f: (min(own), f.count("/")) for f, own in labels_below.items() if len(own) == 1}
    enough = [at for at, count in Counter(level.values()).items() if count >= _ENOUGH_GROUPS]
    highest = dict(sorted(enough, reverse=True))  # Each class's smallest depth comes last.
    groups = {folder for folder, (label, depth) in level.items() if highest.get(label) == depth}
    distinct = pc.unique(folders).drop_null()
    names = [min(groups.intersection(_ancestors(f)), default=None) for f in distinct.to_pylist()]
    return pa.chunked_array([names], pa.string()).take(pc.index_in(folders, distinct))


def _ancestors(folder: str) -> list[str]:
    """For "a/b/", the folders "a/" and "a/b/"."""
    return [folder[: slash.end()] for slash in re.finditer("/", folder)]


def _only(names: Collection[str]) -> str:
    return next(iter(names)) if len(names) == 1 else ""


def _empty_folders(root: Location, prefix: str, tops: Collection[str]) -> set[str]:
    inside = listing.entries(listing.locate(root, prefix))
    others = {listing.escaped(child.name) for child in inside if child.is_dir()}.difference(tops)
    files = {class_name(name): listing.list_files(root, prefix + name) for name in others}
    return {name for name in files if not listing.with_suffix(files[name], *listing.IMAGE_SUFFIXES)}


def _classes_of(paths: dict[str, str], warnings: list[str]) -> dict[str, str]:
    """Each folder's class, given its path below its split: the first name, or abbey for a/abbey.

    Other subfolders with words for names could also be the classes, so they get a warning.
    """
    pairs = {tuple(f"{path}/".split("/")[:2]) for path in paths.values() if path}
    # Numbered subfolders are patients, clips or dates.
    named = {(top, below) for top, below in pairs if re.fullmatch(r"[^\W\d_]\D+", below)}
    by_initial = {(top, below) for top, below in named if top.casefold() == below[0].casefold()}
    if 2 * len(by_initial) > len(pairs) and all(len(top) == 1 for top, _ in named):
        return {folder: re.sub("^[^/]/", "", path) for folder, path in paths.items()}
    tops, belows = sorted({top for top, _ in pairs}), sorted({below for _, below in pairs})
    # Each subfolder lies in one top folder, as species do in genera, or in all, as in splits.
    in_one = len(tops) < len(belows) == len(pairs)
    in_all = len(pairs) == len(tops) * len(belows) and min(len(tops), len(belows)) > 1
    if named == pairs and (in_one or in_all) and not any(map(split_named, belows)):
        warnings.append(
            f"The classes are {some(tops, 3)}. If they should be the subfolders, such as "
            f"{some(belows, 3)}, move those up a level, or give a label table."
        )
    return {folder: path.partition("/")[0] for folder, path in paths.items()}


def _split_folders(
    root: Location, tree: _Tree, base: str, as_named: bool, warnings: list[str]
) -> dict[str, str]:
    """The subfolders of `base` that are splits, each with its split."""
    tops = tree[base]
    splits = _sibling_splits(tops)
    others = [top for top in tops if top and top not in splits]
    if not splits or (others and len(splits) == 1):
        # Vehicles have a class named train, and laboratories one named test tube.
        suspects = {top: named[-1] for top in tops if (named := splits_within(top))}
        inner = (tree[f"{base}{top}/"] for top in suspects)
        hold_classes = any(len(names) > 1 and "" not in names for names in inner)
        are_most = len(set(suspects.values())) > 1 and 2 * len(suspects) > len(tops)
        if (are_most or hold_classes) and len(tops) > 1 and not as_named:
            raise InputError(
                f"{root}: {some(suspects)} could be splits or classes. If they are splits, name "
                "the folders train, val and test, with a folder for each class inside. If they "
                "are classes, pass --folder-labels."
            )
        return {}
    if others:
        warnings.append(f"Left out folders that are not train, val or test: {some(others)}.")
    if "" in tops:
        warnings.append(f"Left out the images beside {some(splits)}, as they are in no split.")
    return {f"{base}{top}/": split for top, split in splits.items()}


def _splits_below_classes(folders: Sequence[str], base: str, warnings: list[str]) -> dict[str, str]:
    """Each folder's split if splits lie within classes, as in cat/test/. Otherwise empty."""
    parts = [folder[len(base) : -1].split("/") for folder in folders]
    splits = _splits_of([names[1:] for names in parts])
    tops = {names[0] for names in parts}
    split_tops = _sibling_splits(tops)
    # One folder named train may be a class of vehicles, but then its siblings hold splits too.
    holders = {names[0] for names, split in zip(parts, splits, strict=True) if split}
    if len(split_tops) > 1 or not holders - set(split_tops) or set(splits) <= {"train", None}:
        return {}
    if loose := [folder or "." for folder, split in zip(folders, splits, strict=True) if not split]:
        warnings.append(f"These folders name no split, so they are trained on: {some(loose)}.")
    if len(inner := {names[2] for names in parts if len(names) > 2 and split_named(names[1])}) > 1:
        warnings.append(
            f"The classes are {some(sorted(tops), 3)}, above the splits' folders. If they should "
            f"be {some(sorted(inner), 3)}, give one of the upper folders, or a label table."
        )
    return {folder: split or "train" for folder, split in zip(folders, splits, strict=True)}


def _splits_of(paths: Sequence[Sequence[str]]) -> list[str | None]:
    """The split that each sequence of folder names gives, if any."""
    firsts = _sibling_splits({names[0] for names in paths if names})
    found = ([*map(firsts.get, names[:1]), *map(split_named, names)] for names in paths)
    return [next(filter(None, splits), None) for splits in found]


def _sibling_splits(names: Collection[str]) -> dict[str, str]:
    """Which of some sibling folders are splits: train and test, or "Training Set v2" and pets_test.

    Longer names count if they differ only in the split, or if each folder names a different split.
    So train_station and test_tube stay classes when they are among other classes.
    """
    exact = {name: split for name in names if (split := split_named(name))}
    longer = {name: found[0] for name in names if len(found := splits_within(name)) == 1}
    joined = {n: SPLIT_WORDS[word[0]] for n in names if (word := _SPLIT_WORD.search(n.casefold()))}
    if len({_SPLIT_WORD.sub("", name.casefold()) for name in longer or joined}) == 1:
        longer = longer or joined
    elif not len(set(longer.values())) == len(longer) == len(list(filter(None, names))):
        return exact
    return longer | exact if len(set(longer.values())) > 1 else exact
