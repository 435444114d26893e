"""Tables as people save them: CSV with any delimiter, Excel, JSON Lines, JSON and Parquet."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ccr_ray.core.errors import InputError, some
from ccr_ray.data.delimited import Row, find_header, rows_below
from ccr_ray.data.json_records import flattened, json_records
from ccr_ray.data.limits import MAX_TABLE_BYTES, MAX_TABLE_COLUMNS, check_size
from ccr_ray.data.names import words_of
from ccr_ray.data.text import read_text, unfenced
from ccr_ray.data.workbooks import UNCOMPUTED, WORKBOOK_SUFFIXES, sheets_as_csv
from ccr_ray.io.storage import Location, Where

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".jsonl", ".ndjson", ".parquet", *WORKBOOK_SUFFIXES)

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json", ".manifest")
_CELLS_AT_ONCE = 262_144
_SEVERAL = "\0several"
# What stands for a cell that has no one text. Only in a column that is used is it an error.
_FAULTS = {
    _SEVERAL: "holds several values, as in a COCO detection set. Give each image one",
    UNCOMPUTED: "is a formula with no saved value. Open the workbook in a spreadsheet, and save it",
}

# Each wanted column, with the headers that it goes by, the likeliest first.
Headers = Mapping[str, Sequence[str]]


class ColumnsNotFound(InputError):
    """The file lacks a required column, so it may be a table of something else."""


@dataclass(frozen=True)
class Table:
    file: Location
    columns: dict[str, pa.ChunkedArray]  # Those found, as text without padding. Empty is "".
    lines: NDArray[np.int64]  # Where each row stands in the file, from 1.
    unit: str = "line"

    def __len__(self) -> int:
        return len(self.lines)

    def values(self, column: str) -> list[str]:
        return list(self.columns[column].to_pylist())

    def place(self, row: int) -> str:
        """The file and line of a row, to begin a message."""
        return f"{self.file}, {self.unit} {self.lines[row]}"


@dataclass(frozen=True)
class Sheet:
    """Every column of a file, or of one sheet of a workbook, before any is given a meaning."""

    file: Location
    header: tuple[str, ...]
    cells: tuple[pa.ChunkedArray, ...]  # one column a header, as text
    lines: NDArray[np.int64]
    unit: str = "line"
    header_line: int = 0
    title: str = ""  # of a workbook's sheet

    def table(self, found: Mapping[str, int]) -> Table:
        """The columns at these places, under these names, less the rows that they leave empty."""
        keys = [_key(name) for name in self.header]
        for column, at in found.items():
            if keys.count(keys[at]) > 1 and keys[at]:
                raise InputError(
                    f"{self.file}, {self.unit} {self.header_line}: two columns are named "
                    f"{self.header[at]!r}. Rename one."
                )
            for mark, fault in _FAULTS.items():
                if (row := pc.index(self.cells[at], mark).as_py()) >= 0:
                    place = f"{self.file}, {self.unit} {self.lines[row]}"
                    raise InputError(f"{place}: the {column} {fault}.")
        columns = {column: self.cells[at] for column, at in found.items()}
        filled = np.any([pc.not_equal(cells, "").to_numpy() for cells in columns.values()], axis=0)
        if not filled.all():
            columns = {column: cells.filter(filled) for column, cells in columns.items()}
        return Table(self.file, columns, self.lines[filled], self.unit)

    def header_as_row(self, header: Sequence[str]) -> Sheet:
        """A table that has no header of its own, under `header`."""
        columns = zip(self.header, self.cells, strict=True)
        cells = tuple(pa.chunked_array([pa.array([first]), *c.chunks]) for first, c in columns)
        lines = np.insert(self.lines, 0, self.header_line)
        return replace(self, header=tuple(header), cells=cells, lines=lines, header_line=0)

    def lacks(self, what: str, advice: str) -> ColumnsNotFound:
        seen = some((repr(name[:40]) for name in self.header), 20)
        holds = f": its header reads {seen}" if self.header else ", and no rows"
        return ColumnsNotFound(f"{self.file} has no {what}{holds}. {advice}")


def read_table(where: Where, headers: Headers, *, required: Sequence[str]) -> Table:
    """The columns that `headers` asks for, whatever their case, padding and punctuation."""
    sheet = sheet_with(read_sheets(where, headers), headers, required)
    return sheet.table(match_headers(sheet.header, headers))


def sheet_with(sheets: Sequence[Sheet], headers: Headers, required: Sequence[str]) -> Sheet:
    """The one sheet that has the `required` columns."""
    fitting = [s for s in sheets if set(required) <= set(match_headers(s.header, headers))]
    if len(fitting) > 1:
        titles = some(repr(sheet.title) for sheet in fitting)
        raise InputError(f"{sheets[0].file} has several such sheets: {titles}. Keep one.")
    if not fitting:
        column = next(c for c in required if c not in match_headers(sheets[0].header, headers))
        advice = f"Name that column one of: {', '.join(headers[column])}."
        raise sheets[0].lacks(f"{column} column", advice)
    return fitting[0]


def read_sheets(
    where: Where, headers: Headers, *, encoding: str | None = None, max_bytes: int = MAX_TABLE_BYTES
) -> list[Sheet]:
    """A file's tables, at least one. No cell is interpreted: "NA" and "007" stay as written.

    `headers` only helps to tell the header from a title above it.
    """
    file = Location.of(where)
    if file.suffix == ".parquet":
        check_size(file, max_bytes)
        return [_from_parquet(file)]
    if file.suffix in WORKBOOK_SUFFIXES:
        texts = {t: text for t, text in sheets_as_csv(file, max_bytes).items() if text.strip()}
        return [
            replace(_from_csv(file, text, headers), unit=f"sheet {t!r}, row", title=t)
            for t, text in (texts or {"": ""}).items()
        ]
    text = unfenced(read_text(file, encoding=encoding, max_bytes=max_bytes))
    if file.suffix in _JSON_SUFFIXES:
        return [_from_json(file, text)]
    return [_from_csv(file, text, headers)]


def match_headers(names: Sequence[str], headers: Headers) -> dict[str, int]:
    """Where among `names` each wanted column stands."""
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
        raise InputError(f"{file} is not whole Parquet ({error}). Fetch it again.") from None


def as_text(column: pa.ChunkedArray, name: str, file: Location) -> pa.ChunkedArray:
    """A Parquet column as a CSV file would hold it."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    try:
        return pc.utf8_trim_whitespace(column.cast(pa.string())).fill_null("")
    except pa.ArrowException:
        raise InputError(
            f"{file}: the column {name!r} holds several values a row ({column.type}). Give one "
            "text or number."
        ) from None


