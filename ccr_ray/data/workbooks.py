"""Excel workbooks."""

from __future__ import annotations

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable
from contextlib import closing
from typing import IO, Any
from xml.etree.ElementTree import iterparse

from ccr_ray.core.errors import CCRError, InputError
from ccr_ray.data.limits import too_large
from ccr_ray.data.text import cell_text
from ccr_ray.io.storage import Location

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
UNCOMPUTED = "\0formula"  # Marks a formula with no saved value. No real cell contains a NUL.

# Other escapes are left alone: openpyxl gives "tile_x0012_y0034" the same form as one.
_LINE_BREAK = re.compile(r"(?:_x000[9ADad]_|[\r\n])+")

_Cell = tuple[int, int]  # its row and its column, from 1


def sheets_as_csv(file: Location, max_bytes: int) -> dict[str, str]:
    """Each visible sheet that has rows, by its title. A formula gives its saved value."""
    from openpyxl.reader.excel import ExcelReader

    sheets = {}
    try:
        with file.open() as stream, warnings.catch_warnings(action="ignore"):
            size = sum(member.file_size for member in zipfile.ZipFile(stream).infolist())
            if size > max_bytes:
                raise InputError(f"{file} unpacks to {too_large(size, max_bytes)}. Shorten it.")
            reader = ExcelReader(stream, read_only=True, data_only=True)
            reader.read()
            parts = {sheet.name: part.target for sheet, part in reader.parser.find_sheets()}
            # Libraries that compute no formulas save 0 for each, and ask Excel to compute them.
            settings = reader.archive.read(reader.parser.workbook_part_name)
            blanks = ("", "0") if b'fullCalcOnLoad="1"' in settings else ("",)
            with closing(reader.wb) as book:
                for sheet in (sheet for sheet in book if sheet.sheet_state == "visible"):
                    sheet.reset_dimensions()  # Some programs record a wrong size.
                    with reader.archive.open(parts[sheet.title]) as xml:
                        merged, uncomputed = _merged_and_uncomputed(xml, blanks)
                    rows = sheet.iter_rows(values_only=True)
                    sheets[sheet.title] = _as_csv(rows, merged, uncomputed)
    except (CCRError, MemoryError):
        raise
    except Exception as error:  # A damaged workbook raises many types.
        raise InputError(
            f"{file} is damaged, has a password or is not a workbook ({error}). Save it again."
        ) from None
    return {title: text for title, text in sheets.items() if text.strip()}


def _merged_and_uncomputed(
    xml: IO[bytes], blanks: tuple[str, ...]
) -> tuple[dict[_Cell, _Cell], set[_Cell]]:
    """The last cell of each merged range by its first cell, and the formulas without a value.

    openpyxl reports these only after loading every cell of the workbook into memory.
    """
    from openpyxl.utils import coordinate_to_tuple, range_boundaries

    merged, uncomputed = {}, set()
    for _, element in iterparse(xml):
        prefix, _, tag = element.tag.rpartition("}")
        if tag == "mergeCell":
            left, top, right, bottom = range_boundaries(element.attrib["ref"])
            merged[top, left] = bottom, right
        elif tag == "c" and element.find(f"{prefix}}}f") is not None and "r" in element.attrib:
            if element.get("t") != "str" and element.findtext(f"{prefix}}}v", "") in blanks:
                uncomputed.add(coordinate_to_tuple(element.attrib["r"]))
        elif tag == "row":
            element.clear()
    return merged, uncomputed


def _as_csv(
    rows: Iterable[Iterable[Any]], merged: dict[_Cell, _Cell], uncomputed: set[_Cell]
) -> str:
    """A merged cell is repeated downwards only. Repeated sideways, a title looks like a header."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)
    above: dict[int, tuple[int, str]] = {}  # column -> its merged cell's last row and text
    for row, values in enumerate(rows, 1):
        cells = [_LINE_BREAK.sub(" ", cell_text(value)) for value in values]
        for column in range(1, len(cells) + 1):
            if (row, column) in uncomputed:
                cells[column - 1] = UNCOMPUTED
            if (row, column) in merged:
                bottom, right = merged[row, column]
                above[column] = (bottom, cells[column - 1])
                cells += [""] * (right - len(cells))
        # A row with nothing of its own only makes a merged cell taller.
        for column, (last, held) in above.items() if any(cells) else ():
            if row <= last:
                cells += [""] * (column - len(cells))
                cells[column - 1] = held
        writer.writerow(cells)
    return text.getvalue()
