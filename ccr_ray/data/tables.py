"""Tables as people save them: CSV with any delimiter, Excel, JSON Lines, JSON and Parquet."""

from __future__ import annotations

import csv
import functools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ccr_ray.core.errors import InputError, some
from ccr_ray.data.json_records import json_records
from ccr_ray.data.limits import MAX_TABLE_BYTES, MAX_TABLE_COLUMNS, check_size
from ccr_ray.data.listing import names_image
from ccr_ray.data.names import words_of
from ccr_ray.data.text import lines_of, read_text, unfenced
from ccr_ray.data.workbooks import UNCOMPUTED, WORKBOOK_SUFFIXES, sheets_as_csv
from ccr_ray.io.storage import Location

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".jsonl", ".ndjson", ".parquet", *WORKBOOK_SUFFIXES)

_HEADER_LINES = 50  # A header is looked for in this many lines.
_MARKDOWN_RULE = re.compile(r"[\s|:]*-{3}[\s|:-]*")
_CELLS_AT_ONCE = 262_144
_SEVERAL = "\0several"
# Placeholders for cells without a single value. They are errors only in a column that is used.
_FAULTS = {
    _SEVERAL: "holds several values, as in a COCO detection set. Give each image one",
    UNCOMPUTED: "is a formula with no saved value. Open the workbook in a spreadsheet, and save it",
}

Headers = Mapping[str, Sequence[str]]  # Each wanted column's possible headers, likeliest first.
_Row = tuple[int, list[str]]  # A line number and its cells.


class ColumnsNotFound(InputError):
    """The file lacks a required column, so it may be a table of something else."""


@dataclass(frozen=True)
class Sheet:
    """The table in a file, or in one sheet of a workbook."""

    file: Location
    header: tuple[str, ...]
    cells: tuple[pa.ChunkedArray, ...]  # a column for each header, as text without padding
    lines: NDArray[np.int64]  # each row's number in the file, from 1
    unit: str = "line"  # what `lines` counts
    header_line: int = 0  # 0 if the header is not a line of the file
    title: str = ""  # of a workbook's sheet

    def __len__(self) -> int:
        return len(self.lines)

    @functools.cached_property
    def columns(self) -> dict[str, pa.ChunkedArray]:
        return dict(zip(self.header, self.cells, strict=True))

    def values(self, column: str) -> list[str]:
        return list(self.columns[column].to_pylist())

    def place(self, row: int) -> str:
        """The file and line of a row, to begin a message."""
        return f"{self.file}, {self.unit} {self.lines[row]}"

    def select(self, found: Mapping[str, int]) -> Sheet:
        """The columns at these indices under these names, without the rows they leave empty."""
        self.check_columns(found)
        filled = np.any([pc.not_equal(self.cells[at], "") for at in found.values()], axis=0)
        cells = tuple(self.cells[at].filter(filled) for at in found.values())
        return replace(self, header=tuple(found), cells=cells, lines=self.lines[filled])

    def check_columns(self, found: Mapping[str, int]) -> None:
        """Refuse a column whose header repeats, or with a cell that has no single value."""
        keys = Counter(filter(None, map(_key, self.header)))
        for column, at in found.items():
            if keys[_key(self.header[at])] > 1:
                raise InputError(
                    f"{self.file}, {self.unit} {self.header_line}: two columns are named "
                    f"{self.header[at]!r}. Rename one."
                )
            for mark, fault in _FAULTS.items():
                if (row := pc.index(self.cells[at], mark).as_py()) >= 0:
                    raise InputError(f"{self.place(row)}: the {column} {fault}.")

    def without_header(self) -> Sheet:
        """The same table with its header as the first row. The columns are "1", "2" and so on."""
        columns = zip(self.header, self.cells, strict=True)
        cells = tuple(pa.chunked_array([pa.array([first]), *c.chunks]) for first, c in columns)
        numbers = tuple(str(at + 1) for at in range(len(cells)))
        lines = np.insert(self.lines, 0, self.header_line)
        return replace(self, header=numbers, cells=cells, lines=lines, header_line=0)

    def lacks(self, what: str, advice: str) -> ColumnsNotFound:
        seen = some((repr(name[:40]) for name in self.header), 20)
        holds = f": its header reads {seen}" if self.header else ", and no rows"
        return ColumnsNotFound(f"{self.file} has no {what}{holds}. {advice}")


