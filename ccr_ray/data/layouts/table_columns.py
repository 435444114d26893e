"""Find a table's columns of paths, labels, splits and groups.

Each is the column that its flag names, or else the one with a usual header, or else the only one
whose values fit. Where several fit, the message names them and the flag.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ccr_ray.core.errors import InputError, some
from ccr_ray.core.options import DataOptions
from ccr_ray.data.layouts.table_paths import ImageFiles
from ccr_ray.data.listing import IMAGE_SUFFIX, names_image, relative
from ccr_ray.data.names import SPLITS, split_named, splits_within, words_of
from ccr_ray.data.tables import Headers, Sheet, match_headers, read_sheets
from ccr_ray.data.workbooks import UNCOMPUTED
from ccr_ray.io.storage import Location

USUAL_HEADERS = {
    "path": (
        *("path", "image_path", "file_path", "img_path", "file_name", "image_file", "image_name"),
        *("image_filename", "file", "image", "img", "filepaths", "photo", "image_id", "id"),
    ),
    "label": (
        *("label", "class", "class_name", "label_name", "labels", "fine_label", "category"),
        *("target", "cls", "class_id", "label_id", "choice", "choices"),
    ),
    "split": ("split", "subset", "set", "partition", "data_set"),
    "group": (
        *("group", "group_id", "patient", "patient_id", "subject_id", "case_id", "study_id"),
        *("lesion_id", "slide_id", "video_id"),
    ),
}

_SAMPLE = 200  # rows that are examined to tell whether a column names images
_YES, _NO = ("1", "1.0", "1,0", "true", "yes"), ("0", "0.0", "0,0", "false", "no", "")
_SPLIT_FLAG = re.compile(r"is (train|training|val|valid|validation|test)(?: img| image)?")
_NEVER_LABELS = re.compile(  # what tools write beside a label
    r"annotator|annotation id|agreement|lead time|(?:created|updated)(?: at| by)?|date|timestamp|"
    r"(?:image )?(?:width|height|size)|[xy] ?(?:min|max)|k?fold|license|unnamed \d+|"
)
_FRACTION = r"^-?\d*[.,]\d*[1-9]\d*(e-?\d+)?$"


@dataclass(eq=False)
class ImageTable:
    """A table that has a column of images."""

    sheet: Sheet
    found: dict[str, int]  # the index of "path", and perhaps of "label", "split" and "group"
    split: str | None  # the one that its file's or sheet's name gives
    notes: list[str] = field(default_factory=list)  # about the columns chosen by their values

    def __str__(self) -> str:
        return f"{self.sheet.file}{f' (sheet {self.sheet.title!r})' if self.sheet.title else ''}"

    @property
    def is_used(self) -> bool:
        """Whether it gives labels, splits or groups."""
        return bool(self.split) or len(self.found) > 1

    def take(self, column: str, header: str) -> None:
        """Use a column that was chosen by its values, and say so."""
        self.found[column] = self.sheet.header.index(header)
        if self.sheet.header_line or len(self.sheet.header) > 2:
            self.notes.append(
                f"{self.sheet.file.name}: using {header!r} as the {column} column, because only "
                f"its values fit. To use another, pass --{column}-column."
            )

    def derive(self, column: str, header: str, cells: pa.Array) -> None:
        """Add a column that was computed from others, and use it."""
        sheet, self.found[column] = self.sheet, len(self.sheet.header)
        wider = (*sheet.cells, pa.chunked_array([cells]))
        self.sheet = replace(sheet, header=(*sheet.header, header), cells=wider)

    def free_columns(self) -> dict[str, pa.ChunkedArray]:
        return {
            name: self.sheet.cells[at]
            for at, name in enumerate(self.sheet.header)
            if at not in self.found.values()
            and not _NEVER_LABELS.fullmatch(" ".join(words_of(name)))
        }

    def label_columns(self) -> list[str]:
        """The free columns whose values repeat as classes do, and are not measurements."""
        free, rows = self.free_columns(), len(self.sheet)
        most = max(2, rows - 1 if len(free) == 1 and rows <= 20 else rows // 2)

        def fits(values: pa.Array) -> bool:
            values = values.filter(pc.not_equal(values, ""))
            fractions = pc.match_substring_regex(values, _FRACTION).true_count
            unknown = pc.equal(values, UNCOMPUTED).true_count  # `select` then names the formula.
            return bool(unknown or (2 <= len(values) <= most and 2 * fractions <= len(values)))

        return [name for name, cells in free.items() if fits(pc.unique(cells))]


def headers_for(options: DataOptions) -> dict[str, Sequence[str]]:
    """The headers of each column. A flag's header comes first, and replaces the usual ones."""
    asked = {column: (header,) for column, header in options.columns.items()}
    return asked | {column: usual for column, usual in USUAL_HEADERS.items() if column not in asked}


def read_image_tables(file: Location, images: ImageFiles, options: DataOptions) -> list[ImageTable]:
    """The sheets of `file` that list images. Raises `ColumnsNotFound` if none does."""
    headers, tables = headers_for(options), []
    sheets = read_sheets(file, headers, encoding=options.encoding)
    for sheet in sheets:
        sheet = _with_header(_cut_at_spaces(sheet, images), headers, images)
        split = _split_of(f"{relative(images.root, file)}/{sheet.title}")
        table = ImageTable(sheet, match_headers(sheet.header, headers), split)
        if len(sheet) and not (options.path_column and "path" in table.found):
            _find_paths(table, images)
        if "path" in table.found:
            _find_split(table)
            if options.folder_labels:
                table.found.pop("label", None)
            elif "label" not in table.found and not options.label_column:
                _find_one_hot_labels(table)
            tables.append(table)
    if not tables:
        what = f"column {options.path_column!r}" if options.path_column else "path column"
        raise sheets[0].lacks(what, "Name the column of image files with --path-column.")
    return tables


def check_named_columns(tables: Sequence[ImageTable], options: DataOptions) -> None:
    for column, header in options.columns.items():
        if not any(match_headers(table.sheet.header, {column: [header]}) for table in tables):
            raise tables[0].sheet.lacks(f"column {header!r}", f"Correct --{column}-column.")
        if not any(column in table.found for table in tables):
            raise InputError(f"Two flags name the column {header!r}. Correct --{column}-column.")


def find_labels(tables: Sequence[ImageTable]) -> str | None:
    """Use the only column that could hold the labels. If several could, return a message."""
    fitting = {table: found for table in tables if (found := table.label_columns())}
    names = {name for own in fitting.values() for name in own}
    # A competition's test table has every column of its train table but the label.
    for test in (t for t in tables if t.split == "test" and t.sheet.header_line):
        names = names - set(test.sheet.header) or names
    if len(names) > 1:
        listed = (f"{table} has {some(map(repr, own), 20)}" for table, own in fitting.items())
        return f"Several columns could be the labels: {some(listed, 3)}. Give --label-column."
    for table in tables:
        for name in names.intersection(table.free_columns()):
            table.take("label", name)
    return None


def split_column(sheet: Sheet, header: str | None, options: DataOptions) -> pa.ChunkedArray | None:
    """The column "split" as train, val or test. None if it is absent or entirely empty."""
    if header is None:
        return None
    written = sheet.columns["split"]
    if (values := (distinct := pc.unique(written)).to_pylist()) in ([], [""]):
        return None
    numbers = dict(zip("012", SPLITS, strict=True)) if set(values) <= set("012") else {}
    splits = [numbers.get(value) or _split_of(value) for value in values]
    if None in splits:
        value = values[splits.index(None)]
        row = pc.index(written, value).as_py()
        problem = f"the split is {repr(value) if value else 'empty'}. Remove the column"
    elif numbers and not options.split_column:
        flag = f"--split-column {header!r}"
        row, problem = 0, f"the splits are numbers. Pass {flag} if 0, 1, 2 mean train, val, test"
    elif numbers and "2" not in values and pc.mean(pc.equal(written, "1")).as_py() > 0.5:
        row, problem = 0, "most images are in split 1, so 0 may not mean train. Name it is_train"
    else:
        return pa.chunked_array([splits], pa.string()).take(pc.index_in(written, distinct))
    raise InputError(f"{sheet.place(row)}: {problem}, or write train, val or test in every row.")


