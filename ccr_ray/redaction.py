"""Keeps credentials out of anything that is printed or stored."""

from __future__ import annotations

import os
import re

# Greedy up to the last "@": passwords are often typed with a raw "@" or "/" in them.
_PASSWORD = re.compile(r"(?<=://)[^\s/:@]*:(?!\d+(?:/|\?|\s|$))[^\s\"']*@")
_USER = re.compile(r"(?<=://)[^\s/:@\"']+@")
_QUERY = re.compile(
    r"([?&][\w.-]*(?:password|passwd|pwd|secret|token|signature|sig|credential|key|key_?id)=)"
    r"[^\s&\"']+",
    re.IGNORECASE,
)
_SECRET_VARIABLE = re.compile(r"PASSWORD|SECRET|TOKEN$|ACCESS_KEY")
_SHORTEST_SECRET = 8  # Shorter values, such as "true", would blank ordinary words.


def redact(text: str) -> str:
    """`text` without the credentials of any URI in it, or the values of secret variables.

    >>> redact("cannot reach postgresql://ccr:hunter2@db:5432/study")
    'cannot reach postgresql://db:5432/study'
    """
    text = _QUERY.sub(r"\1***", _USER.sub("", _PASSWORD.sub("", text)))
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and _SECRET_VARIABLE.search(name):
            text = text.replace(value, "***")
    return text
