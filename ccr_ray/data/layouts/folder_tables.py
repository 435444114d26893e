"""A folder of pictures: whether its tables or its subfolders give the labels."""

from __future__ import annotations

import functools
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.data import listing
from ccr_ray.data.layouts.class_folders import read_folders
from ccr_ray.data.layouts.columns import ANNOTATION_HEADERS, named_columns
from ccr_ray.data.layouts.label_table import manifest_of_tables
from ccr_ray.data.layouts.table_columns import (
    ImageTable,
    Stems,
    check_named_columns,
    read_image_tables,
)
from ccr_ray.data.layouts.table_paths import stems_of
from ccr_ray.data.manifest import Manifest
from ccr_ray.data.names import counted, some, split_named, split_within, words_of
from ccr_ray.data.tables import TABLE_SUFFIXES, ColumnsNotFound, match_headers
from ccr_ray.io.storage import Location

_LABEL_WORDS = re.compile(r"label|annotation|truth|classes", re.IGNORECASE)
_PART_WORDS = {"images", "imgs", "photos", "pictures", "part", "batch", "shard", "site", "camera"}
_DEEPEST = 3  # folders above a table
_MOST_TABLES = 50  # at one depth. More are notes, one a picture.


def read_pictures(
    root: Location, files: pa.Table, images: pa.Table, options: DataOptions
) -> Manifest | None:
    """None if the folder holds no pictures, and no table lists any elsewhere."""
    by_folders, refusal = None, None
    try:
        by_folders = read_folders(root, images) if len(images) else None
    except InputError as error:
        refusal = error
    has_classes = by_folders is not None and _are_classes(by_folders.classes)
    stems = functools.cache(lambda: stems_of(images["path"]))
    warnings: list[str] = []
    tables = _tables_in(root, files, stems, options, has_classes, warnings)
    if tables:
        check_named_columns(tables, options)
    elif named := named_columns(options):
        warnings.append(f"{root} holds no label table, so --{next(iter(named))}-column is unused.")

    def name_most(some_tables: Sequence[ImageTable]) -> bool:
        paths = [c for t in some_tables for c in t.sheet.cells[t.found["path"]].chunks]
        named = pc.is_in(stems(), stems_of(pa.chunked_array(paths, pa.string())))
        # Each folder may have a 1.jpg, and a row names only one of them.
        return bool(min(pc.sum(named).as_py() or 0, sum(map(len, paths))) * 2 > len(images))

    labelled = [table for table in tables if "label" in table.found]
    if has_classes and not name_most(labelled):
        labelled = [table for table in labelled if _is_conventional(root, table.sheet.file)]
    if not labelled:
        # A column such as "photographer" must not displace class folders.
        guessed = [t for t in tables if t.label_candidates()]
        labelled = [t for t in guessed if not has_classes or _LABEL_WORDS.search(t.sheet.file.name)]
        labelled = labelled if name_most(labelled) else []
    splitting = [t for t in tables if t.split or t.found.keys() & {"split", "group"}]
    used: list[ImageTable] = []
    by_tables = None
    try:
        used = _one_set(root, labelled, tables, name_most)
        by_tables = manifest_of_tables(root, used) if used else None
    except InputError:
        if not has_classes or any(_is_conventional(root, t.sheet.file) for t in labelled):
            raise
        used = []
    if by_tables is not None:
        manifest = by_tables
        if by_folders and has_classes and not set(manifest.classes) & set(by_folders.classes):
            if not _is_conventional(root, used[0].sheet.file) and _agree(manifest, by_folders):
                manifest = manifest_of_tables(root, used, by_folders)  # names rather than codes
            else:
                warnings.append(
                    f"The labels come from {some(used)}, not from the folders "
                    f"{some(by_folders.classes, 3)}. To use the folders, move the table away."
                )
    elif by_folders and by_folders.classes and _splits_folders(by_folders, splitting, name_most):
        used = splitting
        manifest = manifest_of_tables(root, used, by_folders)
        warnings.append(f"The labels are the folders' names, and {some(used)} gives the rest.")
    elif refusal:
        raise refusal
    elif by_folders is None:
        return None
    else:
        manifest = by_folders
    warnings += [
        f"{table} lists these pictures but is not used. To use {table.sheet.file.name} instead, "
        "give that file, with --label-column if it needs one."
        for table in tables
        if not any(table is one for one in used) and ("label" in table.found or name_most([table]))
    ]
    unlisted = images["path"].filter(pc.invert(pc.is_in(images["path"], manifest.table["path"])))
    if used and len(unlisted):
        count, example = counted(len(unlisted), "image"), unlisted[0].as_py()
        warnings.append(f"Left out, being in no table: {count}, such as {example}.")
    return replace(manifest, warnings=(*manifest.warnings, *warnings))