def empty_as_null(written: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(pc.equal(written, ""), None, written)


def _cut_at_spaces(sheet: Sheet, images: ImageFiles) -> Sheet:
    """Lines such as "cat/1.jpg tabby cat" or "img_7 3 1" split into columns, with any header."""
    if len(sheet.header) != 1 or not sheet.header_line:
        return sheet
    whole = sheet.without_header()
    for name in (f".*?{IMAGE_SUFFIX}", r"\S+"):
        parts = pc.extract_regex(whole.cells[0], rf"(?i)^(?P<path>{name}) +(?P<rest>\S.*)$")
        above = whole.cells[0][:20].to_pylist()
        rows = (
            at
            for at, part in enumerate(parts[:20].to_pylist())
            if part
            if names_image(part["path"]) or (images.has(part["path"]) and not images.has(above[at]))
        )
        if (start := next(rows, None)) is None or parts[start:].null_count:
            continue
        paths, rest = parts[start:].flatten()
        words = pc.utf8_split_whitespace(rest)
        cells, widths = [paths, rest], pc.unique(pc.list_value_length(words)).to_pylist()
        if len(widths) == 1 and pc.all(pc.match_substring_regex(rest, r"^[-\d. ]+$")).as_py():
            cells[1:] = (pc.list_element(words, at) for at in range(widths[0]))
        # CelebA's header leaves the column of images out.
        header = above[start - 1].split() if start else []
        header = ["image", *header] if len(header) == len(cells) - 1 > 1 else header
        line = int(whole.lines[start - 1]) if len(header) == len(cells) else 0
        names = tuple(header if line else map(str, range(1, len(cells) + 1)))
        return Sheet(sheet.file, names, tuple(cells), whole.lines[start:], header_line=line)
    return sheet


def _with_header(sheet: Sheet, headers: Headers, images: ImageFiles) -> Sheet:
    """If the first row names an image, it is data, and the columns are numbered instead."""
    first = sheet.header if sheet.header_line else ()
    second = [cells[0].as_py() for cells in sheet.cells if len(cells)]
    may_be_ids = "path" not in match_headers(first, headers) and not any(map(names_image, second))
    if any(map(names_image, first)) or (may_be_ids and any(map(images.has, first))):
        return sheet.without_header()
    return sheet


def _find_paths(table: ImageTable, images: ImageFiles) -> None:
    """Keep a column with a usual header, unless it names no images and another column does."""
    sheet, named = table.sheet, table.found.get("path")

    def naming(columns: Sequence[int]) -> list[int]:
        samples = {at: set(sheet.cells[at][:_SAMPLE].to_pylist()) - {""} for at in columns}
        half = min(len(sheet), _SAMPLE) / 2
        ending = [at for at, s in samples.items() if 2 * sum(map(names_image, s)) > len(s)]
        return ending or [at for at, s in samples.items() if sum(map(images.has, s)) > half]

    free = [at for at in range(len(sheet.header)) if at == named or at not in table.found.values()]
    # "id" may only number the rows, as 1.jpg and 2.jpg do by chance.
    usual = [] if named is None or words_of(sheet.header[named]) == ["id"] else [named]
    fitting = naming(usual) or naming(free)
    if fitting and named not in fitting:
        if len(fitting) > 1:
            names = some(repr(sheet.header[at]) for at in fitting)
            raise InputError(f"{table} has several columns of images: {names}. Give --path-column.")
        table.take("path", sheet.header[fitting[0]])


def _split_of(path: str) -> str | None:
    """The split in the last part of `path` that names any. train_test.csv names none."""
    named = set(next(filter(None, map(splits_within, reversed(path.split("/")))), []))
    return "train" if named == {"train", "val"} else named.pop() if len(named) == 1 else None


def _find_split(table: ImageTable) -> None:
    """A column such as is_valid, or of the splits' names, or the only one in partition.txt."""
    sheet, named = table.sheet, table.found.get("split")
    columns = table.free_columns() if named is None else {sheet.header[named]: sheet.cells[named]}
    is_list = len(columns) == 1 and "label" not in table.found and not table.split
    is_list &= bool({"split", "splits", "partition"} & set(words_of(sheet.file.name)))
    for name, cells in columns.items():
        flag = _SPLIT_FLAG.fullmatch(" ".join(words_of(name)))
        if flag and (marked := _marked(cells)) is not None:
            split = str(split_named(flag[1]))
            names = np.where(marked, split, "test" if split == "train" else "train")
            table.found[f"column {name!r}"] = sheet.header.index(name)  # It is no longer free.
            table.derive("split", f"{name} = 1", pa.array(names, pa.string()))
        elif named is None:
            splits = set(map(_split_of, pc.unique(cells)[:9].to_pylist()))
            if is_list or len(splits - {None}) > 1:
                table.take("split", name)
        if "split" in table.found:
            return


def _find_one_hot_labels(table: ImageTable) -> None:
    """A column for each class, with a 1 in the image's own."""
    sheet, names = table.sheet, [""]
    counts, hot = np.zeros((2, len(sheet)), np.int64)
    for name, cells in table.free_columns().items():
        if len(cells) and (marked := _marked(cells)) is not None:
            counts += marked
            hot[marked] = len(names)
            names.append(name)
    if len(names) < 3 or np.mean(counts == 1) < 0.9:
        return
    if (counts > 1).any():
        raise InputError(
            f"{sheet.place(int(counts.argmax()))}: several classes are marked for one image. "
            "Correct the row, or train on one column with --label-column."
        )
    labels = pa.array(["" if name.lower() == "unlabeled" else name for name in names]).take(hot)
    table.derive("label", "one-hot columns", labels)
    table.notes.append(f"The labels are the one-hot columns {some(map(repr, names[1:]))}.")


def _marked(cells: pa.ChunkedArray) -> NDArray[np.bool_] | None:
    """Which cells say yes, in a column of only yes and no. None for any other column."""
    lowered = pc.utf8_lower(cells)
    if not pc.all(pc.is_in(lowered, pa.array(_YES + _NO))).as_py():
        return None
    return np.asarray(pc.is_in(lowered, pa.array(_YES)))
