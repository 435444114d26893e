"""Which column of a table is which.

Each is the one that its flag names, or else the one with a usual header, or else the one whose
values fit. Where several fit, the message names them and the flag.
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
from ccr_ray.data.delimited import PICTURE_SUFFIX, names_picture
from ccr_ray.data.layouts.columns import ANNOTATION_HEADERS, headers_for, named_columns
from ccr_ray.data.layouts.table_paths import Pictures
from ccr_ray.data.listing import relative
from ccr_ray.data.names import split_named, splits_within, words_of
from ccr_ray.data.tables import Headers, Sheet, match_headers, read_sheets
from ccr_ray.data.workbooks import UNCOMPUTED
from ccr_ray.io.storage import Location

_SAMPLE = 200  # rows that tell whether a column names pictures
_YES, _NO = ("1", "1.0", "1,0", "true", "yes"), ("0", "0.0", "0,0", "false", "no", "")
_SPLIT_FLAG = re.compile(r"is (train|training|val|valid|validation|test)(?: img| image)?")
_NEVER_LABELS = re.compile(  # what tools write beside a label
    r"annotator|annotation id|agreement|lead time|(?:created|updated)(?: at| by)?|date|timestamp|"
    r"(?:image )?(?:width|height|size)|[xy] ?(?:min|max)|k?fold|license|unnamed \d+|"
    rf"{_SPLIT_FLAG.pattern}|"
)
_FRACTION = r"^-?\d*[.,]\d*[1-9]\d*(e-?\d+)?$"


@dataclass(eq=False)
class ImageTable:
    """A table that has a column of pictures."""

    sheet: Sheet
    found: dict[str, int]  # where "path", and perhaps "label", "split" and "group", stand
    split: str | None  # what the name of its file or sheet says
    notes: list[str] = field(default_factory=list)  # of the columns taken for their values

    def __str__(self) -> str:
        return f"{self.sheet.file}{f' (sheet {self.sheet.title!r})' if self.sheet.title else ''}"

    @property
    def has_splits(self) -> bool:
        return bool(self.split or self.found.keys() & {"split", "group"})

    @property
    def of_classes(self) -> bool:
        """Not empty, nor what `ccr predict` wrote, nor of which concepts the pictures show."""
        headers = {name: (name,) for name in ("prediction", "concept", "present")}
        found = match_headers(self.sheet.header, headers | ANNOTATION_HEADERS).keys()
        of_concepts = "concept" in found or "concept" in self.sheet.file.name.lower()
        is_other = of_concepts and ("present" in found or "label" not in found)
        return bool(len(self.sheet.lines)) and not is_other and "prediction" not in found

    def take(self, column: str, header: str) -> None:
        self.found[column] = self.sheet.header.index(header)
        self.notes.append(
            f"{self.sheet.file.name}: taking {header!r} as the {column} column, since its values "
            f"fit. --{column}-column names another."
        )

    def derive(self, column: str, header: str, cells: pa.Array) -> None:
        sheet, self.found[column] = self.sheet, len(self.sheet.header)
        wider = (*sheet.cells, pa.chunked_array([cells]))
        self.sheet = replace(sheet, header=(*sheet.header, header), cells=wider)

    def question(self, column: str, headers: Sequence[str]) -> str:
        return (
            f"{self} has several columns that could hold the {column}s: "
            f"{some(map(repr, headers), 20)}. Name one with --{column}-column."
        )

    def free_columns(self) -> dict[str, pa.ChunkedArray]:
        columns = enumerate(zip(self.sheet.header, self.sheet.cells, strict=True))
        return {name: cells for at, (name, cells) in columns if at not in self.found.values()}

    def label_columns(self) -> list[str]:
        """The free columns whose values repeat as classes do, and are no measurements."""
        free, rows = _may_be_labels(self), len(self.sheet.lines)
        most = rows if len(free) == 1 and rows <= 20 else rows // 2

        def fits(values: pa.Array) -> bool:
            values = values.filter(pc.not_equal(values, ""))
            fractions = pc.match_substring_regex(values, _FRACTION).true_count
            unknown = pc.equal(values, UNCOMPUTED).true_count  # Taking it gives the reason.
            return bool(unknown or (2 <= len(values) <= most and 2 * fractions <= len(values)))

        return [name for name, cells in free.items() if fits(pc.unique(cells))]


def read_image_tables(file: Location, pictures: Pictures, options: DataOptions) -> list[ImageTable]:
    """The sheets of `file` that list pictures. Raises `ColumnsNotFound` if none does."""
    headers, tables = headers_for(options), []
    sheets = read_sheets(file, headers, encoding=options.encoding)
    for sheet in sheets:
        sheet = _with_header(sheet, headers, pictures)
        split = _split_of(f"{relative(pictures.root, file)}/{sheet.title}")
        table = ImageTable(sheet, match_headers(sheet.header, headers), split)
        if not options.path_column and len(sheet.lines):
            _find_paths(table, pictures)
        if "path" in table.found:
            _find_split(table)
            _find_one_hot_labels(table)
            tables.append(table)
    if not tables:
        what = f"column {options.path_column!r}" if options.path_column else "path column"
        raise sheets[0].lacks(what, "Name the column of the pictures' files with --path-column.")
    return tables


def check_named_columns(tables: Sequence[ImageTable], options: DataOptions) -> None:
    for column, header in named_columns(options).items():
        if not any(column in table.found for table in tables):
            raise tables[0].sheet.lacks(f"column {header!r}", f"Correct --{column}-column.")


def find_labels(tables: Sequence[ImageTable]) -> str | None:
    """Take the one column that could hold the labels. If several could, the question to ask."""
    main = next((table for table in tables if table.split in ("train", None)), tables[0])
    fitting = [] if any("label" in table.found for table in tables) else main.label_columns()
    # A competition's test table has every column of train's but the label.
    fitting = [n for n in fitting if any(n not in t.sheet.header for t in tables)] or fitting
    if len(fitting) > 1:
        return main.question("label", fitting)
    for table in tables:
        if fitting and fitting[0] in table.sheet.header:
            table.take("label", fitting[0])
    return None


def _with_header(sheet: Sheet, headers: Headers, pictures: Pictures) -> Sheet:
    """A first row that names a picture is data. Columns then go by their numbers."""
    first = sheet.header if sheet.header_line else ()
    second = [cells[0].as_py() for cells in sheet.cells if len(cells)]
    may_be_ids = "path" not in match_headers(first, headers) and not any(map(names_picture, second))
    has_id = may_be_ids and first and pictures.named_by(pa.chunked_array([first]))
    if not (has_id or any(map(names_picture, first))):
        return sheet
    if len(first) > 2 or names_picture(first[-1]) > names_picture(first[0]):
        return sheet.header_as_row([str(number) for number, _ in enumerate(first, 1)])
    sheet = sheet.header_as_row(("path", "label")[: len(first)])
    parts = pc.extract_regex(sheet.cells[0], rf"(?i)^(?P<a>.*{PICTURE_SUFFIX}) +(?P<b>\S.*)$")
    if len(first) == 1 and not parts.null_count:  # lines such as "cat/1.jpg 0"
        return replace(sheet, header=("path", "label"), cells=tuple(parts.flatten()))
    return sheet


def _find_paths(table: ImageTable, pictures: Pictures) -> None:
    """A usual header holds unless its column names no pictures and another does."""
    sheet, named = table.sheet, table.found.get("path")
    free = [at for at in range(len(sheet.header)) if at == named or at not in table.found.values()]
    # "id" may only number the rows, as 1.jpg and 2.jpg do by chance.
    usual = [] if named is None or words_of(sheet.header[named]) == ["id"] else [named]
    fitting = _naming_pictures(sheet, usual, pictures) or _naming_pictures(sheet, free, pictures)
    if fitting and named not in fitting:
        if len(fitting) > 1:
            raise InputError(table.question("path", [sheet.header[at] for at in fitting]))
        table.take("path", sheet.header[fitting[0]])


def _naming_pictures(sheet: Sheet, among: Sequence[int], pictures: Pictures) -> list[int]:
    """The columns whose cells mostly end as pictures do, or else are names of those at hand."""
    samples = {at: pa.chunked_array([pc.unique(sheet.cells[at][:_SAMPLE])]) for at in among}
    half = min(len(sheet.lines), _SAMPLE) / 2
    ending = [
        at for at, s in samples.items() if 2 * sum(map(names_picture, s.to_pylist())) > len(s)
    ]
    return ending or [at for at in among[:50] if pictures.named_by(samples[at]) > half]


def _split_of(path: str) -> str | None:
    """The split that the last part of `path` to name any names. train_test.csv names none."""
    named = next(filter(None, map(splits_within, reversed(path.split("/")))), [])
    return named[0] if len(set(named)) == 1 else None


def _find_split(table: ImageTable) -> None:
    """A column of the splits' names, or one such as is_valid."""
    for name, cells in table.free_columns().items():
        if "split" in table.found or len(values := pc.unique(cells)) > 8:
            continue
        splits = set(map(split_named, values.to_pylist()))
        flag = _SPLIT_FLAG.fullmatch(" ".join(words_of(name)))
        if None not in splits and len(splits) > 1:
            table.take("split", name)
        elif flag and (marked := _marked(cells)) is not None:
            split = str(split_named(flag[1]))
            names = np.where(marked, split, "test" if split == "train" else "train")
            table.derive("split", f"{name} = 1", pa.array(names, pa.string()))