def read_sheets(
    file: Location,
    headers: Headers,
    *,
    encoding: str | None = None,
    max_bytes: int = MAX_TABLE_BYTES,
) -> list[Sheet]:
    """A file's tables, at least one. No cell is interpreted: "NA" and "007" stay as written.

    `headers` only helps to tell the header from a title above it.
    """
    check_size(file, max_bytes)
    if file.suffix == ".parquet":
        with open_parquet(file) as parquet:
            return [parquet_sheet(file, parquet.read())]
    if file.suffix in WORKBOOK_SUFFIXES:
        return [
            replace(_from_csv(file, text, headers), unit=f"sheet {title!r}, row", title=title)
            for title, text in (sheets_as_csv(file, max_bytes) or {"": ""}).items()
        ]
    text = unfenced(read_text(file, encoding=encoding, max_bytes=max_bytes))
    if file.suffix in (".jsonl", ".ndjson", ".json", ".manifest"):
        return [_from_json(file, text)]
    return [_from_csv(file, text, headers)]


def match_headers(names: Sequence[str], headers: Headers) -> dict[str, int]:
    """The index in `names` of each wanted column, whatever its case, padding and punctuation."""
    keys = [_key(name) for name in names]
    found: dict[str, int] = {}
    for column, aliases in headers.items():
        for alias in map(_key, aliases):
            if alias in keys and keys.index(alias) not in found.values():
                found[column] = keys.index(alias)
                break
    return found


def open_parquet(file: Location) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(file.local or file.open(), buffer_size=1 << 20, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file} is damaged or not Parquet ({error}). Copy it again.") from None


def parquet_sheet(file: Location, table: pa.Table) -> Sheet:
    """Parquet columns as a CSV file would hold them."""
    cells = []
    for column in table.columns:
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        try:
            cells.append(pc.utf8_trim_whitespace(column.cast(pa.string())).fill_null(""))
        except pa.ArrowException:
            cells.append(pa.chunked_array([pa.repeat(_SEVERAL, len(table))]))
    return Sheet(file, tuple(table.column_names), tuple(cells), np.arange(len(table)) + 1, "row")


@functools.lru_cache(maxsize=4096)
def _key(header: str) -> str:
    return "".join(words_of(header))


def _from_json(file: Location, text: str) -> Sheet:
    unit, records = json_records(file, text)
    indices: dict[str, int] = {}
    header: list[str] = []

    def rows() -> Iterator[_Row]:
        for number, record in records:
            if record is None:
                raise ColumnsNotFound(f"{file}, {unit} {number}: expected a JSON object in braces.")
            cells = [""] * len(header)
            for name, values in record.items():
                if (at := indices.setdefault(_key(name), len(header))) == len(header):
                    header.append(name)
                    cells.append("")
                    _check_width(file, header)
                cells[at] = values[0] if len(set(values)) == 1 else _SEVERAL
            yield number, cells

    return replace(_collect(file, header, rows()), unit=unit)


def _from_csv(file: Location, text: str, headers: Headers) -> Sheet:
    """The header is the line with the most of `headers`, or else the first of full width."""
    start = enumerate(islice(lines_of(text), _HEADER_LINES), 1)
    lines = {number: line[:100_000] for number, line in start if line.strip()}
    candidates = (found for mark in ",;\t|" for found in _header_candidates(lines, mark, headers))
    _, delimiter, (line, header) = max(candidates, key=itemgetter(0), default=((), ",", (0, [])))
    if len(header) == 1:  # A spreadsheet quotes only its own delimiter, which is then unknown.
        delimiter = "\x1f"
    _check_width(file, header)
    sheet = _collect(file, header, _rows_below(file, text, delimiter, line, header))
    return replace(sheet, header_line=line)


