"""Which files in a folder name its images, whatever their format."""

from __future__ import annotations

import contextlib
import posixpath
import re
from collections import Counter
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.data import listing
from ccr_ray.data.archives import DAMAGE
from ccr_ray.data.delimited import names_image
from ccr_ray.data.layouts.table_columns import USUAL_HEADERS, ImageTable, read_image_tables
from ccr_ray.data.layouts.table_paths import ImageFiles, stems_of
from ccr_ray.data.limits import MB
from ccr_ray.data.names import split_within
from ccr_ray.data.tables import TABLE_SUFFIXES, ColumnsNotFound, match_headers
from ccr_ray.io.storage import Location

LABEL_WORDS = re.compile(r"(?i)label|anno|truth")

_TABLES = (*TABLE_SUFFIXES, ".json", ".txt", ".lst", ".list", ".manifest", ".xls", ".ods")
_SIDECAR = r"(?i)\.(txt|xml|json|csv|ya?ml|cls|mat)$|(^|/)[^./]*$"
_SEALED = (".mat", ".gz")  # Their text cannot be searched.
_NEVER = r"(?i)\.(md|rst|html?|pdf|py|ipynb|sh|log|xmp|aae|md5|sha\d*|zip|tar|tar\.gz|tgz)$"
_PROSE = re.compile(
    r"(?i)(?<![a-z])(readme|licen[cs]e|notes?\b|credits|attribution|changelog|checksum|md5|sha\d)"
)
# Of each extension, this many files are opened, the shallowest first.
_MOST_TABLES, _MOST_OTHERS = 1_000, 10
_FEW = 3  # A file that names fewer images, and gives no labels or splits, is a note.
_ROW_NUMBER = r"^(0|[1-9]\d{0,4})$"


@dataclass
class Annotations:
    tables: list[ImageTable] = field(default_factory=list)
    notes: list[ImageTable] = field(default_factory=list)  # such as credits.csv
    unread: list[str] = field(default_factory=list)  # for each file that is no table, why not
    sidecars: list[Location] = field(default_factory=list)  # a few of those named after an image
    others: list[Location] = field(default_factory=list)  # They name no image, yet may hold labels.


def find_annotations(
    paths: pa.ChunkedArray, images: ImageFiles, options: DataOptions
) -> Annotations:
    """`paths` are the files that are not images."""
    found, root = Annotations(), images.root
    paths = paths.filter(pc.invert(pc.match_substring_regex(paths, _NEVER)))
    if not len(paths):
        return found
    stems = stems_of(pc.replace_substring_regex(paths, r"\.[^./]*$", ""))
    is_sidecar = pc.and_(
        pc.is_in(stems, images.all["stem"]), pc.match_substring_regex(paths, _SIDECAR)
    )
    if len(sidecars := paths.filter(is_sidecar)) >= _FEW:
        found.sidecars = [listing.locate(root, path) for path in sidecars[:2].to_pylist()]
        paths = paths.filter(pc.invert(is_sidecar))
    opened = Counter[str]()
    for path in sorted(paths.to_pylist(), key=lambda path: path.count("/")):
        name, suffix = posixpath.splitext(posixpath.basename(path).lower())
        opened[suffix] += 1
        is_within = opened[suffix] <= (_MOST_TABLES if suffix in _TABLES else _MOST_OTHERS)
        if is_within and "submission" not in name:  # Kaggle's sample has made-up labels.
            _look_into(listing.locate(root, path), images, options, found)
    # trainval.txt only repeats train.txt and val.txt, where those exist.
    both = [table for table in found.tables if re.search("(?i)train.?val", table.sheet.file.name)]
    if any(table.split == "val" for table in found.tables):
        found.tables = [t for t in found.tables if t not in both or t.split != "train"]
    return found


def _look_into(
    file: Location, images: ImageFiles, options: DataOptions, found: Annotations
) -> None:
    is_prose, tables, error = bool(_PROSE.search(file.name)), [], None
    try:
        tables = read_image_tables(file, images, options) if file.suffix in _TABLES else []
    except ColumnsNotFound:
        pass
    except InputError as failure:
        error = str(failure)
    if file == (options.concept_labels and Location.of(options.concept_labels)):
        found.tables += [table for table in tables if table.is_used]  # The rest are concepts.
    elif any(map(_is_of_concepts_or_predictions, tables)):
        return
    elif listing_images := [table for table in tables if _lists(table, images)]:
        many = min(_FEW, len(images.all) / 2)
        for table in listing_images:
            if table.is_used or not (is_prose or len(table.sheet.lines) < many):
                found.tables.append(table)
            elif file.suffix in TABLE_SUFFIXES:
                found.notes.append(table)
    elif not is_prose:
        is_named = LABEL_WORDS.search(file.name) or split_within(file.name)
        if error and file.suffix not in (".txt", ".json"):
            found.unread.append(error)
        elif file.suffix in _SEALED and is_named:
            found.unread.append(f"{file} may label these images, in a form that cannot be read.")
        elif _mentions(file, images):
            found.unread.append(
                error or f"{file} names these images, in a form that cannot be read."
            )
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
