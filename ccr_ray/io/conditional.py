"""Replacing an object only if nobody else has changed it. Arrow has no such write."""

from __future__ import annotations

import time

from ccr_ray.io.remote_file import with_retries
from ccr_ray.io.storage import Location

_SECONDS_TO_SETTLE = 0.5


def read_or_empty(file: Location) -> str:
    try:
        return file.read_bytes().decode(errors="replace")
    except FileNotFoundError:
        return ""


def replace_if(file: Location, expected: str, text: str) -> bool:
    """Write `text` if the file still holds `expected` ("" if missing). Whether it now has `text`.

    On S3 the store decides, so of two writers exactly one wins. Elsewhere the later write wins,
    and both writers can succeed if one stalls between its read and its write.
    """
    s3 = file.on_s3
    if not (
        s3 and with_retries(f"write {file}", lambda: s3.put_if(expected.encode(), text.encode()))
    ):
        if read_or_empty(file) != expected:
            return False
        file.write_text(text)
        time.sleep(_SECONDS_TO_SETTLE)
    # A write that is sent again after its answer was lost is refused, though it took effect.
    return read_or_empty(file) == text