@functools.lru_cache(maxsize=4096)
def _key(header: str) -> str:
    return "".join(words_of(header))


def _from_parquet(file: Location) -> Sheet:
    with open_parquet(file) as parquet:
        read = parquet.read()
    cells = []
    for name, column in zip(read.column_names, read.columns, strict=True):
        try:
            cells.append(as_text(column, name, file))
        except InputError:
            cells.append(pa.chunked_array([pa.repeat(_SEVERAL, len(read))]))
    return Sheet(file, tuple(read.column_names), tuple(cells), np.arange(1, len(read) + 1), "row")


def _from_json(file: Location, text: str) -> Sheet:
    unit, records = json_records(file, text)
    places: dict[str, int] = {}
    header: list[str] = []

    def rows() -> Iterable[Row]:
        for number, record in records:
            if not isinstance(record, dict):
                example = json.dumps({"path": "...", "label": "..."})
                raise ColumnsNotFound(f"{file}, {unit} {number}: expected an object, as {example}.")
            cells = [""] * len(header)
            for name, values in flattened(record).items():
                if (at := places.setdefault(_key(name), len(header))) == len(header):
                    header.append(name)
                    cells.append("")
                    _check_width(file, len(header))
                cells[at] = values[0] if len(set(values)) == 1 else _SEVERAL
            yield number, cells

    cells, lines = _collect(rows(), 64)
    return Sheet(file, tuple(header), cells, lines, unit)


def _from_csv(file: Location, text: str, headers: Headers) -> Sheet:
    header = find_header(text, lambda row: [row[at] for at in match_headers(row, headers).values()])
    width = len(header.cells)
    _check_width(file, width)
    cells, lines = _collect(rows_below(file, text, header), width)
    cells = cells or (pa.chunked_array([], pa.string()),) * width
    return Sheet(file, tuple(header.cells), cells, lines, header_line=header.number)


def _check_width(file: Location, width: int) -> None:
    if width > MAX_TABLE_COLUMNS:
        raise ColumnsNotFound(
            f"{file} has more than {MAX_TABLE_COLUMNS:,} columns, the limit. Is it the right file?"
        )


def _collect(
    rows: Iterable[Row], width: int
) -> tuple[tuple[pa.ChunkedArray, ...], NDArray[np.int64]]:
    """Rows of about `width` cells as columns, with their lines. A row may outgrow those above."""
    columns: list[list[pa.Array]] = []
    lines = [np.empty(0, np.int64)]
    remaining = iter(rows)
    while chunk := list(islice(remaining, _CELLS_AT_ONCE // max(width, 1))):
        above = pa.repeat("", sum(map(len, lines)) if len(chunk[-1][1]) > len(columns) else 0)
        columns += [[above] for _ in range(len(columns), len(chunk[-1][1]))]
        lines.append(np.array([number for number, _ in chunk], np.int64))
        transposed = zip_longest(*(cells for _, cells in chunk), fillvalue="")
        for column, cells in zip(columns, transposed, strict=True):
            column.append(pa.array(cells, pa.string()))
    return tuple(pa.chunked_array(c, pa.string()) for c in columns), np.concatenate(lines)
