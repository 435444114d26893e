"""A folder of image files, labelled by its tables or by its subfolders.

Every flag, and every file that names the images, must be accounted for. Otherwise the images get
no labels, and the manifest's `open_question` names the file and says what to do.
"""

from __future__ import annotations

import contextlib
import posixpath
import re
from collections import Counter
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from ccr_ray.core.errors import InputError, some
from ccr_ray.core.options import DataOptions
from ccr_ray.data.archives import DAMAGE
from ccr_ray.data.layouts import table_columns
from ccr_ray.data.layouts.folders import read_folders
from ccr_ray.data.layouts.label_table import manifest_of_rows, rows_of_tables
from ccr_ray.data.layouts.table_columns import USUAL_HEADERS, ImageTable
from ccr_ray.data.layouts.table_paths import ImageFiles, stems_of
from ccr_ray.data.limits import MB
from ccr_ray.data.listing import locate, names_image
from ccr_ray.data.manifest import Manifest, make_manifest, manifest_rows, with_column
from ccr_ray.data.masks import sort_images
from ccr_ray.data.names import counted, name_labels, split_within, words_of
from ccr_ray.data.tables import TABLE_SUFFIXES, ColumnsNotFound, match_headers
from ccr_ray.io.storage import Location

_A_TABLE = "give as DATA a table with the columns path and label, and one row for each image"
_PART_WORDS = {"images", "imgs", "photos", "pictures", "part", "batch", "shard", "site", "camera"}
_LABEL_WORDS = re.compile(r"(?i)label|anno|truth")
_TABLES = (*TABLE_SUFFIXES, ".json", ".txt", ".lst", ".list", ".manifest", ".xls", ".ods")
_SIDECAR = r"(?i)\.(txt|xml|json|csv|ya?ml|cls|mat)$|(^|/)[^./]*$"
_SIDECAR_FORMATS = {".txt": " as in YOLO", ".xml": " as in Pascal VOC", ".json": " as in LabelMe"}
_IGNORED = r"(?i)\.(md|rst|html?|pdf|py|ipynb|sh|log|xmp|aae|md5|sha\d*|zip|tar|tar\.gz|tgz)$"
_PROSE = re.compile(
    r"(?i)(?<![a-z])(readme|licen[cs]e|notes?\b|credits|attribution|changelog|checksum|md5|sha\d)"
)
_MOST_TABLES, _MOST_OTHERS = 1_000, 10  # files opened of each extension, the shallowest first
_FEW = 3  # A file that names fewer images, and gives no labels or splits, is only a note.
_ROW_NUMBER = r"^(0|[1-9]\d{0,4})$"


@dataclass
class _Annotations:
    """The files in a folder that say something about its images."""

    tables: list[ImageTable] = field(default_factory=list)
    notes: list[ImageTable] = field(default_factory=list)  # tables such as credits.csv
    unread: list[str] = field(default_factory=list)  # a message for each that cannot be read
    sidecar: Location | None = None  # one of the files that are each named after an image
    others: list[Location] = field(default_factory=list)  # They name no image, but may be labels.


def read_image_folder(
    root: Location, files: pa.Table, images: pa.Table, options: DataOptions
) -> Manifest | None:
    """None if the folder holds no images, and no table in it lists any."""
    kept, extras = sort_images(root, images)
    listed = ImageFiles(root, kept)
    found = _find_annotations(_not_in(files, images), listed, options)
    if not len(images) and not found.tables:
        if found.unread:
            raise InputError(found.unread[0])
        return None
    folders = None
    try:
        with contextlib.suppress(InputError):  # A table may still make the folders' meaning clear.
            folders = read_folders(root, kept, options.folder_labels)
        manifest = _by_annotations(found, listed, folders, options)
        if manifest is None:
            manifest = read_folders(root, kept, options.folder_labels)  # raises that error again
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
        rows = folders.table.select(["path", "stamp", "split"]) if folders else kept
        rows = manifest_rows(len(rows), **{name: rows[name] for name in rows.column_names})
        manifest = replace(make_manifest(root, "files", [rows]), open_question=question)

    for kind, rows in extras.items():
        if len(left := _not_in(rows, manifest.table)):
            manifest = manifest.warn(
                f"Left out {counted(len(left), kind[:-1])}, such as {left[0]}. If they are images "
                "to classify, list them in a label table."
            )
    # A labels.txt usually just lists the classes.
    likely = [f for f in found.others if _LABEL_WORDS.search(f.name) and f.suffix != ".txt"]
    likely = (likely or found.others) if len(manifest.classes) < 2 else likely
    if not likely or manifest.layout == "table" or manifest.open_question or options.folder_labels:
        return manifest
    return manifest.warn(
        f"The labels may be in {some(likely, 3)}, but it names no image. To use them, {_A_TABLE}."
    )


