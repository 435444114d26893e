"""The folder that an evaluation writes to, and its CSV files."""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from ccr_ray.core.errors import InputError
from ccr_ray.io.formats import write_csv
from ccr_ray.io.storage import Location, Where

Row = Mapping[str, Any]


def writable_folder(where: Where) -> Location:
    """The folder, once a file has been written there: no work is done that could not be saved."""
    folder = Location.of(where)
    probe = folder / f".{uuid.uuid4().hex}.partial"
    try:
        probe.write_bytes(b"")
        probe.remove()
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"Cannot write to {folder}: {cause}. Give another --out.") from None
    return folder


def write_table(file: Location, rows: Sequence[Row]) -> None:
    """A CSV file with a column for every key of `rows`."""
    columns = list({key: None for row in rows for key in row})
    write_csv(file, columns, ([*map(row.get, columns)] for row in rows))
