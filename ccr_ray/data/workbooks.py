"""Excel workbooks."""

from __future__ import annotations

import csv
import io
import warnings
import zipfile
from contextlib import closing

from ccr_ray.core.errors import CCRError, InputError
from ccr_ray.data.json_records import cell_text
from ccr_ray.data.limits import check_size, too_large
from ccr_ray.io.storage import Location

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")


def sheets_as_csv(file: Location, max_bytes: int) -> dict[str, str]:
    """Each visible sheet by its title, one line a row. A formula gives its saved value."""
    import openpyxl

    check_size(file, max_bytes)
    sheets = {}
    try:
        with file.open() as stream, warnings.catch_warnings(action="ignore"):
            size = sum(member.file_size for member in zipfile.ZipFile(stream).infolist())
            if size > max_bytes:
                raise InputError(f"{file} unpacks to {too_large(size, max_bytes)}. Shorten it.")
            with closing(openpyxl.load_workbook(stream, read_only=True, data_only=True)) as book:
                for sheet in (sheet for sheet in book if sheet.sheet_state == "visible"):
                    sheet.reset_dimensions()  # Some programs record a wrong size.
                    text = io.StringIO()
                    csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL).writerows(
                        [" ".join(cell_text(cell).splitlines()) for cell in row]
                        for row in sheet.iter_rows(values_only=True)
                    )
                    sheets[sheet.title] = text.getvalue()
    except (CCRError, MemoryError):
        raise
    except Exception as error:  # A damaged workbook raises many types.
        raise InputError(
            f"{file} is not a whole Excel workbook, or has a password ({error}). Save it again."
        ) from None
    return sheets
