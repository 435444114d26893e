"""Text and JSON as editors and spreadsheets save them."""

from __future__ import annotations

import codecs
import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

import rapidjson

from ccr_ray.core.errors import InputError
from ccr_ray.data.limits import MAX_CONCEPT_FILE_BYTES, MAX_TABLE_BYTES, check_size
from ccr_ray.data.listing import find
from ccr_ray.data.names import check_class_count, distinct_classes
from ccr_ray.io.storage import Location, Where

NAME_THE_ENCODING = (
    "Give --encoding, such as cp1252 (Western), cp1250 (Central European), cp1251 (Cyrillic), gbk, "
    "big5, cp932 (Shift-JIS) or cp949"
)
FENCE = re.compile(r"^ *(?:```|~~~)[\w+-]* *$", re.MULTILINE)

_MARKS = [("\ufeff".encode(f"{n}-{end}"), n) for n in ("utf-32", "utf-16") for end in ("le", "be")]
_LENIENT = rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS


def read_text(
    where: Where, *, encoding: str | None = None, max_bytes: int = MAX_TABLE_BYTES
) -> str:
    r"""A file in Unicode or in `encoding`, with "\n" line ends and no byte order mark."""
    file = Location.of(where)
    check_size(file, max_bytes)
    if file.suffix in (".xlsx", ".xlsm", ".xls", ".ods", ".numbers"):
        raise InputError(f"{file} is a workbook that cannot be read here. Save the sheet as CSV.")
    try:
        content = file.read_bytes()
    except PermissionError:
        raise InputError(f"Cannot read {file}: permission denied. Make it readable.") from None
    # No other encoding is tried: on a short list, a guess turns "żółty" into other letters.
    unicode = next((name for mark, name in _MARKS if content.startswith(mark)), "utf-8")
    problem = f"is {f'neither UTF-8 nor {encoding}' if encoding else 'not UTF-8'} text"
    for codec in [unicode, codec_name(encoding)] if encoding else [unicode]:
        with contextlib.suppress(UnicodeError):
            # Files joined end to end carry a mark each; DOS programs end a file with Ctrl-Z.
            text = content.decode(codec).replace("\ufeff", "").rstrip("\x1a\0")
            if "\0" not in text:
                return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
            problem = "is not a text file, or is utf-16-le without a byte order mark"
    raise InputError(f"{file} {problem}. {NAME_THE_ENCODING}, or save it as UTF-8.")


def read_class_names(
    folders: Iterable[Location], encoding: str | None, prefix: str = ""
) -> tuple[str, ...]:
    """The lines of a classes.txt in one of `folders`. Empty if there is no such file."""
    names = ("classes.txt", "classnames.txt", "class_names.txt")
    if (file := find(folders, *(prefix + name for name in names), *names)) is None:
        return ()
    lines = read_text(file, encoding=encoding, max_bytes=MAX_CONCEPT_FILE_BYTES).split("\n")
    classes = distinct_classes([line for line in lines if line.strip()])
    check_class_count(len(classes), file)
    return classes


def codec_name(encoding: str) -> str:
    try:
        name = codecs.lookup(encoding.lower().replace("windows-", "cp")).name
        "a".encode(name)  # Some codecs, such as base64, are not for text.
    except LookupError:
        raise InputError(f"There is no encoding {encoding!r}. {NAME_THE_ENCODING}.") from None
    return name


def unfenced(text: str) -> str:
    """The contents of a chat reply's code fences. Other lines are blanked, to keep line numbers."""
    parts = FENCE.split(text) if "```" in text or "~~~" in text else [text]
    if len(parts) < 3:
        return "".join(parts)
    return "".join(part if at % 2 else "\n" * part.count("\n") for at, part in enumerate(parts))


def lines_of(text: str) -> Iterator[str]:
    """Each line with its line end, one at a time."""
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def cell_text(value: Any) -> str:
    """A value from JSON or from a workbook, as a CSV file would hold it."""
    if value is None or value != value:
        return ""
    # Data frames write the whole numbers of a column with gaps as 3.0.
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).lower() if isinstance(value, bool) else str(value).replace("\0", "").strip()


def parse_json(text: str, file: Location, *, first_line: int = 1, pairs: bool = False) -> Any:
    """JSON that may have comments and trailing commas.

    With `pairs`, an object is a tuple of (key, value) pairs, so that a repeated key is not lost.
    """
    try:
        return (_PAIRS_DECODER if pairs else _DECODER)(text)
    except RecursionError:
        raise InputError(f"{file}, line {first_line}: the JSON nests too deeply.") from None
    except ValueError as error:
        found = re.search(r"offset (\d+): (.*?)\.?$", str(error))
        offset, cause = (int(found[1]), found[2]) if found else (0, str(error))
        before = text.encode()[:offset].decode(errors="ignore").split("\n")
        raise InputError(
            f"{file}, line {first_line + len(before) - 1}, column {len(before[-1]) + 1}: not valid "
            f"JSON ({cause}). Check the quotes, commas and brackets there."
        ) from None


class _PairsDecoder(rapidjson.Decoder):
    def start_object(self) -> list[Any]:
        return []

    def end_object(self, pairs: Any) -> tuple[Any, ...]:
        return tuple(pairs)


_DECODER = rapidjson.Decoder(parse_mode=_LENIENT)
_PAIRS_DECODER = _PairsDecoder(parse_mode=_LENIENT)
