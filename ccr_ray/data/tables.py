"""Tables as people save them: CSV with any delimiter, JSON Lines, JSON and Parquet."""

from __future__ import annotations

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ccr_ray.core.errors import InputError
from ccr_ray.data.limits import MAX_TABLE_BYTES, check_size
from ccr_ray.data.names import some, words_of
from ccr_ray.data.text import parse_json, unfenced
from ccr_ray.data.text import read_text as read_text
from ccr_ray.io.storage import Location, Where

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".jsonl", ".ndjson", ".parquet")

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
_HEADER_LINES = 50  # How far down a header may stand.
_CHUNK = 65_536

# Each wanted column, with the headers that it goes by, the likeliest first.
Headers = Mapping[str, Sequence[str]]
_Row = tuple[int, list[str]]  # A line number and its cells.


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


def read_table(
    where: Where,
    headers: Headers,
    *,
    required: Sequence[str],
    unnamed: Callable[[Sequence[str]], Sequence[str] | None] | None = None,
    encoding: str | None = None,
    max_bytes: int = MAX_TABLE_BYTES,
) -> Table:
    """The columns that `headers` asks for. No cell is interpreted: "NA" and "007" stay as written.

    Headers match whatever their case, padding and punctuation. Where a file has no header,
    `unnamed` may supply one from the cells of its first row.
    """
    file = Location.of(where)
    if file.suffix == ".parquet":
        check_size(file, max_bytes)
        return _from_parquet(file, headers, required)
    text = unfenced(read_text(file, encoding=encoding, max_bytes=max_bytes))
    if file.suffix in _JSON_SUFFIXES:
        return _from_json(file, text, headers, required)
    return _from_delimited(file, text, headers, required, unnamed)


def column_names(file: Location, headers: Headers, required: Sequence[str]) -> list[str]:
    """Every column of a table that `read_table` has accepted with the same arguments."""
    if file.suffix == ".parquet":
        with open_parquet(file) as parquet:
            return list(parquet.schema_arrow.names)
    text = unfenced(read_text(file))
    if file.suffix in _JSON_SUFFIXES:
        return list({key: None for _, record in _json_records(file, text) for key in record})
    return list(_find_header(text, headers, required, None)[2])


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
            f"{file}: the column {name!r} holds {column.type}. Give one text or number a row."
        ) from None


def _key(header: str) -> str:
    return "".join(words_of(header))


def _require(
    file: Location, names: Sequence[str], headers: Headers, required: Sequence[str]
) -> dict[str, int]:
    found = match_headers(names, headers)
    for column in required:
        if column not in found:
            seen = some((repr(name[:40]) for name in names), 10)
            raise ColumnsNotFound(
                f"{file} has no {column} column"
                + (f": its header reads {seen}. " if names else ", and no rows. ")
                + f"Name that column one of: {', '.join(headers[column])}."
            )
    return found


def _from_parquet(file: Location, headers: Headers, required: Sequence[str]) -> Table:
    with open_parquet(file) as parquet:
        names = parquet.schema_arrow.names
        found = {c: names[at] for c, at in _require(file, names, headers, required).items()}
        read = parquet.read(list(found.values()))
    columns = {column: as_text(read[name], name, file) for column, name in found.items()}
    return Table(file, columns, np.arange(1, len(read) + 1), "row")


def _from_json(file: Location, text: str, headers: Headers, required: Sequence[str]) -> Table:
    unit = "item" if text.lstrip().startswith("[") else "line"
    names: dict[str, None] = {}
    matches: dict[tuple[str, ...], dict[str, int]] = {}

    def rows() -> Iterator[_Row]:
        for number, record in _json_records(file, text):
            place = f"{file}, {unit} {number}"
            if not isinstance(record, dict):
                example = json.dumps(dict.fromkeys(required, "..."))
                raise ColumnsNotFound(f"{place}: expected an object such as {example}.")
            keys, values = tuple(record), list(record.values())
            if keys not in matches:
                matches[keys] = match_headers(keys, headers)
                names.update(record.fromkeys(keys))
            at = matches[keys]
            cells = [_json_cell(values[at[c]], c, place) if c in at else "" for c in headers]
            if any(cells):
                yield number, cells

    table = _collect(file, list(headers), rows(), unit)
    found = _require(file, list(names), headers, required)
    return Table(file, {column: table.columns[column] for column in found}, table.lines, unit)


def _json_records(file: Location, text: str) -> Iterator[tuple[int, Any]]:
    if text.lstrip().startswith("["):
        yield from enumerate(parse_json(text, file), 1)
        return
    for number, line in enumerate(_lines(text), 1):
        if line.strip() and not line.lstrip().startswith("//"):
            yield number, parse_json(line.rstrip(), file, first_line=number)


