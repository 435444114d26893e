"""Which column of a table is which: by a flag, by its header, or else by what it holds."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.data.layouts.columns import headers_for, named_columns
from ccr_ray.data.layouts.table_paths import stems_of
from ccr_ray.data.listing import IMAGE_SUFFIXES, relative
from ccr_ray.data.names import some, split_named, splits_within, words_of
from ccr_ray.data.tables import Sheet, match_headers, read_sheets
from ccr_ray.io.storage import Location

# The stems of the pictures at hand. Listing them is slow, so it waits until a table needs it.
Stems = Callable[[], pa.ChunkedArray]

_SAMPLE = 200
_YES, _NO = ("1", "1.0", "1,0", "true", "yes"), ("0", "0.0", "0,0", "false", "no", "")
_SPLIT_FLAG = re.compile(r"is (train|training|val|valid|validation|test)(?: img| image)?")
# What tools write beside a label.
_BOOKKEEPING = re.compile(
    r"(?:annotator|annotation id|agreement|lead time|(?:created|updated)(?: at| by)?|date|"
    r"timestamp|(?:image )?(?:width|height|size)|[xy] ?(?:min|max)|k?fold|license|unnamed \d+|)"
)


@dataclass(frozen=True)
class ImageTable:
    """A table that has a column of pictures."""

    sheet: Sheet
    found: dict[str, int]  # where "path", and perhaps "label", "split" and "group", stand
    split: str | None  # what the name of its file or sheet says
    notes: tuple[str, ...] = ()  # of the columns that were taken for what they hold

    def __str__(self) -> str:
        return f"{self.sheet.file}{f' (sheet {self.sheet.title!r})' if self.sheet.title else ''}"

    def describe_columns(self) -> str:
        return ", ".join(f"{c} from {self.sheet.header[at]!r}" for c, at in self.found.items())

    def taking(self, column: str, at: int, why: str) -> ImageTable:
        note = (
            f"{self.sheet.file.name}: taking {self.sheet.header[at]!r} as the {column} column, "
            f"{why}. --{column}-column names another."
        )
        return replace(self, found=self.found | {column: at}, notes=(*self.notes, note))

    def with_new(self, column: str, header: str, cells: pa.Array) -> ImageTable:
        sheet = self.sheet
        wider = (*sheet.cells, pa.chunked_array([cells]))
        return replace(
            self,
            sheet=replace(sheet, header=(*sheet.header, header), cells=wider),
            found=self.found | {column: len(sheet.header)},
        )

    def free_columns(self) -> list[int]:
        return [
            at
            for at, name in enumerate(self.sheet.header)
            if at not in self.found.values()
            and not _BOOKKEEPING.fullmatch(words := " ".join(words_of(name)))
            and not _SPLIT_FLAG.fullmatch(words)
        ]

    def label_candidates(self) -> list[int]:
        """The free columns whose values repeat as classes do, and are no measurements."""
        free, rows = self.free_columns(), len(self.sheet.lines)
        most = rows if len(free) == 1 and rows <= 20 else rows // 2
        candidates = []
        for at in free:
            values = pc.unique(self.sheet.cells[at])
            values = values.filter(pc.not_equal(values, ""))
            fractions = pc.match_substring_regex(values, r"^-?\d*[.,]\d*[1-9]\d*(e-?\d+)?$")
            if 2 <= len(values) <= most and fractions.true_count * 2 <= len(values):
                candidates.append(at)
        return candidates


def read_image_tables(
    root: Location, file: Location, stems: Stems, options: DataOptions
) -> list[ImageTable]:
    """The sheets of `file` that list pictures. Raises `ColumnsNotFound` if none does."""
    sheets = read_sheets(file, headers_for(options), unnamed=_unnamed, encoding=options.encoding)
    tables = []
    for sheet in sheets:
        sheet = _split_at_spaces(sheet)
        if (table := _with_paths(root, sheet, stems, options)) is not None:
            tables.append(_with_split(_with_one_hot_labels(table)))
    if not tables:
        what = f"column {options.path_column!r}" if options.path_column else "path column"
        raise sheets[0].lacks(what, "Name the column of the pictures' files with --path-column.")
    return tables


def check_named_columns(tables: Sequence[ImageTable], options: DataOptions) -> None:
    for column, header in named_columns(options).items():
        if not any(column in table.found for table in tables):
            raise tables[0].sheet.lacks(f"column {header!r}", f"Correct --{column}-column.")


def with_labels(tables: Sequence[ImageTable]) -> tuple[list[ImageTable], str | None]:
    """`tables` with a label column if only one can be meant, and else the question to ask."""
    main = next((table for table in tables if table.split in ("train", None)), tables[0])
    if any("label" in table.found for table in tables) or not (places := main.label_candidates()):
        return list(tables), None
    candidates = [main.sheet.header[at] for at in places]
    # A competition's test table has every column of train's but the label.
    withheld = [c for c in candidates if any(c not in table.sheet.header for table in tables)]
    if len(candidates := withheld or candidates) > 1:
        return list(tables), (
            f"{main} has several columns that could hold the labels: "
            f"{some(map(repr, candidates), 20)}. Name one with --label-column."
        )
    why = "since no other could be"
    return [
        table.taking("label", table.sheet.header.index(candidates[0]), why)
        if candidates[0] in table.sheet.header
        else table
        for table in tables
    ], None


def _unnamed(cells: Sequence[str]) -> Sequence[str] | None:
    """A first row with a picture in it is no header. Its columns go by their numbers."""
    if not any(_is_picture(cell.rpartition(" ")[0]) or _is_picture(cell) for cell in cells):
        return None
    return _numbered(len(cells), _is_picture(cells[0]) or len(cells) == 1)


def _numbered(width: int, path_first: bool) -> tuple[str, ...]:
    if width <= 2 and path_first:
        return ("path", "label")[:width]
    return tuple(str(number) for number in range(1, width + 1))


def _is_picture(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES)


def _split_at_spaces(sheet: Sheet) -> Sheet:
    """A list with lines such as "cat/1.jpg 0", as two columns."""
    if sheet.header != ("path",) or not len(sheet.lines):
        return sheet
    suffixes = "|".join(map(re.escape, IMAGE_SUFFIXES))
    parts = pc.extract_regex(sheet.cells[0], rf"(?i)^(?P<path>.*(?:{suffixes})) +(?P<label>\S.*)$")
    if parts.null_count:
        return sheet
    return replace(sheet, header=("path", "label"), cells=tuple(parts.flatten()))


def _with_paths(
    root: Location, sheet: Sheet, stems: Stems, options: DataOptions
) -> ImageTable | None:
    found = match_headers(sheet.header, headers_for(options))
    name = sheet.title if splits_within(sheet.title) else ""
    table = ImageTable(sheet, found, _split_of(name or relative(root, sheet.file)))
    if options.path_column or not len(sheet.lines):
        return table if "path" in found else None
    samples = [cells[:_SAMPLE] for cells in sheet.cells]

    def ends_as_pictures(at: int) -> bool:
        return sum(map(_is_picture, samples[at].to_pylist())) * 2 > len(samples[at])

    def names_pictures(at: int) -> bool:
        distinct = pa.chunked_array([pc.unique(stems_of(samples[at]))])
        held = pc.unique(stems().filter(pc.is_in(stems(), distinct)))
        return len(held) * 2 > len(samples[at])

    # A header such as "id" may only number the rows.
    named = found.get("path")
    sure = named is not None and words_of(sheet.header[named]) != ["id"]
    free = [at for at in range(len(samples)) if at == named or at not in found.values()]
    fitting = list(filter(ends_as_pictures, free))
    if named is not None and (named in fitting or (sure and names_pictures(named))):
        return table
    fitting = fitting or list(filter(names_pictures, free[:50]))
    if not fitting or named in fitting:
        return table if named is not None else None
    if len(fitting) > 1:
        raise InputError(
            f"{table} has several columns that could name the pictures: "
            f"{some(repr(sheet.header[at]) for at in fitting)}. Name one with --path-column."
        )
    (at,) = fitting
    first = stems_of(pa.chunked_array([[sheet.header[at]]]))[0]
    if sheet.header_line and not ends_as_pictures(at) and pc.index(stems(), first).as_py() >= 0:
        return _with_paths(root, _header_as_row(sheet, at == 0), stems, options)
    return table.taking("path", at, "since it names the pictures")


def _header_as_row(sheet: Sheet, path_first: bool) -> Sheet:
    columns = zip(sheet.header, sheet.cells, strict=True)
    return replace(
        sheet,
        header=_numbered(len(sheet.header), path_first),
        cells=tuple(pa.chunked_array([pa.array([name]), *c.chunks]) for name, c in columns),
        lines=np.insert(sheet.lines, 0, sheet.header_line),
        header_line=0,
    )


def _split_of(path: str) -> str | None:
    """The split that the last part of `path` to name any names. train_test.csv names none."""
    for part in reversed(posixpath.splitext(path)[0].split("/")):
        if named := set(splits_within(part)):
            return named.pop() if len(named) == 1 else None
    return None


def _with_split(table: ImageTable) -> ImageTable:
    if "split" in table.found:
        return table
    for at, (name, cells) in enumerate(zip(table.sheet.header, table.sheet.cells, strict=True)):
        if at in table.found.values() or len(values := pc.unique(cells)) > 8:
            continue
        splits = {split_named(value) for value in values.to_pylist()}
        if None not in splits and len(splits) > 1:
            return table.taking("split", at, "since it holds the splits' names")
        flag = _SPLIT_FLAG.fullmatch(" ".join(words_of(name)))
        if flag and (marked := _marked(cells)) is not None:
            split = split_named(flag[1])
            names = np.where(marked, str(split), "test" if split == "train" else "train")
            return table.with_new("split", f"{name} = 1", pa.array(names, pa.string()))
    return table


def _with_one_hot_labels(table: ImageTable) -> ImageTable:
    """A column a class, with a 1 in the image's own."""
    sheet = table.sheet
    if "label" in table.found or not len(sheet.lines):
        return table
    counts, hot = np.zeros(len(sheet.lines), np.int64), np.zeros(len(sheet.lines), np.int64)
    names = [""]
    for at in table.free_columns():
        if (marked := _marked(sheet.cells[at])) is not None:
            counts += marked
            hot[marked] = len(names)
            names.append(sheet.header[at])
    if len(names) < 3 or np.mean(counts == 1) < 0.9:
        return table
    if (counts > 1).any():
        raise InputError(
            f"{sheet.file}, {sheet.unit} {sheet.lines[counts.argmax()]}: several classes are "
            "marked, and an image has one. Correct it, or learn one column with --label-column."
        )
    labels = pa.array(["" if name.lower() == "unlabeled" else name for name in names]).take(hot)
    note = f"The labels are the one-hot columns {some(map(repr, names[1:]))}."
    return replace(table.with_new("label", "one-hot columns", labels), notes=(*table.notes, note))


def _marked(cells: pa.ChunkedArray) -> NDArray[np.bool_] | None:
    """Where a column of yes and no says yes. None for any other column."""
    lowered = pc.utf8_lower(cells)
    if not pc.all(pc.is_in(lowered, pa.array(_YES + _NO))).as_py():
        return None
    return np.asarray(pc.is_in(lowered, pa.array(_YES)))
