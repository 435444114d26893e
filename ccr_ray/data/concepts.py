"""Concept lists: lines of text, a CSV column, JSON, or an .npz of phrases with their vectors."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.errors import InputError
from ccr_ray.data import arrays
from ccr_ray.data.class_names import readable_class_name as readable_class_name
from ccr_ray.data.class_names import restates_class as restates_class
from ccr_ray.data.limits import MAX_CONCEPT_FILE_BYTES, MAX_CONCEPTS, MAX_PHRASE_CHARACTERS
from ccr_ray.data.names import counted, some
from ccr_ray.data.ready import read_encoder
from ccr_ray.data.tables import TABLE_SUFFIXES, match_headers, read_table
from ccr_ray.data.text import parse_json, read_text
from ccr_ray.data.tokens import CLIP_TOKENS, is_cut
from ccr_ray.io.storage import Location, Where

_HEADERS = {
    "concept": (
        *("concept", "concepts", "concept_name", "phrase", "phrases", "text", "attribute"),
        *("attributes", "name", "names", "description"),
    )
}
_OTHER_HEADERS = {"class", "classes", "label", "labels", "category", "id"}
_COMMENT = re.compile(r"#(?:[#\s]|$)")
# A line that introduces those below it, or the header of a saved column.
_HEADING = re.compile(r".*:[*\s]*$|concepts?\s*$", re.IGNORECASE)
_BULLET = re.compile(r"(?:[-*•–]|[0-9]+[.)])\s+")
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\u00ad\u200e\u200f"))

_Phrase = tuple[str, str]  # Where in its file it stands, and its text.


@dataclass(frozen=True)
class ConceptList:
    names: tuple[str, ...]
    vectors: NDArray[np.float32] | None = None  # concepts x dim, unit rows; from an .npz only
    encoder: str | None = None
    warnings: tuple[str, ...] = ()


def read_concepts(where: Where) -> ConceptList:
    """The distinct phrases of a file, in its order."""
    file = Location.of(where)
    if file.suffix == ".npz":
        return _read_npz(file)
    if file.suffix in (".npy", ".pt", ".pth"):
        raise InputError(
            f"{file} holds vectors without their phrases. Give the phrases as text, or save both "
            "in an .npz as `embeddings` and `names`."
        )
    if file.suffix in TABLE_SUFFIXES:
        phrases = _table_phrases(file)
    elif file.suffix == ".json":
        text = read_text(file, max_bytes=MAX_CONCEPT_FILE_BYTES)
        phrases = _json_phrases(parse_json(text, file, object_pairs_hook=tuple), file, "", 0)
    else:
        phrases = _text_phrases(read_text(file, max_bytes=MAX_CONCEPT_FILE_BYTES))
    kept, warnings = _distinct(file, phrases)
    if cut := [f"{name[:40]!r}…" for name in kept if is_cut(name)]:
        warnings.append(
            f"CLIP's tokenizer cuts a phrase after {CLIP_TOKENS} tokens. Too long in {file.name}: "
            f"{some(cut)}. Shorten or split them."
        )
    return ConceptList(tuple(kept), warnings=tuple(warnings))


def drop_class_names(concepts: ConceptList, classes: Sequence[str]) -> ConceptList:
    """`concepts` without those that only restate a class. A warning lists what went."""
    known = tuple(classes)
    keep = np.array([restates_class(name, known) is None for name in concepts.names], bool)
    if keep.all():
        return concepts
    if not keep.any():
        raise InputError(
            "Every concept only restates a class, so --drop-class-names leaves none. "
            "Add phrases for what is seen in the images, such as parts, colours and settings."
        )
    dropped = [name for name, kept in zip(concepts.names, keep, strict=True) if not kept]
    warning = (
        f"Dropped {counted(len(dropped), 'concept')} for only restating a class: "
        f"{some(map(repr, dropped))}."
    )
    return ConceptList(
        tuple(name for name, kept in zip(concepts.names, keep, strict=True) if kept),
        None if concepts.vectors is None else concepts.vectors[keep],
        concepts.encoder,
        (*concepts.warnings, warning),
    )


def _read_npz(file: Location) -> ConceptList:
    with arrays.npz_arrays(file) as stored:
        for key in ("embeddings", "names"):
            if key not in stored:
                raise InputError(
                    f"{file} has no `{key}`: it holds {some(stored, 10) or 'nothing'}. Save the "
                    "vectors as `embeddings` and their phrases as `names`."
                )
        shape = arrays.shape_of(stored["embeddings"])
        count = max(arrays.shape_of(stored["names"]), default=1)
        if count > MAX_CONCEPTS:
            raise _too_many(file)
        if shape[:1] != (count,):
            raise InputError(
                f"{file} has {count:,} names, but embeddings of the shape {shape}. "
                "Save one row a name."
            )
        names = arrays.read_strings(stored["names"])
        if blank := [row for row, name in enumerate(names) if not _clean(name)]:
            raise InputError(f"{file}: names, row {blank[0]} is empty. Name every concept.")
        kept, warnings = _distinct(file, ((f"row {row}", n) for row, n in enumerate(names)))
        vectors = arrays.read_unit_rows(stored["embeddings"], np.float32)[list(kept.values())]
        return ConceptList(tuple(kept), vectors, read_encoder(stored), tuple(warnings))


def _text_phrases(text: str) -> Iterator[_Phrase]:
    def lines() -> Iterator[_Phrase]:
        number, at = 1, 0
        for line in re.finditer(r"\S[^\n]*", text):
            number, at = number + text.count("\n", at, line.start()), line.start()
            if not _COMMENT.match(line[0]):
                yield f"line {number}", line[0]

    # A chat model numbers its lists. A mark that only some lines have is part of their phrases.
    if all(_BULLET.match(line) or _HEADING.match(line) for _, line in lines()):
        return ((at, line[mark.end() :]) for at, line in lines() if (mark := _BULLET.match(line)))
    # Further down a plain list, a colon proves nothing: two of the paper's phrases end in one.
    return dropwhile(lambda phrase: _HEADING.match(phrase[1]), lines())


def _table_phrases(file: Location) -> Iterator[_Phrase]:
    table = read_table(
        file,
        _HEADERS,
        required=["concept"],
        unnamed=_bare_list,
        max_bytes=MAX_CONCEPT_FILE_BYTES,
    )
    for line, phrase in zip(table.lines, table.columns["concept"], strict=True):
        yield f"{table.unit} {line}", phrase.as_py()


def _bare_list(cells: Sequence[str]) -> list[str] | None:
    return ["concept"] if len(cells) == 1 and cells[0].lower() not in _OTHER_HEADERS else None


def _json_phrases(value: Any, file: Location, key: str, depth: int) -> Iterator[_Phrase]:
    """The strings of a list, or of lists by class. Objects arrive as pairs, so no key is lost."""
    if isinstance(value, str) and depth:
        yield key, value.encode(errors="backslashreplace").decode()
    elif isinstance(value, list) and depth < 4:
        for index, item in enumerate(value):
            if isinstance(item, tuple):
                item = _phrase_of_record(item, file, f"{key}[{index}]")
            yield from _json_phrases(item, file, f"{key}[{index}]", depth + 1)
    elif isinstance(value, tuple) and depth < 4:
        listed = [pair for pair in value if pair[0].strip().lower() == "concepts"]
        for name, item in listed or value:
            yield from _json_phrases(item, file, f"{key}[{name!r}]", depth + 1)
    elif value is not None or not depth:
        raise InputError(
            f"{file}{f', at {key}' if key else ''}: expected phrases in double quotes, as in "
            '["whiskers", "a tail"] or {"cat": ["whiskers", "a tail"]}.'
        )


def _phrase_of_record(pairs: tuple[tuple[str, Any], ...], file: Location, key: str) -> Any:
    found = match_headers([name for name, _ in pairs], _HEADERS)
    if not found:
        raise InputError(f'{file}, at {key}: the object has no "concept" key. Add one.')
    return pairs[found["concept"]][1]


def _distinct(file: Location, phrases: Iterable[_Phrase]) -> tuple[dict[str, int], list[str]]:
    """Each distinct phrase with its index. Encoders see no difference in case or spacing."""
    kept: dict[str, int] = {}
    seen: set[str] = set()
    repeated: dict[str, int] = {}
    for index, (place, written) in enumerate(phrases):
        if len(written) > MAX_PHRASE_CHARACTERS:
            raise InputError(
                f"{file}, {place}: the phrase has {len(written):,} characters, and the limit is "
                f"{MAX_PHRASE_CHARACTERS:,}. Give each concept a line of its own."
            )
        phrase = _clean(written)
        if phrase.lower() in seen:
            repeated[phrase] = repeated.get(phrase, 0) + 1
        elif phrase:
            seen.add(phrase.lower())
            kept[phrase] = index
        if len(kept) > MAX_CONCEPTS:
            raise _too_many(file)
    if not kept:
        raise InputError(
            f"{file} holds no concepts. Write one phrase a line, such as `a red beak`."
        )
    if not repeated:
        return kept, []
    dropped = counted(sum(repeated.values()), "duplicate concept")
    return kept, [f"Dropped {dropped} from {file.name}: {some(map(repr, repeated))}."]


def _clean(phrase: str) -> str:
    return unicodedata.normalize("NFC", " ".join(phrase.translate(_INVISIBLE).split()))


def _too_many(file: Location) -> InputError:
    return InputError(f"{file} has more than {MAX_CONCEPTS:,} concepts, the limit. Shorten it.")
