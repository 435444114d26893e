"""The phrases in a language model's reply, without the conversation around them."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

_MOST_PHRASES = 15  # of one reply; a small model may go on for ever
_MOST_WORDS, _MOST_CHARACTERS = 7, 80  # Anything longer is a sentence.

# Many chat templates put the opening tag in the prompt, so a reply may have only the closing one.
_THOUGHT = r"\A.*(?:</think(?:ing)?>|\[/THINK\])"
_THINKING = re.compile(rf"{_THOUGHT}|(?:<think(?:ing)?>|\[THINK\]).*", re.DOTALL)
_JSON = re.compile(r"[\[{].*[\]}]", re.DOTALL)
_BULLET = re.compile(r"\s*(?:[-*+•–]|\(?[0-9]+[.)])\s+")
_HEADING = re.compile(r"\s*(?:#|```)|.*:[*_\s]*$")
_REMARK = re.compile(r"[:;(]|,\s|\s[-–]\s|—|\.\s")  # What follows one of these explains the phrase.
_TALK = re.compile(
    r"(?:sure|certainly|of course|okay|ok|here|i|as an ai|sorry|unfortunately|let me|hope|note|"
    r"please|feel free|these|this|it|they|you|etc)(?![\w-])|.*[!?]|.*\b(?:is|are|which)\b",
    re.IGNORECASE,
)


def phrases_in(reply: str) -> list[str]:
    """The distinct short phrases of a list, whether it has bullets, lines, commas or is JSON.

    >>> phrases_in("Sure! Here you go:\\n1. **Long ears**: for hearing\\n2. A short tail.\\nEnjoy!")
    ['long ears', 'a short tail']
    """
    phrases = (_phrase(item) for item in _items(_THINKING.sub("", reply)))
    return list(dict.fromkeys(filter(None, phrases)))[:_MOST_PHRASES]


def answer_in_cut(reply: str) -> str:
    """The whole lines of a reply that a token limit cut, or "" where they may be only thoughts.

    They are an answer if the thinking has ended, or if they are a list from the first line on.
    """
    whole = reply.rpartition("\n")[0]
    lines = [line for line in whole.splitlines() if line.strip()][:_MOST_PHRASES]
    opening = lines[:1] if _BULLET.match(whole) else lines  # Talk may follow a bulleted list.
    return whole if re.match(_THOUGHT, whole, re.DOTALL) or all(map(phrases_in, opening)) else ""


def _items(reply: str) -> list[str]:
    if block := _JSON.search(reply):
        with contextlib.suppress(ValueError, RecursionError):
            if strings := list(_strings(json.loads(block[0]))):
                return strings
    lines = [line for line in reply.splitlines() if not _HEADING.match(line)]
    if bulleted := [line[mark.end() :] for line in lines if (mark := _BULLET.match(line))]:
        return bulleted
    items = []
    for line in lines:
        listed = line.rpartition(":")[2]
        if listed.count(",") >= 2 and not _TALK.match(listed.strip()):
            items += re.split(r",\s*(?:and\s+|or\s+)?", listed)
        elif not _TALK.match(line.strip()):
            items.append(line)
    return items


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _phrase(item: str) -> str | None:
    text = _REMARK.split(re.sub(r'[*_`"“”]', " ", item))[0]
    text = " ".join(text.split()).strip(" .,'#-")
    short = len(text.split()) <= _MOST_WORDS and len(text) <= _MOST_CHARACTERS
    worded = text.isprintable() and any(map(str.isalpha, text))
    return text.lower() if short and worded and not _TALK.match(text) else None
