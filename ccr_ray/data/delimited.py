"""CSV with any delimiter: finding the header, and splitting the rows."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from operator import itemgetter

from ccr_ray.core.errors import InputError
from ccr_ray.data.listing import IMAGE_SUFFIXES
from ccr_ray.io.storage import Location

Row = tuple[int, list[str]]  # A line number and its cells.
Known = Callable[[Sequence[str]], list[str]]  # Those of a line's cells that are usual headers.

IMAGE_SUFFIX = f"(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})"

_PICTURE = re.compile(rf"{IMAGE_SUFFIX}(?: +\S+)?$", re.IGNORECASE)
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
_HEADER_LINES = 50  # How far down a header may stand.
_MARKDOWN_RULE = re.compile(r"[\s|:]*-{3}[\s|:-]*")


@dataclass(frozen=True)
class HeaderLine:
    delimiter: str
    number: int
    cells: list[str]


def find_header(text: str, known: Known) -> HeaderLine:
    """The line with the most `known` headers, or else the first that is as wide as the table."""
    lines = enumerate(islice(lines_of(text), _HEADER_LINES), 1)
    start = {number: line[:100_000] for number, line in lines if line.strip()}
    candidates = (pair for mark in _DELIMITERS for pair in _candidates(start, mark, known))
    _, header = max(candidates, key=itemgetter(0), default=((), HeaderLine(",", 0, [])))
    # A spreadsheet quotes only its own delimiter, and one column does not show which that is.
    return replace(header, delimiter=_NO_DELIMITER) if len(header.cells) == 1 else header


def _candidates(
    lines: dict[int, str], delimiter: str, known: Known
) -> Iterator[tuple[tuple[int, ...], HeaderLine]]:
    """Each line with its merit, down to the first that names an image: that one is data."""
    rows = {number: _cells(line, delimiter) for number, line in lines.items()}
    widths = Counter(_width(cells) for cells in rows.values() if any(cells))
    usual = max(widths, key=lambda width: (widths[width], width), default=0)
    uses = Counter(cell for cells in set(map(tuple, rows.values())) for cell in set(cells))
    for at, (number, cells) in enumerate(rows.items()):
        is_data = len(cells) >= usual and any(map(names_image, cells))
        fits = is_data or _width(cells) >= usual
        # A class may be called "photo", but then it recurs. A bare list may have the entry "text".
        may_head = _width(cells) > 1 or cells[0].lower().startswith(("concept", "path"))
        named = sum(not at or (may_head and uses[cell] == 1) for cell in known(cells))
        is_title = cells[0].startswith("# ") or rows.keys().isdisjoint((number + 1, number + 2))
        named *= not is_data and (fits or named > 1)
        merit = (named, fits, usual > 1, widths[usual], usual, not is_title)
        yield merit, HeaderLine(delimiter, number, cells)
        if is_data:
            return


def names_image(cell: str) -> bool:
    """Whether it ends as an image's name does, or does so before a last word."""
    return _PICTURE.search(cell) is not None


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
