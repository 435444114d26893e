"""A folder of image files, labelled by its tables or by its subfolders.

The reading must account for every flag, and for every file that names the images. If it cannot,
the images get no labels, and the manifest's `open_question` names the file and what settles it.
"""

from __future__ import annotations

import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from ccr_ray.core.errors import InputError, some
from ccr_ray.core.options import DataOptions
from ccr_ray.data.annotations import LABEL_WORDS, Annotations, find_annotations
from ccr_ray.data.layouts.class_folders import read_folders
from ccr_ray.data.layouts.label_table import manifest_of_rows, new_rows, rows_of_tables, with_column
from ccr_ray.data.layouts.table_columns import ImageTable, check_named_columns, find_labels
from ccr_ray.data.layouts.table_paths import ImageFiles
from ccr_ray.data.manifest import Manifest, make_manifest, manifest_rows
from ccr_ray.data.masks import sort_images
from ccr_ray.data.names import counted, words_of
from ccr_ray.io.storage import Location

_A_TABLE = "give as DATA a table with the columns path and label, and one row for each image"
_PART_WORDS = {"images", "imgs", "photos", "pictures", "part", "batch", "shard", "site", "camera"}
_SIDECARS = {".txt": " as in YOLO", ".xml": " as in Pascal VOC", ".json": " as in LabelMe"}


def read_image_folder(
    root: Location, files: pa.Table, images: pa.Table, options: DataOptions
) -> Manifest | None:
    """None if the folder holds no images, and no table lists any elsewhere."""
    kept, extras = sort_images(root, images)
    listed = ImageFiles(root, kept)
    found = find_annotations(_not_in(files, images), listed, options)
    if not len(images) and not found.tables:
        if found.unread:
            raise InputError(found.unread[0])
        return None
    try:
        by_folders: Manifest | InputError = read_folders(root, kept, options.folder_labels)
    except InputError as error:
        by_folders = error
    folders = by_folders if isinstance(by_folders, Manifest) else None
    try:
        manifest = _by_annotations(found, listed, folders, options) or by_folders
        if isinstance(manifest, InputError):
            raise manifest
        if len(extras["masks"]) and len(manifest.classes) < 2 and not options.folder_labels:
            raise InputError(f"{root} is a segmentation set, with no class for each image.")
    except InputError as error:
        question = f"{error} You can also {_A_TABLE}."
        if folders and _are_classes(folders.classes) and not options.folder_labels:
            question += " If the folder names are the labels, pass --folder-labels."
        if len(extras["masks"]):
            question += f" Masks such as {extras['masks']['path'][0]} are not read."
        if options.columns or options.folder_labels or not len(images):
            raise InputError(question) from None
        rows = manifest_rows(len(kept), path=kept["path"], stamp=kept["stamp"])
        if folders:  # They still give the splits.
            rows = with_column(folders.table, "label", rows["label"][: len(folders)])
        manifest = replace(make_manifest(root, "files", (), [rows]), open_question=question)

    warnings = list(manifest.warnings)
    for kind, rows in extras.items():
        if len(left := _not_in(rows, manifest.table)):
            warnings.append(
                f"Left out {counted(len(left), kind[:-1])}, such as {left[0]}. If they are images "
                "to classify, list them in a label table."
            )
    # labels.txt mostly lists the classes.
    likely = [f for f in found.others if LABEL_WORDS.search(f.name) and f.suffix != ".txt"]
    likely = (likely or found.others) if len(manifest.classes) < 2 else likely
    if (
        likely
        and manifest.layout != "table"
        and not (manifest.open_question or options.folder_labels)
    ):
        warnings.append(
            f"The labels may be in {some(likely, 3)}, where no image's name was found. To use "
            f"them, {_A_TABLE}."
        )
    return replace(manifest, warnings=tuple(warnings))