def _agree(by_tables: Manifest, by_folders: Manifest) -> bool:
    """Whether the tables' labels are only numbers for the folders."""
    rows, folders = by_tables.table, by_folders.table
    theirs = folders["label"].take(pc.index_in(rows["path"], folders["path"]))
    pairs = pa.table({"a": rows["label"], "b": theirs}).group_by(["a", "b"]).aggregate([])
    numbered = all(name.isdigit() for name in by_tables.classes)
    return numbered and len(pairs) == len(by_tables.classes) == len(by_folders.classes)


def _are_classes(folders: Sequence[str]) -> bool:
    """Whether these could be classes, unlike images_part_1 and images_part_2."""
    words = [set(words_of(re.sub(r"\d+", " ", folder))) for folder in folders]
    return len(folders) > 1 and not all(held & _PART_WORDS for held in words)


def _tables_in(
    root: Location,
    files: pa.Table,
    stems: Stems,
    options: DataOptions,
    has_classes: bool,
    warnings: list[str],
) -> list[ImageTable]:
    tables = []
    for suffixes in (TABLE_SUFFIXES, (".json",), (".txt",), (".xls", ".ods")):
        paths = listing.with_suffix(files, *suffixes)["path"].to_pylist()
        at_depth = Counter(path.count("/") for path in paths)
        for path in paths:
            depth, file = path.count("/"), listing.locate(root, path)
            if depth > _DEEPEST or at_depth[depth] > _MOST_TABLES or "submission" in path.lower():
                continue
            try:
                tables += read_image_tables(root, file, stems, options)
            except ColumnsNotFound:
                continue
            except InputError as error:
                # Most text and JSON files are no tables, and a flag would not mend their faults.
                is_table = suffixes is TABLE_SUFFIXES or " --" in str(error)
                conventional = _is_conventional(root, file)
                likely = suffixes is TABLE_SUFFIXES and _is_at_top(root, file) and not has_classes
                if likely or (
                    is_table and conventional and not (has_classes and file.suffix == ".txt")
                ):
                    raise
                if suffixes is TABLE_SUFFIXES or conventional or file.suffix in (".xls", ".ods"):
                    warnings.append(f"Passed over what may be a label table. {error}")
    return [t for t in tables if len(t.sheet.lines) and not _is_not_of_classes(t)]


def _is_not_of_classes(table: ImageTable) -> bool:
    """Whether it is what `ccr predict` wrote, or says which concepts the pictures show."""
    headers = {"prediction": ("prediction",), "concept": ("concept",), **ANNOTATION_HEADERS}
    found = match_headers(table.sheet.header, headers)
    of_concepts = "concept" in found or "concept" in table.sheet.file.name.lower()
    return "prediction" in found or (of_concepts and "label" not in found)


def _is_conventional(root: Location, file: Location) -> bool:
    """Whether a table is named as label tables are, at the top or atop a split's folder."""
    path = listing.relative(root, file)
    named = split_within(path) or _LABEL_WORDS.search(file.name) or "metadata" in file.name.lower()
    return bool(named) and _is_at_top(root, file)


def _is_at_top(root: Location, file: Location) -> bool:
    folder = posixpath.dirname(listing.relative(root, file))
    return not folder or ("/" not in folder and split_named(folder) is not None)


def _one_set(
    root: Location,
    labelled: list[ImageTable],
    tables: list[ImageTable],
    name_most: Callable[[Sequence[ImageTable]], bool],
) -> list[ImageTable]:
    """One table, or one a split. Anything else leaves open which labels are meant."""
    preferences: list[Callable[[ImageTable], bool]] = [
        lambda table: table.sheet.file.suffix in TABLE_SUFFIXES,
        lambda table: _is_at_top(root, table.sheet.file),
        lambda table: _is_conventional(root, table.sheet.file),
        lambda table: name_most([table]),
    ]
    for preferred in preferences:
        if not _one_a_split(labelled):
            labelled = list(filter(preferred, labelled)) or labelled
    # A table in each class's folder, or in each batch's, lists only the pictures beside it.
    homes = {table.sheet.file.parent for table in labelled}
    if not _one_a_split(labelled) and (root in homes or len(homes) < len(labelled)):
        names = some(str(table).removeprefix(f"{root}/") for table in labelled)
        raise InputError(f"{root} holds several label tables: {names}. Give the one that you mean.")
    taken = {table.split or "train" for table in labelled}
    others = {t.split: t for t in reversed(tables) if t.split and t.split not in taken}
    by_name = all(table.split for table in labelled)
    return [*labelled, *others.values()] if labelled and by_name else labelled


def _one_a_split(tables: Sequence[ImageTable]) -> bool:
    splits = [table.split for table in tables]
    return len(tables) < 2 or (None not in splits and len(set(splits)) == len(splits))


def _splits_folders(
    by_folders: Manifest,
    tables: Sequence[ImageTable],
    name_most: Callable[[Sequence[ImageTable]], bool],
) -> bool:
    """Whether `tables` give splits or groups to class folders that have none of their own."""
    return len(by_folders.counts) == 1 and _one_a_split(tables) and name_most(tables)
