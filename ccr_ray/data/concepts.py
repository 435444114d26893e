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
from ccr_ray.data import arrays
from ccr_ray.data.class_names import restates_class
from ccr_ray.data.limits import MAX_CONCEPT_FILE_BYTES, MAX_CONCEPTS, MAX_PHRASE_CHARACTERS
from ccr_ray.data.names import counted
from ccr_ray.data.phrase_lists import Phrase, text_phrases
from ccr_ray.data.ready import read_encoder
from ccr_ray.data.tables import TABLE_SUFFIXES, Sheet, match_headers, read_sheets, sheet_with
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
_OTHER_HEADERS = {"labels", "id"}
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
    encoding = options.encoding if options else None
    file = Location.of(where)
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


def distinct_concepts(source: Location, phrases: Iterable[Phrase]) -> ConceptList:
    """`phrases` tidied, checked and without repeats. Messages call them `source`."""
    return _distinct(source, phrases)[0]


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
    return replace(
        concepts,
        names=tuple(name for name, kept in zip(concepts.names, keep, strict=True) if kept),
        vectors=None if concepts.vectors is None else concepts.vectors[keep],
        warnings=(*concepts.warnings, warning),
        written_for={n: held for n, held in concepts.written_for.items() if n not in dropped},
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
        if blank := [row for row, name in enumerate(names) if not clean_phrase(name)]:
            raise InputError(f"{file}: names, row {blank[0]} is empty. Name every concept.")
        concepts, rows = _distinct(file, (Phrase(f"row {at}", n) for at, n in enumerate(names)))
        vectors = arrays.read_unit_rows(stored["embeddings"], np.float32)[rows]
        return replace(concepts, vectors=vectors, encoder=read_encoder(stored))


def _table_phrases(file: Location, encoding: str | None) -> Iterator[Phrase]:
    sheets = read_sheets(file, _HEADERS, encoding=encoding, max_bytes=MAX_CONCEPT_FILE_BYTES)
    sheets = [s.header_as_row(["concept"]) if _is_bare_list(s) else s for s in sheets]
    sheet = sheet_with(sheets, _HEADERS, ["concept"])
    table = sheet.table(match_headers(sheet.header, _HEADERS))
    classes = table.values("class") if "class" in table.columns else [""] * len(table)
    for line, phrase, name in zip(table.lines, table.values("concept"), classes, strict=True):
        yield Phrase(f"{table.unit} {line}", phrase.strip("*"), (name.strip("*"),) if name else ())


def _is_bare_list(sheet: Sheet) -> bool:
    if len(sheet.header) != 1 or not sheet.header_line:
        return False
    return (
        not match_headers(sheet.header, _HEADERS) and sheet.header[0].lower() not in _OTHER_HEADERS
    )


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


def _distinct(file: Location, phrases: Iterable[Phrase]) -> tuple[ConceptList, list[int]]:
    """The distinct phrases and their indices. Encoders see no difference in case or spacing."""
    kept: dict[str, tuple[str, int]] = {}
    written_for: dict[str, dict[str, None]] = {}
    repeated: list[str] = []
    for index, (place, written, classes) in enumerate(phrases):
        if len(written) > MAX_PHRASE_CHARACTERS:
            raise InputError(
                f"{file}, {place}: the phrase has {len(written):,} characters, and the limit is "
                f"{MAX_PHRASE_CHARACTERS:,}. Give each concept a line of its own."
            )
        if not (phrase := clean_phrase(written)):
            continue
        first, first_index = kept.setdefault(phrase.lower(), (phrase, index))
        held = written_for.setdefault(first, {})
        # Classes share features, so a phrase under a further class is no mistake.
        if first_index != index and all(name in held for name in classes):
            repeated.append(phrase)
        held.update(dict.fromkeys(classes))
        if len(kept) > MAX_CONCEPTS:
            raise _too_many(file)
    if not kept:
        raise InputError(
            f"{file} holds no concepts. Write one phrase a line, such as `a red beak`."
        )
    dropped, examples = counted(len(repeated), "duplicate concept"), dict.fromkeys(repeated)
    warning = f"Dropped {dropped} from {file.name}: {some(map(repr, examples))}."
    names = tuple(phrase for phrase, _ in kept.values())
    concepts = ConceptList(
        names,
        warnings=(*([warning] if repeated else []), *wording_warnings(names)),
        written_for={phrase: tuple(held) for phrase, held in written_for.items() if held},
    )
    return concepts, [index for _, index in kept.values()]


def clean_phrase(phrase: str) -> str:
    return unicodedata.normalize("NFC", " ".join(phrase.translate(_INVISIBLE).split()))


def _too_many(file: Location) -> InputError:
    return InputError(f"{file} has more than {MAX_CONCEPTS:,} concepts, the limit. Shorten it.")