def _find_annotations(
    paths: pa.ChunkedArray, images: ImageFiles, options: DataOptions
) -> _Annotations:
    """Sort the files at `paths`, which are not images."""
    found, root = _Annotations(), images.root
    if not len(paths := paths.filter(pc.invert(pc.match_substring_regex(paths, _IGNORED)))):
        return found
    stems = stems_of(pc.replace_substring_regex(paths, r"\.[^./]*$", ""))
    after_image = pc.is_in(stems, images.all["stem"])
    is_sidecar = pc.and_(after_image, pc.match_substring_regex(paths, _SIDECAR))
    if len(sidecars := paths.filter(is_sidecar)) >= _FEW:
        found.sidecar, paths = locate(root, str(sidecars[0])), paths.filter(pc.invert(is_sidecar))
    opened = Counter[str]()
    for path in sorted(paths.to_pylist(), key=lambda path: path.count("/")):
        name, suffix = posixpath.splitext(posixpath.basename(path).lower())
        opened[suffix] += 1
        is_within = opened[suffix] <= (_MOST_TABLES if suffix in _TABLES else _MOST_OTHERS)
        if is_within and "submission" not in name:  # Kaggle's sample has made-up labels.
            _look_into(locate(root, path), images, options, found)
    # trainval.txt only repeats train.txt and val.txt, where those exist.
    both = [table for table in found.tables if re.search("(?i)train.?val", table.sheet.file.name)]
    if any(table.split == "val" for table in found.tables):
        found.tables = [t for t in found.tables if t not in both or t.split != "train"]
    return found


def _look_into(
    file: Location, images: ImageFiles, options: DataOptions, found: _Annotations
) -> None:
    is_prose, tables, error = bool(_PROSE.search(file.name)), [], None
    try:
        if file.suffix in _TABLES:
            tables = table_columns.read_image_tables(file, images, options)
    except InputError as failure:
        error = None if isinstance(failure, ColumnsNotFound) else str(failure)
    if file == (options.concept_labels and Location.of(options.concept_labels)):
        found.tables += [table for table in tables if table.is_used]  # The rest are concepts.
    elif any(map(_is_of_concepts_or_predictions, tables)):
        return
    elif listing_images := [table for table in tables if _lists(table, images)]:
        for table in listing_images:
            if table.is_used or not (is_prose or len(table.sheet) < min(_FEW, len(images.all) / 2)):
                found.tables.append(table)
            elif file.suffix in TABLE_SUFFIXES:
                found.notes.append(table)
    elif not is_prose:
        is_named = _LABEL_WORDS.search(file.name) or split_within(file.name)
        is_opaque = file.suffix in (".mat", ".gz")  # Its text cannot be searched.
        is_bad_table = error and file.suffix not in (".txt", ".json")
        if is_bad_table or (is_opaque and is_named) or _mentions(file, images):
            found.unread.append(error or f"{file} may label these images, but cannot be read.")
        elif "concept" not in file.name.lower() and (is_named or file.suffix in _TABLES):
            found.others.append(file)


def _is_of_concepts_or_predictions(table: ImageTable) -> bool:
    headers = {name: (name,) for name in ("prediction", "concept", "present")}
    found = match_headers(table.sheet.header, {**headers, **USUAL_HEADERS})
    of_concepts = "concept" in found or "concept" in table.sheet.file.name.lower()
    return "prediction" in found or (of_concepts and ("present" in found or "label" not in found))


def _lists(table: ImageTable, images: ImageFiles) -> bool:
    """Whether its paths are of these images. Small numbers match 1.jpg and 2.jpg by chance."""
    cells = pc.unique(table.sheet.cells[table.found["path"]])
    named = pc.sum(pc.is_in(images.all["stem"], stems_of(cells))).as_py() or 0
    if pc.all(pc.match_substring_regex(cells, _ROW_NUMBER), min_count=0).as_py():
        is_of_split = table.split and (not table.notes or "label" in table.found)
        return bool(named and is_of_split) or 2 * min(named, len(cells)) > len(images.all)
    # The images may lie elsewhere, with only a preview in this folder.
    lists_others = "label" in table.found or names_image(cells[0].as_py())
    return bool(named or (lists_others and len(images.all) < min(len(cells), _FEW)))


