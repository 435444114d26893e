"""Keeps credentials out of anything that is printed or stored."""

from __future__ import annotations

import os
import re

# Greedy up to the last "@": passwords are often typed with a raw "@" or "/" in them. Only a
# path of the web or of an object store may itself have an "@" after a port.
_PASSWORD = re.compile(r"(?<=://)[^\s/:]*:(?!\d+(?:[/?\s]|$))[^\s\"]*@")
_DATABASE_LOGIN = re.compile(r"(\b(?:postgres|mysql|mariadb|mssql|oracle)[\w+]*://)[^\s\"]*@")
_USER = re.compile(r"(?<=://)(?<!abfs://)(?<!abfss://)[^\s/:@\"']+@")  # Azure's is a container.
_QUERY = re.compile(
    r"([?&][\w.-]*(?:password|passwd|pwd|secret|token|signature|sig|credential|key|key_?id)=)"
    r"[^\s&\"']+",
    re.IGNORECASE,
)
_SECRET_VARIABLE = re.compile(r"PASSWORD|SECRET|TOKEN$|ACCESS_KEY|API_KEY")
_SHORTEST_SECRET = 8  # Shorter values, such as "true", would blank ordinary words.


def redact(text: str) -> str:
    """`text` without the credentials of any URI in it, or the values of secret variables.

    >>> redact("cannot reach postgresql://ccr:hunter2@db:5432/study")
    'cannot reach postgresql://db:5432/study'
    """
    text = _PASSWORD.sub("", _DATABASE_LOGIN.sub(r"\1", text))
    text = _QUERY.sub(r"\1***", _USER.sub("", text))
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and _SECRET_VARIABLE.search(name):
            text = text.replace(value, "***")
    return text


def without_password(uri: str) -> str:
    """A server's or database's URI in a form that is safe to store. A database keeps its user."""
    scheme, mark, rest = uri.partition("://")
    login, at, place = rest.rpartition("@")
    if not at or rest.startswith("/"):
        return redact(uri)
    # A login with no password may be a token.
    user = login.partition(":")[0] + at if ":" in login and not scheme.startswith("http") else ""
    return scheme + mark + user + redact(place)