def _json_cell(value: Any, column: str, place: str) -> str:
    if isinstance(value, str):
        return value.strip().encode(errors="backslashreplace").decode()
    if isinstance(value, list | dict):
        raise InputError(f"{place}: the {column} holds several values. Give one text or number.")
    if value is None or value != value:
        return ""
    # Data frames write the whole numbers of a column with gaps as 3.0.
    return str(int(value)) if isinstance(value, float) and value.is_integer() else json.dumps(value)


def _from_delimited(
    file: Location,
    text: str,
    headers: Headers,
    required: Sequence[str],
    unnamed: Callable[[Sequence[str]], Sequence[str] | None] | None,
) -> Table:
    delimiter, skipped, names = _find_header(text, headers, required, unnamed)
    found = _require(file, names, headers, required)
    if len(names) == 1:
        # A spreadsheet quotes only its own delimiter, and one column does not show which that is.
        delimiter = _NO_DELIMITER
    keys = [_key(name) for name in names]
    for at in found.values():
        if keys.count(keys[at]) > 1:
            raise InputError(
                f"{file}, line {skipped}: two columns are named {names[at]!r}. Rename one."
            )
    wanted = list(found.values())
    header = [names[at] for at in wanted]

    def rows() -> Iterator[_Row]:
        for number, cells in _split_rows(file, text, delimiter, skipped):
            if any(cell.strip() for cell in cells[len(names) :]):
                raise InputError(
                    f"{file}, line {number}: {len(cells)} cells under a header of {len(names)}. "
                    f"Put double quotes around a value that contains {delimiter!r}."
                )
            picked = [cells[at].strip() if at < len(cells) else "" for at in wanted]
            # Files that were joined end to end repeat their header.
            if any(picked) and picked != header:
                yield number, picked

    return _collect(file, list(found), rows(), "line")


def _find_header(
    text: str,
    headers: Headers,
    required: Sequence[str],
    unnamed: Callable[[Sequence[str]], Sequence[str] | None] | None,
) -> tuple[str, int, Sequence[str]]:
    """The delimiter, the header's line number and its cells. Failing that, the widest line."""
    start = list(islice(_lines(text), _HEADER_LINES))
    readings = [
        (delimiter, number, [cell.strip() for cell in _cells(line[:100_000], delimiter)])
        for number, line in enumerate(start, 1)
        if line.strip()
        for delimiter in _DELIMITERS
    ]

    def merit(reading: tuple[str, int, list[str]]) -> tuple[bool, int, int]:
        _, number, cells = reading
        found, width = match_headers(cells, headers), sum(map(bool, cells))
        # Far down a bare list, a word such as "text" is an entry, not a header below a title.
        if (
            width == 1
            and number > readings[0][1]
            and not _key("".join(cells)).startswith((*found,))
        ):
            found = {}
        return all(column in found for column in required), len(found), width

    best = max(readings, key=merit, default=(",", 0, []))
    if unnamed and readings and not merit(best)[0]:
        delimiter, number, cells = max(readings[: len(_DELIMITERS)], key=merit)
        if names := unnamed(cells):
            return delimiter, number - 1, names
    return best


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _split_rows(file: Location, text: str, delimiter: str, skipped: int) -> Iterator[_Row]:
    spanned: list[str] = []

    def lines() -> Iterator[str]:
        for line in islice(_lines(text), skipped, None):
            spanned.append(line)
            yield line

    number = skipped + 1
    try:
        for cells in csv.reader(lines(), delimiter=delimiter, skipinitialspace=True):
            if len(spanned) > 1 or spanned[0].count('"') % 2:
                # The lenient reader lets a quote that never closes swallow the rows below it.
                list(csv.reader(spanned, delimiter=delimiter, skipinitialspace=True, strict=True))
            yield number, cells
            number += len(spanned)
            spanned.clear()
    except csv.Error:
        raise InputError(
            f"{file}, line {number}: a double quote opens a value and does not close it, or the "
            "value is longer than any should be. Close the quote, or remove it."
        ) from None


def _lines(text: str) -> Iterator[str]:
    """Each line with its end, without holding them all."""
    start = 0
    while start < len(text):
        end = text.find("\n", start) + 1 or len(text)
        yield text[start:end]
        start = end


def _collect(file: Location, names: Sequence[str], rows: Iterable[_Row], unit: str) -> Table:
    chunks: list[list[pa.Array]] = [[] for _ in names]
    lines = [np.empty(0, np.int64)]
    remaining = iter(rows)
    while chunk := list(islice(remaining, _CHUNK)):
        lines.append(np.array([number for number, _ in chunk], np.int64))
        for at, column in enumerate(chunks):
            column.append(pa.array([cells[at] for _, cells in chunk], pa.string()))
    columns = {n: pa.chunked_array(c, pa.string()) for n, c in zip(names, chunks, strict=True)}
    return Table(file, columns, np.concatenate(lines), unit)