def _header_candidates(
    lines: dict[int, str], delimiter: str, headers: Headers
) -> Iterator[tuple[tuple[int, ...], str, _Row]]:
    """Each line with its score as a header, down to the first line that names an image."""
    split = functools.partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    rows = {n: [cell.strip() for cell in next(split([line]))] for n, line in lines.items()}
    width = {n: max((at + 1 for at, c in enumerate(rows[n]) if c), default=0) for n in rows}
    widths = Counter(filter(None, width.values()))
    usual = max(widths, key=lambda cells: (widths[cells], cells), default=0)
    uses = Counter(cell for cells in set(map(tuple, rows.values())) for cell in set(cells))
    for later, (number, cells) in enumerate(rows.items()):
        is_data = len(cells) >= usual and any(map(names_image, cells))
        fits = is_data or width[number] >= usual
        # A class may be called "photo", but then it recurs. A bare list may have the entry "text".
        may_head = width[number] > 1 or cells[0].lower().startswith(("concept", "path"))
        known = (cells[at] for at in match_headers(cells, headers).values())
        named = sum(not later or (may_head and uses[cell] == 1) for cell in known)
        named *= not is_data and (fits or named > 1)
        is_title = cells[0].startswith("# ") or rows.keys().isdisjoint((number + 1, number + 2))
        yield (
            (named, fits, usual > 1, widths[usual], usual, not is_title),
            delimiter,
            (number, cells),
        )
        if is_data:
            return


def _rows_below(
    file: Location, text: str, delimiter: str, header_line: int, header: list[str]
) -> Iterator[_Row]:
    """The rows that hold something, each as wide as the header."""
    split = functools.partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    number, width = header_line + 1, len(header)
    spanned: list[str] = []  # the lines of the current row

    def lines() -> Iterator[str]:
        for line in islice(lines_of(text), header_line, None):
            spanned.append(line)
            yield line

    try:
        for written in split(lines()):
            if len(spanned) > 1 or spanned[0].count('"') % 2:
                # The lenient reader lets a quote that never closes swallow the rows below it.
                list(split(spanned, strict=True))
            cells = [cell.strip() for cell in written] + [""] * (width - len(written))
            if any(cells[width:]):
                raise InputError(
                    f"{file}, line {number}: {len(cells)} cells under a header of {width}. "
                    f"Put double quotes around a value that contains {delimiter!r}."
                )
            is_rule = number == header_line + 1 and _MARKDOWN_RULE.fullmatch("".join(cells))
            # Files that were joined end to end repeat their header.
            if any(cells) and cells[:width] != header and not is_rule:
                yield number, cells[:width]
            number += len(spanned)
            spanned.clear()
    except csv.Error:
        raise InputError(
            f"{file}, line {number}: a double quote opens a value and does not close it, or the "
            "value is far too long. Close the quote, or remove it."
        ) from None


def _check_width(file: Location, header: list[str]) -> None:
    if len(header) > MAX_TABLE_COLUMNS:
        raise ColumnsNotFound(f"{file} has more than {MAX_TABLE_COLUMNS:,} columns, the limit.")


def _collect(file: Location, header: list[str], rows: Iterator[_Row]) -> Sheet:
    """Turn rows into Arrow columns, a chunk at a time. `header` may grow while they are read."""
    empty = {str(at): pa.nulls(0, pa.string()) for at in range(len(header))}
    parts = [pa.table({"line": pa.nulls(0, pa.int64()), **empty})]
    while chunk := list(islice(rows, _CELLS_AT_ONCE // max(len(header), 64))):
        numbers, cells = zip(*chunk, strict=True)
        columns = {str(at): column for at, column in enumerate(zip_longest(*cells))}
        parts.append(pa.table({"line": numbers, **columns}))
    lines, *filled = pa.concat_tables(parts, promote_options="default").columns
    return Sheet(file, tuple(header), tuple(c.fill_null("") for c in filled), lines.to_numpy())
