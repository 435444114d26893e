"""Concept lists: lines of text, a CSV column, JSON, or an .npz of phrases with their vectors."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.errors import InputError, some
from ccr_ray.core.options import DataOptions
from ccr_ray.data.class_names import restates_class
from ccr_ray.data.limits import MAX_CONCEPT_FILE_BYTES, MAX_CONCEPTS, MAX_PHRASE_CHARACTERS
from ccr_ray.data.names import counted
from ccr_ray.data.phrase_lists import Phrase, text_phrases
from ccr_ray.data.ready import npz_arrays, read_encoder
from ccr_ray.data.tables import TABLE_SUFFIXES, match_headers, read_sheets
from ccr_ray.data.text import parse_json, read_text, unfenced
from ccr_ray.data.wording import wording_warnings
from ccr_ray.io.storage import Location, Where

_HEADERS = {
    "concept": (
        *("concept", "concepts", "concept_name", "phrase", "phrases", "text", "attribute"),
        *("attributes", "name", "names", "description", "feature", "visual_feature"),
    ),
    "class": ("class", "class_name", "classes", "label", "category"),
}
_JSON_START = re.compile(r'\s*[\[{]\s*["{]')
_MARKDOWN_TABLE = re.compile(r"^ *\|? *:?-{3,}:? *\|", re.MULTILINE)
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\u00ad\u200e\u200f"))


@dataclass(frozen=True)
class ConceptList:
    names: tuple[str, ...]
    vectors: NDArray[np.float32] | None = None  # concepts x dim, unit rows; from an .npz only
    encoder: str | None = None
    warnings: tuple[str, ...] = ()
    # Each phrase's classes, as the file spells them, where the file lists phrases by class.
    written_for: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    origin: Literal["list", "vocabulary"] = "list"  # as in `Concepts`


def read_concepts(where: Where, options: DataOptions | None = None) -> ConceptList:
    """The distinct phrases of a file, in its order."""
    file, encoding = Location.of(where), options.encoding if options else None
    if file.suffix == ".npz":
        return _read_npz(file)
    if file.suffix in (".npy", ".pt", ".pth"):
        raise InputError(
            f"{file} holds vectors without their phrases. Give the phrases as text, or save both "
            "in an .npz as `embeddings` and `names`."
        )
    if file.suffix in TABLE_SUFFIXES:
        return distinct_concepts(file, _table_phrases(file, encoding))
    text = read_text(file, encoding=encoding, max_bytes=MAX_CONCEPT_FILE_BYTES)
    if file.suffix == ".json" or _JSON_START.match(unfenced(text)):
        value = parse_json(unfenced(text), file, pairs=True)
        return distinct_concepts(file, _json_phrases(value, file))
    if _MARKDOWN_TABLE.search(text):
        return distinct_concepts(file, _table_phrases(file, encoding))
    skipped: list[str] = []
    concepts = distinct_concepts(file, text_phrases(text, skipped))
    if not skipped:
        return concepts
    lines = some((repr(line[:60]) for line in skipped), 3)
    warning = f"Left out lines of {file.name} that look like prose: {lines}."
    return replace(concepts, warnings=(*concepts.warnings, warning))


def distinct_concepts(file: Location, phrases: Iterable[Phrase]) -> ConceptList:
    """`phrases` cleaned, checked and without repeats. Case and spacing do not make a new phrase."""
    kept: dict[str, str] = {}  # the first spelling of each
    written_for: dict[str, dict[str, None]] = {}
    repeated: list[str] = []
    for place, written, classes in phrases:
        if len(written) > MAX_PHRASE_CHARACTERS:
            raise InputError(
                f"{file}, {place}: the phrase has {len(written):,} characters, and the limit is "
                f"{MAX_PHRASE_CHARACTERS:,}. Give each concept a line of its own."
            )
        if not (phrase := clean_phrase(written)):
            continue
        first = kept.setdefault(phrase.lower(), phrase)
        # Classes share features, so a phrase may repeat under another class.
        if first in written_for and written_for[first].keys() >= set(classes):
            repeated.append(phrase)
        written_for.setdefault(first, {}).update(dict.fromkeys(classes))
        _check_count(file, len(kept))
    if not kept:
        raise InputError(f"{file} holds no concepts. Write one phrase on each line.")
    names, dropped = tuple(kept.values()), counted(len(repeated), "duplicate concept")
    warning = f"Dropped {dropped} from {file.name}: {some(map(repr, dict.fromkeys(repeated)))}."
    return ConceptList(
        names,
        warnings=(*([warning] if repeated else []), *wording_warnings(names)),
        written_for={phrase: tuple(held) for phrase, held in written_for.items() if held},
    )


def clean_phrase(phrase: str) -> str:
    return unicodedata.normalize("NFC", " ".join(phrase.translate(_INVISIBLE).split()))


def drop_class_names(concepts: ConceptList, classes: Sequence[str]) -> ConceptList:
    """`concepts` without those that only restate a class. A warning lists them."""
    dropped = {name: None for name in concepts.names if restates_class(name, tuple(classes))}
    if not dropped:
        return concepts
    if not (kept := [at for at, name in enumerate(concepts.names) if name not in dropped]):
        raise InputError(
            "Every concept only restates a class, so --drop-class-names leaves none. "
            "Add phrases for what is seen in the images, such as parts, colours and settings."
        )
    count, examples = counted(len(dropped), "concept"), some(map(repr, dropped))
    return replace(
        concepts,
        names=tuple(concepts.names[at] for at in kept),
        vectors=None if concepts.vectors is None else concepts.vectors[kept],
        warnings=(*concepts.warnings, f"Dropped {count} for only restating a class: {examples}."),
        written_for={n: held for n, held in concepts.written_for.items() if n not in dropped},
    )


def _read_npz(file: Location) -> ConceptList:
    with npz_arrays(file) as stored:
        if absent := [key for key in ("embeddings", "names") if key not in stored]:
            raise InputError(
                f"{file} has no `{absent[0]}`: it holds {some(stored, 10) or 'nothing'}. Save the "
                "vectors as `embeddings` and their phrases as `names`."
            )
        _check_count(file, count := max(stored["names"].shape, default=1))
        if (shape := stored["embeddings"].shape)[:1] != (count,):
            raise InputError(f"{file} has {count:,} names, but embeddings of the shape {shape}.")
        names = list(map(clean_phrase, stored["names"].strings()))
        if "" in names:
            raise InputError(f"{file}: names, row {names.index('')} is empty. Name every concept.")
        concepts = distinct_concepts(file, (Phrase(f"row {at}", n) for at, n in enumerate(names)))
        first_row = {name: at for at, name in reversed(list(enumerate(names)))}
        vectors = stored["embeddings"].unit_rows(np.float32)[[first_row[n] for n in concepts.names]]
        return replace(concepts, vectors=vectors, encoder=read_encoder(stored))


def _table_phrases(file: Location, encoding: str | None) -> Iterator[Phrase]:
    sheets = read_sheets(file, _HEADERS, encoding=encoding, max_bytes=MAX_CONCEPT_FILE_BYTES)
    tables = []
    for sheet in sheets:
        found = match_headers(sheet.header, _HEADERS)
        is_list = len(sheet.header) == 1 and sheet.header_line and not found
        if "concept" in found:
            tables.append(sheet.select(found))
        elif is_list and sheet.header[0].lower() not in ("labels", "id"):
            tables.append(sheet.without_header().select({"concept": 0}))
    if not tables:
        raise sheets[0].lacks("concept column", "Name the column of phrases `concept`.")
    table, *others = tables
    if others:
        titles = some(repr(sheet.title) for sheet in tables)
        raise InputError(f"{file} has several sheets of concepts: {titles}. Keep one.")
    classes = table.values("class") if "class" in table.columns else [""] * len(table)
    for line, phrase, name in zip(table.lines, table.values("concept"), classes, strict=True):
        yield Phrase(f"{table.unit} {line}", phrase.strip("*"), (name.strip("*"),) if name else ())


def _json_phrases(
    value: Any, file: Location, key: str = "", depth: int = 0, classes: tuple[str, ...] = ()
) -> Iterator[Phrase]:
    """The strings of a list, or of lists by class. Objects arrive as tuples of pairs."""
    if isinstance(value, str) and depth:
        yield Phrase(key, value, classes)
    elif isinstance(value, list) and depth < 4:
        for index, item in enumerate(value):
            place, under = f"{key}[{index}]", classes
            if isinstance(item, tuple):
                item, under = _record(item, file, place, classes)
            yield from _json_phrases(item, file, place, depth + 1, under)
    elif isinstance(value, tuple) and depth < 4:
        listed = [pair for pair in value if pair[0].strip().lower() == "concepts"]
        for name, item in listed or value:
            under = classes if listed else (*classes, name.strip())
            yield from _json_phrases(item, file, f"{key}[{name!r}]", depth + 1, under)
    elif value is not None or not depth:
        raise InputError(
            f"{file}{f', at {key}' if key else ''}: expected phrases in double quotes, as in "
            '["whiskers", "a tail"] or {"cat": ["whiskers", "a tail"]}.'
        )


def _record(
    pairs: tuple[tuple[str, Any], ...], file: Location, key: str, classes: tuple[str, ...]
) -> tuple[Any, tuple[str, ...]]:
    """The phrases and the classes of an object such as {"class": "cat", "concept": "fur"}."""
    found = match_headers([name for name, _ in pairs], _HEADERS)
    if "concept" not in found:
        raise InputError(f'{file}, at {key}: the object has no "concept" key. Add one.')
    named = pairs[found["class"]][1] if "class" in found else []
    names = named if isinstance(named, list) else [named]
    return pairs[found["concept"]][1], (*classes, *(str(n) for n in names if n is not None))


def _check_count(file: Location, count: int) -> None:
    if count > MAX_CONCEPTS:
        raise InputError(f"{file} has more than {MAX_CONCEPTS:,} concepts, the limit. Shorten it.")