def _find_one_hot_labels(table: ImageTable) -> None:
    """A column a class, with a 1 in the image's own."""
    sheet, names = table.sheet, [""]
    counts, hot = np.zeros((2, len(sheet.lines)), np.int64)
    for name, cells in {} if "label" in table.found else _may_be_labels(table).items():
        if len(cells) and (marked := _marked(cells)) is not None:
            counts += marked
            hot[marked] = len(names)
            names.append(name)
    if len(names) < 3 or np.mean(counts == 1) < 0.9:
        return
    if (counts > 1).any():
        raise InputError(
            f"{sheet.file}, {sheet.unit} {sheet.lines[counts.argmax()]}: several classes are "
            "marked, and an image has one. Correct it, or learn one column with --label-column."
        )
    labels = pa.array(["" if name.lower() == "unlabeled" else name for name in names]).take(hot)
    table.derive("label", "one-hot columns", labels)
    table.notes.append(f"The labels are the one-hot columns {some(map(repr, names[1:]))}.")


def _may_be_labels(table: ImageTable) -> dict[str, pa.ChunkedArray]:
    free = table.free_columns().items()
    return {n: cells for n, cells in free if not _NEVER_LABELS.fullmatch(" ".join(words_of(n)))}


def _marked(cells: pa.ChunkedArray) -> NDArray[np.bool_] | None:
    """Where a column of yes and no says yes. None for any other column."""
    lowered = pc.utf8_lower(cells)
    if not pc.all(pc.is_in(lowered, pa.array(_YES + _NO))).as_py():
        return None
    return np.asarray(pc.is_in(lowered, pa.array(_YES)))
