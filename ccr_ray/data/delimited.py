"""CSV with any delimiter: finding the header, and splitting the rows."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from ccr_ray.core.errors import InputError
from ccr_ray.io.storage import Location

Row = tuple[int, list[str]]  # A line number and its cells.

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
_HEADER_LINES = 50  # How far down a header may stand.
_MARKDOWN_RULE = re.compile(r"[\s|:]*-{3}[\s|:-]*")


@dataclass(frozen=True)
class HeaderLine:
    delimiter: str
    number: int
    cells: list[str]


def find_header(text: str, known: Callable[[Sequence[str]], list[str]]) -> HeaderLine:
    """The line with the most `known` headers, or failing that the first as wide as the table."""
    start = [
        (number, line[:100_000])
        for number, line in enumerate(islice(lines_of(text), _HEADER_LINES), 1)
        if line.strip()
    ]
    best: tuple[tuple[int, ...], HeaderLine] = ((), HeaderLine(",", 0, []))
    for delimiter in _DELIMITERS:
        rows = [(number, _cells(line, delimiter)) for number, line in start]
        widths = Counter(_width(cells) for _, cells in rows if any(cells))
        usual = max(widths, key=lambda width: (widths[width], width), default=0)
        lines_with = Counter(c for cells in {tuple(cells) for _, cells in rows} for c in set(cells))
        numbers = {number for number, _ in rows}
        for number, cells in rows:
            first, width = number == rows[0][0], _width(cells)
            # A class may be called "photo" or "target", but then it stands in many rows.
            named = [cell for cell in known(cells) if first or lines_with[cell] == 1]
            # Far down a bare list, a word such as "text" is an entry, not a header below a title.
            if width == 1 and not first and not cells[0].lower().startswith(("concept", "path")):
                named = []
            fits = width >= usual
            above_rows = number + 1 in numbers or number + 2 in numbers
            merit = (len(named) * (fits or width > 1), fits, usual > 1, widths[usual], usual)
            is_title = not above_rows or cells[0].startswith(("# ", "sep="))
            candidate = ((*merit, not is_title), HeaderLine(delimiter, number, cells))
            best = max(best, candidate, key=lambda pair: pair[0])
    header = best[1]
    # A spreadsheet quotes only its own delimiter, and one column does not show which that is.
    return (
        header if len(header.cells) != 1 else HeaderLine(_NO_DELIMITER, header.number, header.cells)
    )


def rows_below(file: Location, text: str, header: HeaderLine) -> Iterator[Row]:
    """The rows that hold something, each as wide as the header."""
    width = len(header.cells)
    for number, written in _split_rows(file, text, header.delimiter, header.number):
        cells = [cell.strip() for cell in written]
        if len(cells) != width:
            if any(cells[width:]):
                raise InputError(
                    f"{file}, line {number}: {len(cells)} cells under a header of {width}. "
                    f"Put double quotes around a value that contains {header.delimiter!r}."
                )
            cells = (cells + [""] * width)[:width]
        is_rule = number == header.number + 1 and _MARKDOWN_RULE.fullmatch("".join(cells))
        # Files that were joined end to end repeat their header.
        if any(cells) and cells != header.cells and not is_rule:
            yield number, cells


def lines_of(text: str) -> Iterator[str]:
    """Each line with its end, without holding them all."""
    start = 0
    while start < len(text):
        end = text.find("\n", start) + 1 or len(text)
        yield text[start:end]
        start = end


def _cells(line: str, delimiter: str) -> list[str]:
    reader = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(reader)]


def _width(cells: Sequence[str]) -> int:
    return max((at for at, cell in enumerate(cells, 1) if cell), default=0)


def _split_rows(file: Location, text: str, delimiter: str, skipped: int) -> Iterator[Row]:
    spanned: list[str] = []

    def lines() -> Iterator[str]:
        for line in islice(lines_of(text), skipped, None):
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