def _by_annotations(
    found: Annotations, images: ImageFiles, folders: Manifest | None, options: DataOptions
) -> Manifest | None:
    """The data set as its tables describe it, or None if none has anything to say."""
    tables = found.tables
    named = [table for table in tables if "label" in table.found]
    alone = f" To use {named[0]} alone, give it as DATA." if named else ""
    if found.sidecars and not (named or options.folder_labels):
        raise InputError(
            f"The images have annotation files{_SIDECARS.get(found.sidecars[0].suffix, '')}, such "
            f"as {found.sidecars[0]}, which are not read. A classifier needs one class for each "
            "image: if they mark objects, crop each into a folder for its class."
        )
    if found.unread and not options.folder_labels:
        raise InputError(found.unread[0] + alone)
    if tables:
        check_named_columns(tables, options)
    if not (named or options.folder_labels) and (question := find_labels(tables)):
        raise InputError(question)
    used, unused = ([t for t in tables if t.is_used == wanted] for wanted in (True, False))
    is_settled = options.folder_labels or (options.label_column and options.split_column)
    is_guess = not named and any("label" in table.found for table in used)
    for table in [] if is_settled else unused:
        if is_guess or table.label_columns() or len(table.sheet.lines) < len(images.all):
            raise InputError(
                f"{table} lists these images, and it is not clear what it says about them. If it "
                "holds labels or splits, name the column with --label-column or --split-column."
                + alone
            )
    warnings = [
        *found.unread,
        *(f"{table} lists these images, but is not used." for table in unused + found.notes),
    ]
    warnings += [f"Annotation files such as {file} are not read." for file in found.sidecars[:1]]
    if not used:
        return folders and replace(folders, warnings=(*folders.warnings, *warnings))

    rows = rows_of_tables(images, used, options, warnings)
    is_unlabelled = rows["label"].null_count == len(rows)
    if folders and folders.classes and (is_unlabelled or _are_classes(folders.classes)):
        rows = _beside_folders(rows, used, folders, bool(named), options, warnings)
    manifest = manifest_of_rows(images.root, rows, used, warnings)
    if len(left := _not_in(images.all, rows)):
        warning = f"Left out {counted(len(left), 'image')} that no table lists, such as {left[0]}."
        return replace(manifest, warnings=(*manifest.warnings, warning))
    return manifest


def _beside_folders(
    rows: pa.Table,
    tables: list[ImageTable],
    folders: Manifest,
    by_header: bool,
    options: DataOptions,
    warnings: list[str],
) -> pa.Table:
    """The tables' rows, with whatever labels the class folders add."""
    files = folders.table
    names = pa.chunked_array([[None, *folders.classes]], pa.string()).take(
        pc.add(files["label"], 1)
    )
    theirs = names.take(pc.index_in(rows["path"], files["path"]))
    both = pa.table({"table": rows["label"], "folder": theirs}).drop_null()
    if not len(both):
        warnings.append(f"Labels come from the folder names, and the rest from {some(tables)}.")
        own = new_rows(len(files), path=files["path"], stamp=files["stamp"], label=names)
        if rows["label"].null_count == rows["split"].null_count == len(rows):  # only groups
            own = with_column(own, "split", files["split"])
        return pa.concat_tables([rows, own])

    labelling = [table for table in tables if "label" in table.found]
    pairs = both.group_by(["table", "folder"]).aggregate([])
    agree = len(pairs) == len(pc.unique(pairs["table"])) == len(pc.unique(pairs["folder"]))
    if not (agree or by_header or LABEL_WORDS.search(labelling[0].sheet.file.name)):
        header = labelling[0].sheet.header[labelling[0].found["label"]]
        raise InputError(
            f"The labels could be the folder names or the column {header!r} of {labelling[0]}. "
            f"To use the column, pass --label-column {header!r}."
        )
    if 2 * len(both) < len(names) - names.null_count and not options.label_column:
        raise InputError(
            f"{some(labelling)} labels only {len(both):,} of {len(names):,} images. To use only "
            "those, give it as DATA."
        )
    if agree and not options.label_column and pc.all(pc.utf8_is_digit(pairs["table"])).as_py():
        renamed = pairs["folder"].take(pc.index_in(rows["label"], pairs["table"]))
        return with_column(rows, "label", pc.coalesce(renamed, rows["label"]))
    if not pc.all(pc.equal(pairs["table"], pairs["folder"])).as_py():
        warnings.append(
            f"The labels come from {some(labelling)}, not from the folders "
            f"{some(folders.classes, 3)}. To use the folder names, pass --folder-labels."
        )
    return rows


def _are_classes(folders: tuple[str, ...]) -> bool:
    """Whether these could be classes, unlike images_part_1 and images_part_2."""
    words = [set(words_of(re.sub(r"\d+", " ", folder))) for folder in folders]
    return len(folders) > 1 and not all(held & _PART_WORDS for held in words)


def _not_in(files: pa.Table, rows: pa.Table) -> pa.ChunkedArray:
    return files["path"].filter(pc.invert(pc.is_in(files["path"], rows["path"])))
