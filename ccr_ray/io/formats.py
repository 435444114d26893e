"""The JSON and CSV files that ccr-ray writes for itself and for spreadsheets."""

from __future__ import annotations

import csv
import dataclasses
import io
import itertools
import json
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ccr_ray.core.errors import InputError
from ccr_ray.io.storage import Location

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r" *[-+](?:[0-9]+(?:[.,][0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)? *")


def plain(value: Any) -> Any:
    """`value` as strict JSON types. Dataclasses become objects, and NaN becomes null."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if hasattr(value, "model_dump"):
        return plain(value.model_dump())
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Location | os.PathLike):
        return str(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def to_json(value: Any) -> str:
    return json.dumps(plain(value), indent=2, allow_nan=False)


def write_json(file: Location, value: Any) -> None:
    file.write_text(to_json(value) + "\n")


def read_versioned(file: Location, *, kind: str, newest: int) -> dict[str, Any]:
    """The main JSON file of a store, sweep or model. A format that is too new is refused."""
    if not file.is_file():
        raise InputError(f"{file.parent} is not a {kind}: it has no {file.name}.")
    try:
        record = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is damaged: {error}. Restore it from a copy.") from None
    version = record.get("format_version") if isinstance(record, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{file.parent} is not a {kind}: {file.name} has no format_version.")
    if version > newest:
        raise InputError(
            f"{file} has format_version {version}, and this ccr-ray reads a {kind} up to "
            f"version {newest}. Upgrade ccr-ray."
        )
    return dict(record)


def write_csv(file: Location, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in itertools.chain([columns], rows))
    # File names that are not UTF-8 arrive here as surrogates.
    file.write_bytes(text.getvalue().encode(errors="backslashreplace"))


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS):
        return value if _NUMBER.fullmatch(value) else "'" + value
    return value
