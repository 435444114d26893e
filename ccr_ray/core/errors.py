"""The errors that ccr-ray raises on purpose."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class CCRError(Exception):
    """An expected failure, shown without a traceback. The command exits 1."""


class InputError(CCRError, ValueError):
    """Bad input. The message names the file, the line or key, and the fix. The command exits 2."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, or lists them when there are few."""
    names = list(known)
    if close := difflib.get_close_matches(word, names, n=1):
        return f"Did you mean {close[0]!r}?"
    if len(names) <= 30:
        return f"Choose from: {', '.join(names)}."
    return "Check its spelling."


def some(names: Iterable[object], most: int = 5) -> str:
    """The first few of `names`, for a message."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest
