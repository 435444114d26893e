"""Text and JSON as editors and spreadsheets save them."""

from __future__ import annotations

import codecs
import json
import re
from typing import Any

from ccr_ray.core.errors import InputError
from ccr_ray.data.limits import MAX_TABLE_BYTES, check_size
from ccr_ray.io.storage import Location, Where

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
# What is pasted from a chat model comes in these. Their lines stay, blank, to keep the numbering.
_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)
# Bytes that are not UTF-8, as the surrogateescape handler leaves them.
_STRAY = re.compile("[\udc80-\udcff]")
# Western text has no such run, and never uses these five bytes.
_OTHER_CODE_PAGE = re.compile("[\udcc0-\udcff]{4}|[\udc81\udc8d\udc8f\udc90\udc9d]")
# Each matches a whole string first, so that nothing within one is taken for an extra.
_JSON_EXTRAS = [
    re.compile(rf'("(?:[^"\\\n]|\\.)*+"?)|{extra}') for extra in ("//.*", r",(?=\s*[\]}])")
]


def read_text(where: Where, *, max_bytes: int = MAX_TABLE_BYTES) -> str:
    r"""A file in UTF-8, UTF-16, UTF-32 or Windows-1252, with "\n" line ends and no BOM."""
    file = Location.of(where)
    check_size(file, max_bytes)
    if file.suffix in _SPREADSHEETS:
        raise InputError(f"{file} is a workbook. Save the sheet as CSV, and give that file.")
    try:
        content = file.read_bytes()
    except PermissionError:
        raise InputError(f"Cannot read {file}: permission denied. Make it readable.") from None
    # Files that were joined end to end carry a mark each; DOS programs end a file with Ctrl-Z.
    text = _decode(content, file).replace("\ufeff", "").rstrip("\x1a\0")
    if "\0" in text:
        raise InputError(f"{file} is not a text file. Save it as plain text or CSV, in UTF-8.")
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return _FENCE.sub("", text) if "```" in text else text


def parse_json(text: str, file: Location, *, first_line: int = 1, **options: Any) -> Any:
    """JSON, with the // comments and trailing commas of a file edited by hand."""
    try:
        try:
            return json.loads(text, **options)
        except json.JSONDecodeError:
            # Blanked rather than removed, so that a remaining error keeps its place.
            for extra in _JSON_EXTRAS:
                text = extra.sub(lambda found: found[1] or " " * len(found[0]), text)
            return json.loads(text, **options)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{file}, line {first_line + error.lineno - 1}, column {error.colno}: not valid JSON "
            f"({error.msg}). Check the quotes, commas and brackets there."
        ) from None
    except (RecursionError, ValueError):
        raise InputError(
            f"{file}, line {first_line}: the JSON nests too deeply, or holds an enormous number. "
            "Check that it is the right file."
        ) from None


def _decode(content: bytes, file: Location) -> str:
    if encoding := _wide_encoding(content):
        try:
            return content.decode(encoding)
        except UnicodeDecodeError as error:
            raise InputError(
                f"{file} is not whole {encoding.upper()} text: {error.reason} at byte "
                f"{error.start:,}. Save it again as UTF-8."
            ) from None
    try:
        return content.decode()
    except UnicodeDecodeError:
        text = content.decode(errors="surrogateescape")
    if "\0" in text:
        return text
    if foreign := _OTHER_CODE_PAGE.search(text):
        line = text.count("\n", 0, foreign.start()) + 1
        raise InputError(
            f"{file}, line {line}: the text is neither UTF-8 nor Windows-1252, and its encoding "
            "cannot be told. Save it as UTF-8."
        )
    # Byte by byte, so that a UTF-8 file with lines pasted from Windows reads too.
    return _STRAY.sub(lambda stray: bytes([ord(stray[0]) - 0xDC00]).decode("cp1252"), text)


def _wide_encoding(content: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    start = content[:1024]
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) // 4 and min(even, odd) <= len(start) // 32:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None
