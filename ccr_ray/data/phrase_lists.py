"""Phrases in plain text: one a line, or a list as a chat model writes it."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ccr_ray.data.text import FENCE

_BULLET = re.compile(
    r"(?:[-*+–—]\s+(?:\[[ xX]\]\s+)?|[•·▪◦●‣]\s*|\(?[0-9]+[.)]\s+|[0-9]+[、）]\s*)"
)
_HASHES = re.compile(r"#+(?=\s|$)|##+")
_RULE = re.compile(r"(?:[-*_=] *){3,}|\|?(?: *:?-{2,}:? *\|?)+")
_EMPHASIS = re.compile(r"(?<![\w*])(\*{1,3}|_{1,3}|`)(?=[^\s*_])(.{1,2000}?)(?<=\S)\1(?![\w*])")
_ALL_BOLD = re.compile(r"(\*\*|__)[^*]+\1[:：]?")
_BOLD_LEAD = re.compile(r"\*\*([^*]+?)(?:\*\*\s*[:：–—(-]|[:：]\*\*)\s*\S")
_CLASS_AND_LIST = re.compile(r"([^:：,]{1,60})[:：]\s*(\S.*)")
_QUOTED = re.compile(r"""(?:"([^"]+)"|“([^”]+)”|'([^']+)'),?""")
_TITLE = re.compile(r"concepts?|phrases", re.IGNORECASE)
_CHATTER = re.compile(
    r"\W*(?:(?:sure|certainly|of course|absolutely|okay)[,!.]|here(?: is|['’]s| are)\b|"
    r"below (?:is|are)\b|(?:i )?hope (?:this|that|these)\b|(?:let|tell) me\b|feel free\b|"
    r"(?:would|do|if) you\b|want me\b|note:|these .*[.!]$)",
    re.IGNORECASE,
)
_LITERAL = re.compile(r'"(?:[^"\\]|\\.)+"(?=:?$)')  # as in JSON, perhaps as a heading
# A phrase needs no quotes if it begins with a letter and has no sign of markup or prose.
_PLAIN = re.compile(r"[^\W\d_](?:[^\W_]|[ ,'&/()-]|(?<=[^\W_])_(?=[^\W_]))*(?<! )")
_BELOW_HASHES = 10  # Other headings rank below every level of Markdown's.


class Phrase(NamedTuple):
    place: str  # its place in the file, for messages
    text: str
    classes: tuple[str, ...] = ()  # those that the file lists it under


@dataclass(frozen=True)
class _Line:
    number: int
    indent: int
    bullet: str  # "1" for any number, "" for none
    written: str  # without the bullet
    text: str  # without Markdown's emphasis too
    literal: str | None  # the text in double quotes, if the line has only that and perhaps a colon
    hashes: int  # the level of a Markdown heading, or 0
    bold: bool
    colon: bool  # whether it ends with one
    sentence: bool
    after_blank: bool
    outside_fence: bool


def list_text(by_class: Mapping[str, Sequence[str]]) -> str:
    """Phrases under their classes, in quotes where `text_phrases` would not read them as written.

    >>> print(list_text({"cat": ["whiskers"], "1. glass": ["a rim", "#1 sign"]}))
    cat:
    whiskers
    <BLANKLINE>
    "1. glass":
    a rim
    "#1 sign"
    """
    alone = sum(map(bool, by_class.values())) == 1  # A bare heading over everything is a title.
    return "\n\n".join(
        "\n".join([f"{_written(name, quote=alone)}:", *map(_written, phrases)])
        for name, phrases in by_class.items()
    )


def _written(text: str, *, quote: bool = False) -> str:
    if not quote and _PLAIN.fullmatch(text) and not (_CHATTER.match(text) or _TITLE.match(text)):
        return text
    letters = (json.dumps(letter, ensure_ascii=not letter.isprintable())[1:-1] for letter in text)
    return f'"{"".join(letters)}"'


def text_phrases(text: str, skipped: list[str]) -> Iterator[Phrase]:
    """The phrases of `text` under their headings. Lines left out as prose go into `skipped`."""
    lines = list(_lines(text))
    roles = _roles(lines)
    items = [line for line, role in zip(lines, roles, strict=True) if role == "item"]
    rows = [None if line.literal else _class_and_list(line.text) for line in items]
    headings: dict[int, _Line] = {}  # those in force, by rank
    found: list[tuple[_Line, list[_Line]]] = []
    for line, role in zip(lines, roles, strict=True):
        if role == "prose":
            skipped.append(line.text)
        elif role == "heading":
            rank = line.hashes or _BELOW_HASHES + bool(line.bullet) + line.indent
            headings = {r: above for r, above in headings.items() if r < rank} | {rank: line}
        else:
            found.append((line, list(headings.values())))
    # A heading over everything is the list's title, not a class.
    titles = set(found[0][1]).intersection(found[-1][1]) if found else set()
    titles = {heading for heading in titles if not heading.literal}
    one_class_a_line = len(rows) > 1 and all(rows) and titles.issuperset(found[0][1])
    for (line, above), row in zip(found, rows, strict=True):
        place = f"line {line.number}"
        if one_class_a_line and row:
            yield from (Phrase(place, phrase, (row[0],)) for phrase in row[1])
        else:
            names = [_heading_name(heading) for heading in above if heading not in titles]
            yield Phrase(place, _phrase(line), tuple(filter(None, names)))


