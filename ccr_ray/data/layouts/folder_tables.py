"""A folder of pictures: whether its tables or its subfolders give the labels.

They come from a column with a usual header, or else from class folders, or else from a column
whose values fit. A table must list most of the pictures, unless it is plainly the label table.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ccr_ray.core.errors import InputError, some
from ccr_ray.core.options import DataOptions
from ccr_ray.data import listing
from ccr_ray.data.layouts.class_folders import read_folders
from ccr_ray.data.layouts.columns import named_columns
from ccr_ray.data.layouts.label_table import manifest_of_tables
from ccr_ray.data.layouts.table_columns import ImageTable, check_named_columns, read_image_tables
from ccr_ray.data.layouts.table_paths import Pictures
from ccr_ray.data.manifest import Manifest
from ccr_ray.data.names import counted, split_named, split_within, words_of
from ccr_ray.data.tables import TABLE_SUFFIXES, ColumnsNotFound
from ccr_ray.io.storage import Location

_LABEL_WORDS = re.compile(r"label|annotation|truth|classes", re.IGNORECASE)
_PART_WORDS = {"images", "imgs", "photos", "pictures", "part", "batch", "shard", "site", "camera"}
_DEEPEST = 3  # folders above a table
_MOST_TABLES = 50  # of one kind at one depth. More are notes, one a picture.


class _Rank(NamedTuple):
    """The signs of a label table, the strongest first."""

    by_header: bool  # It has a label column with a usual header, or one-hot columns.
    by_values: bool  # It has a column whose values could be labels.
    tabular: bool  # It is no text or JSON file, most of which are something else.
    named: bool  # It is at the top, and called "labels", "metadata", "train" or the like.
    at_top: bool  # It lies in the folder itself, or in a split's.


def read_pictures(
    root: Location, files: pa.Table, images: pa.Table, options: DataOptions
) -> Manifest | None:
    """None if the folder holds no pictures, and no table lists any elsewhere."""
    by_folders, refusal = None, None
    try:
        by_folders = read_folders(root, images) if len(images) else None
    except InputError as error:
        refusal = error
    classes = by_folders.classes if by_folders and _are_classes(by_folders.classes) else ()
    pictures, warnings = Pictures(root, images), list[str]()
    tables = list(_tables_in(files, pictures, options, bool(classes), warnings))
    if tables:
        check_named_columns(tables, options)
    elif named := named_columns(options):
        warnings.append(f"{root} holds no label table, so --{next(iter(named))}-column is unused.")

    manifest, used = _by_best_tables(tables, pictures, by_folders, bool(classes), warnings)
    if manifest is None:
        if refusal:
            raise refusal
        return None
    if classes and not set(manifest.classes) & set(classes):
        warnings.append(
            f"The labels come from {some(used)}, not from the folders {some(classes, 3)}. "
            "To use the folders, move the table away."
        )
    warnings += [
        f"{table} lists these pictures but is not used. To use {table.sheet.file.name} instead, "
        "give that file, with --label-column if it needs one."
        for table in tables
        if table not in used and ("label" in table.found or _list_most([table], pictures))
    ]
    unlisted = images["path"].filter(pc.invert(pc.is_in(images["path"], manifest.table["path"])))
    if used and len(unlisted):
        count, example = counted(len(unlisted), "image"), unlisted[0].as_py()
        warnings.append(f"Left out, being in no table: {count}, such as {example}.")
    return replace(manifest, warnings=(*manifest.warnings, *warnings))


def _by_best_tables(
    tables: list[ImageTable],
    pictures: Pictures,
    by_folders: Manifest | None,
    has_classes: bool,
    warnings: list[str],
) -> tuple[Manifest | None, list[ImageTable]]:
    """The data set by the tables of the highest rank that will do, or else by the folders."""
    ranks = {table: _rank(pictures.root, table, has_classes) for table in tables}
    tables = sorted(tables, key=lambda table: ranks[table], reverse=True)
    # A table without labels can only give splits or groups, to class folders that have none.
    unsplit = by_folders and by_folders.classes and len(by_folders.counts) == 1
    for rank in sorted(set(ranks.values()), reverse=True):
        labelled, trusted = rank.by_header or rank.by_values, rank.named or not has_classes
        used = [t for t in tables if ranks[t] == rank and (labelled or (unsplit and t.has_splits))]
        if not ((rank.by_header and trusted) or _list_most(used, pictures)):
            continue
        try:
            used = _one_set(used, tables, pictures)
            if labelled:
                manifest = manifest_of_tables(pictures, used)
                if trusted or not _only_numbers(manifest, by_folders):
                    return manifest, used
            manifest = manifest_of_tables(pictures, used, by_folders)
            warnings.append(f"The labels are the folders' names, and {some(used)} gives the rest.")
            return manifest, used
        except InputError:
            if labelled and trusted:
                raise
    return by_folders, []


def _one_set(
    equals: list[ImageTable], tables: list[ImageTable], pictures: Pictures
) -> list[ImageTable]:
    """One table, one a subfolder, or one a split, for which the best of `tables` fill the gaps."""
    root, homes = pictures.root, {table.sheet.file.parent for table in equals}
    if not _one_a_split(equals) and (root in homes or len(homes) < len(equals)):
        equals = [table for table in equals if _list_most([table], pictures)] or equals
        if not _one_a_split(equals):
            names = some(str(table).removeprefix(f"{root}/") for table in equals)
            raise InputError(f"{root} holds several label tables: {names}. Give the one you mean.")
    if not all(taken := {table.split for table in equals}):
        return equals
    others = {t.split: t for t in reversed(tables) if t.split and t.split not in taken}
    return [*equals, *others.values()]


def _tables_in(
    files: pa.Table, pictures: Pictures, options: DataOptions, classes: bool, warnings: list[str]
) -> Iterator[ImageTable]:
    for suffixes in (TABLE_SUFFIXES, (".json",), (".txt",), (".xls", ".ods")):
        paths = listing.with_suffix(files, *suffixes)["path"].to_pylist()
        crowd = Counter(path.count("/") for path in paths)
        for path in paths:
            depth, file = path.count("/"), listing.locate(pictures.root, path)
            if depth > _DEEPEST or crowd[depth] > _MOST_TABLES or "submission" in path.lower():
                continue
            try:
                yield from (t for t in read_image_tables(file, pictures, options) if t.of_classes)
            except ColumnsNotFound:
                continue
            except InputError as error:
                named = _is_named(pictures.root, file)
                if file.suffix in TABLE_SUFFIXES:
                    needed = named or (_is_at_top(pictures.root, file) and not classes)
                else:  # It may be a log, so only a fault that a flag would mend counts.
                    needed = named and not classes and " --" in str(error)
                if needed:
                    raise
                if named or file.suffix not in (".txt", ".json"):
                    warnings.append(f"Passed over what may be a label table. {error}")


def _rank(root: Location, table: ImageTable, has_classes: bool) -> _Rank:
    file, by_header = table.sheet.file, "label" in table.found
    # A column such as "photographer" displaces class folders only in a file of "labels".
    may_guess = not by_header and (not has_classes or _LABEL_WORDS.search(file.name))
    by_values = bool(may_guess and table.label_columns())
    tabular = file.suffix in TABLE_SUFFIXES
    return _Rank(by_header, by_values, tabular, _is_named(root, file), _is_at_top(root, file))


def _is_named(root: Location, file: Location) -> bool:
    named = _LABEL_WORDS.search(file.name) or "metadata" in file.name.lower()
    return _is_at_top(root, file) and bool(named or split_within(listing.relative(root, file)))


def _is_at_top(root: Location, file: Location) -> bool:
    return file.parent == root or (
        file.parent.parent == root and bool(split_named(file.parent.name))
    )


def _list_most(tables: Sequence[ImageTable], pictures: Pictures) -> bool:
    chunks = [c for table in tables for c in table.sheet.cells[table.found["path"]].chunks]
    return bool(chunks) and 2 * pictures.named_by(pa.chunked_array(chunks)) > len(pictures.all)


def _one_a_split(tables: Sequence[ImageTable]) -> bool:
    return len(tables) < 2 or len({table.split for table in tables} - {None}) == len(tables)


def _are_classes(folders: Sequence[str]) -> bool:
    """Whether these could be classes, unlike images_part_1 and images_part_2."""
    words = [set(words_of(re.sub(r"\d+", " ", folder))) for folder in folders]
    return len(folders) > 1 and not all(held & _PART_WORDS for held in words)


def _only_numbers(by_tables: Manifest, by_folders: Manifest | None) -> bool:
    """Whether the tables' labels are only numbers for the folders."""
    if by_folders is None or not all(name.isdigit() for name in by_tables.classes):
        return False
    rows, folders = by_tables.table, by_folders.table
    theirs = folders["label"].take(pc.index_in(rows["path"], folders["path"]))
    pairs = pa.table({"a": rows["label"], "b": theirs}).group_by(["a", "b"]).aggregate([])
    return len(pairs) == len(by_tables.classes) == len(by_folders.classes)