def _mentions(file: Location, images: ImageFiles) -> bool:
    """Whether the start of `file` names several of the images."""
    text = ""
    with contextlib.suppress(OSError, *DAMAGE):
        if file.is_file():  # Opening a named pipe would block.
            with file.open() as stream:
                text = stream.read(MB // 4).replace(b"\0", b"").decode(errors="replace")
    words = {*re.findall(r"[\w./\\-]+", text), *re.findall(r"""[^"'<>,;|\t\r\n]+""", text)}
    cells = pa.array([word for word in words if not re.search(_ROW_NUMBER, word)], pa.string())
    named = images.stems.intersection(stems_of(cells).to_pylist())
    return len(named) >= max(1, min(_FEW, len(images.all) / 2))


def _by_annotations(
    found: _Annotations, images: ImageFiles, folders: Manifest | None, options: DataOptions
) -> Manifest | None:
    """The data set as its tables describe it. If no table is used, this returns `folders`."""
    tables = found.tables
    named = [table for table in tables if "label" in table.found]
    alone = f" To use {named[0]} alone, give it as DATA." if named else ""
    if found.sidecar and not (named or options.folder_labels):
        raise InputError(
            f"The images have annotation files{_SIDECAR_FORMATS.get(found.sidecar.suffix, '')}, "
            f"such as {found.sidecar}, which are not read. A classifier needs one class for each "
            "image: if they mark objects, crop each into a folder for its class."
        )
    if found.unread and not options.folder_labels:
        raise InputError(found.unread[0] + alone)
    if tables:
        table_columns.check_named_columns(tables, options)
    if not (named or options.folder_labels) and (question := table_columns.find_labels(tables)):
        raise InputError(question)
    used, unused = ([t for t in tables if t.is_used == wanted] for wanted in (True, False))
    is_settled = options.folder_labels or (options.label_column and options.split_column)
    is_guess = not named and any("label" in table.found for table in used)
    for table in [] if is_settled else unused:
        if is_guess or table.label_columns() or len(table.sheet) < len(images.all):
            raise InputError(
                f"{table} lists these images, and its meaning is not clear. If it holds labels or "
                f"splits, name the column with --label-column or --split-column.{alone}"
            )
    warnings = [f"{table} lists these images, but is not used." for table in unused + found.notes]
    warnings += found.unread
    if found.sidecar:
        warnings.append(f"Annotation files such as {found.sidecar} are not read.")
    if not used:
        return folders if folders is None else folders.warn(*warnings)

    rows = rows_of_tables(images, used, options, warnings)
    is_unlabelled = rows["label"].null_count == len(rows)
    if folders and folders.classes and (is_unlabelled or _are_classes(folders.classes)):
        rows = _beside_folders(rows, used, folders, bool(named), options, warnings)
    if len(left := _not_in(images.all, rows)):
        count = counted(len(left), "image")
        warnings.append(f"Left out {count} that no table lists, such as {left[0]}.")
    return manifest_of_rows(images.root, rows, used).warn(*warnings)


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
    names = name_labels(files["label"], folders.classes, folders.root)
    theirs = names.take(pc.index_in(rows["path"], files["path"]))
    both = pa.table({"table": rows["label"], "folder": theirs}).drop_null()
    if not len(both):
        warnings.append(f"Labels come from the folder names, and the rest from {some(tables)}.")
        only_groups = rows["label"].null_count == rows["split"].null_count == len(rows)
        split = files["split"] if only_groups else None
        own = manifest_rows(len(files), path=files["path"], stamp=files["stamp"], split=split)
        return pa.concat_tables([rows, with_column(own, "label", names)], promote_options="default")

    labelling = [table for table in tables if "label" in table.found]
    pairs = both.group_by(["table", "folder"]).aggregate([])
    agree = len(pairs) == len(pc.unique(pairs["table"])) == len(pc.unique(pairs["folder"]))
    if not (agree or by_header or _LABEL_WORDS.search(labelling[0].sheet.file.name)):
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