def _lines(text: str) -> Iterator[_Line]:
    fenced = len(FENCE.findall(text)) > 1
    inside, number, at, previous = False, 1, 0, -1
    for found in re.finditer(r"^([^\S\n]*+)(\S[^\n]*)", text, re.MULTILINE):
        number, at = number + text.count("\n", at, found.start()), found.start()
        written = found[2].strip().removeprefix("> ")
        if FENCE.match(written):
            inside = not inside
        elif not _RULE.fullmatch(written[:200]):
            mark = _BULLET.match(written)
            written = written[mark.end() :] if mark else written
            plain = _EMPHASIS.sub(r"\2", written) if len(written) < 4000 else written
            stops = "。！？.!?" if plain.count(" ") >= 2 else "。！？"
            yield _Line(
                number=number,
                indent=len(found[1].expandtabs(4)),
                bullet="" if mark is None else "1" if re.search(r"\d", mark[0]) else mark[0][0],
                written=written,
                text=plain,
                literal=_literal(written),
                hashes=hashes.end() if (hashes := not mark and _HASHES.match(written)) else 0,
                bold=bool(_ALL_BOLD.fullmatch(written)),
                colon=plain.endswith((":", "：")),
                sentence=bool(re.search(rf"[{stops}]\W*$", plain[-200:])),
                after_blank=number > previous + 1,
                outside_fence=fenced and not inside,
            )
            previous = number


def _literal(written: str) -> str | None:
    with contextlib.suppress(ValueError):
        return json.loads(found[0]) if (found := _LITERAL.match(written)) else None
    return None


def _roles(lines: Sequence[_Line]) -> list[str]:
    """Whether each line is an "item", a "heading" or "prose"."""
    body = [line for line in lines if not line.hashes and not line.colon]
    bulleted = sum(bool(line.bullet) for line in body)
    is_list = bulleted > 0 and bulleted * 3 >= len(body)
    bold_is_rare = 2 * sum(line.bold for line in body) <= len(body)
    sentences_are_rare = 2 * sum(line.sentence for line in body) <= len(body)
    # In a long plain list a colon proves nothing: two of the paper's 4,523 phrases end in one.
    colons_are_common = sum(line.colon for line in lines) * 200 >= len(lines)

    def role(line: _Line, below: _Line | None, first: bool) -> str:
        if line.literal and not line.bullet and not line.outside_fence:
            return "heading" if line.colon else "item"
        if line.hashes or (first and _TITLE.fullmatch(line.text)):
            return "heading"
        if line.colon and (first or line.after_blank or is_list or colons_are_common):
            return "heading"
        if line.bullet:
            opens_list = below is not None and below.bullet and below.indent > line.indent + 1
            opens_other = below is not None and below.bullet not in ("", line.bullet)
            heads = opens_list or (opens_other and (line.bold or line.bullet == "1"))
            return "heading" if heads and not line.indent > (below or line).indent else "item"
        if line.bold and (bold_is_rare or is_list):
            return "heading"
        apart = (first or line.after_blank) and (below is None or below.after_blank)
        stands_out = is_list or line.outside_fence or (apart and sentences_are_rare)
        if _CHATTER.match(line.text) or (line.sentence and stands_out):
            return "prose"
        if is_list and below is not None and below.bullet and (first or line.after_blank):
            return "heading"
        if line.outside_fence:
            return "heading" if below is not None else "prose"
        return "item"

    roles: list[str] = []
    first = True  # until the first item
    for line, below in zip(lines, [*lines[1:], None], strict=False):
        roles.append(role(line, below, first))
        first = first and roles[-1] != "item"
    return roles


def _class_and_list(text: str) -> tuple[str, list[str]] | None:
    """The parts of a line such as "cat: whiskers, slit pupils"."""
    found = _CLASS_AND_LIST.fullmatch(text)
    # Several words before the colon and a sentence after it are a phrase and its explanation.
    if found is None or len(found[1].split()) > (1 if text.endswith(".") else 3):
        return None
    phrases = [_unquoted(part.strip()) for part in re.split(r"[,;，、]", found[2].rstrip("."))]
    is_list = len(phrases) > 1 and all(len(phrase.split()) <= 6 for phrase in phrases)
    return (found[1].strip(), [p.removeprefix("and ") for p in phrases]) if is_list else None


def _phrase(line: _Line) -> str:
    if line.literal:
        return line.literal
    # In "**Long whiskers**: used to feel", the bold part is the phrase. Not in "**Ears**: pointed".
    if (lead := _BOLD_LEAD.match(line.written)) and " " in lead[1]:
        return lead[1]
    return _unquoted(line.text)


def _unquoted(text: str) -> str:
    found = _QUOTED.fullmatch(text)
    return next(filter(None, found.groups())) if found else text


def _heading_name(line: _Line) -> str:
    if line.literal:
        return line.literal
    name = line.text.lstrip("# ").rstrip(":： ")
    return "" if _CHATTER.match(name) else re.sub(r"^[0-9]+[.)]\s+", "", name)
