"""Which columns of a concept-labels table are concepts, and what their cells say."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ccr_ray.core.errors import InputError, some
from ccr_ray.core.options import DataOptions
from ccr_ray.data.delimited import names_image
from ccr_ray.data.names import split_named, words_of
from ccr_ray.data.tables import Sheet, Table, match_headers
from ccr_ray.evaluation.label_exports import ANNOTATION

YES, NO, MINUS_ONE, BLANK, UNKNOWN = 1, 0, -1, -2, -3
HEADERS = {
    "image": (
        *("image", "image_path", "path", "file_path", "image_name", "img_name", "file"),
        *("file_name", "img", "image_id", "id"),
    ),
    "concept": ("concept", "concept_name", "concepts", "phrase", "attribute", "attribute_name"),
    "present": ("present", "is_present", "shown", "shows", "answer", "value", "label"),
}
_NOT_CONCEPTS = re.compile(
    r"|class( name)?|label|y|target|diagnosis|split|partition|fold|is (train|valid|test)"
    r"|(note|comment|remark)s?|(.* )?id|index|unnamed \d+|annotator|(created|updated) at|lead time"
)
_TICK_GROUPS = re.compile(r"(choice|concept|attribute|tag|feature|label)s?")
_MARKS = {
    **dict.fromkeys(("true", "t", "yes", "y", "x", "✓", "present"), YES),
    **dict.fromkeys(("false", "f", "no", "n", "absent"), NO),
    **dict.fromkeys(("na", "n/a", "#n/a", "nan", "null", "none", "?", "skip", "unsure"), UNKNOWN),
    **{"unknown": UNKNOWN, "": BLANK},
}
_MOST_VALUES = 30  # of a column of categories. One with more holds names or free text.
_UPLOADED = re.compile(r"^/data/(upload/\d+/([0-9a-f]{8}-)?|local-files/\?d=)")


@dataclass(frozen=True)
class Column:
    """What a table says of one concept."""

    concept: str
    place: str  # where the table names it, to begin a message
    marks: NDArray[np.int8]
    rows: NDArray[np.int64]  # of the table, one for each mark
    value: str = ""  # the category, where the concept is one value of a column


@dataclass
class Columns:
    table: Table
    images: pa.ChunkedArray  # of each row
    is_long: bool = False
    by_annotators: bool = False  # Several may have answered for one image.
    concepts: list[Column] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # columns of numbers or of free text


def read_columns(
    sheets: Sequence[Sheet], names: Collection[str], classes: Collection[str], options: DataOptions
) -> Columns:
    """`names` are the concepts that are wanted, if any, and `classes` the data set's."""
    found = [(s, at) for s in sheets if (at := image_column(s, options.path_column)) is not None]
    if not found:
        raise sheets[0].lacks("image column", "Name the column of file names `image`.")
    (sheet, image), *others = found
    if others:
        titles = some(repr(sheet.title) for sheet, _ in found)
        raise InputError(f"{sheet.file} has several sheets that name images: {titles}. Keep one.")
    if names_image(sheet.header[image]):
        raise InputError(f"{sheet.file} has no header. Add a first line that names the columns.")
    wanted, keys = set(map(key, names)), set(map(key, sheet.header))
    long = match_headers(sheet.header, HEADERS) | {"image": image}
    # A wide table may have a concept that is itself called "concept" or "attribute".
    rest = {key(name) for at, name in enumerate(sheet.header) if at not in long.values()}
    is_wide = "concept" not in long or ANNOTATION in sheet.header or rest & wanted
    if {"concept", "present"} <= keys or not is_wide:
        return _long(sheet, long)
    flags = (options.label_column, options.split_column, options.group_column)
    return _wide(sheet, image, wanted, set(map(key, classes)), {key(f) for f in flags if f})


def key(phrase: str) -> str:
    """The same for two spellings that differ only in case, spacing or punctuation."""
    return "".join(words_of(unicodedata.normalize("NFC", phrase))) or phrase.strip()


def distinct(column: pa.ChunkedArray) -> tuple[list[str], NDArray[np.int64], NDArray[np.int64]]:
    """A column's distinct texts, each row's index among them, and where each starts."""
    texts = pc.unique(column)
    codes = pc.index_in(column, texts).to_numpy().astype(np.int64)
    return texts.to_pylist(), codes, np.unique(codes, return_index=True)[1]


def image_column(sheet: Sheet, named: str | None) -> int | None:
    """The one that --path-column names, or else the likeliest of those that hold file names."""
    if named and (given := match_headers(sheet.header, {"image": [named]})):
        return given["image"]
    starts = ([cell for cell in cells[:20].to_pylist() if cell] for cells in sheet.cells)
    files = [at for at, start in enumerate(starts) if start and all(map(names_image, start))]
    places = files or range(len(sheet.header))
    usual = match_headers([sheet.header[at] for at in places], HEADERS).get("image")
    if usual is None and len(files) > 1:
        raise InputError(
            f"{sheet.file} has several columns of images: "
            f"{some(repr(sheet.header[at]) for at in files)}. Name the one to use `image`."
        )
    return next(iter(files), None) if usual is None else places[usual]


def _long(sheet: Sheet, places: dict[str, int]) -> Columns:
    """A row for each image and concept. Without a `present` column, every row is a yes."""
    table = sheet.table(places)
    marks = np.full(len(table), YES, np.int8)
    if "present" in places:
        marks = _marks(table, "present")
    for at, name in enumerate(sheet.header if "present" not in places else ()):
        if at not in places.values() and not _NOT_CONCEPTS.fullmatch(" ".join(words_of(name))):
            said = set(map(_mark, pc.unique(sheet.cells[at]).to_pylist()))
            if said & {NO, MINUS_ONE} and None not in said:
                raise InputError(
                    f"{sheet.file} has no `present` column, but {name!r} holds yes and no. If "
                    "those are the answers, name it `present`, and otherwise remove it."
                )
    written, codes, firsts = distinct(table.columns["concept"])
    by_concept = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes)))
    concepts = [
        Column(_readable(name), table.place(first), marks[rows], rows)
        for name, first, rows in zip(written, firsts, by_concept, strict=False)
        if name
    ]
    return Columns(table, table.columns["image"], is_long=True, concepts=concepts)


def _wide(
    sheet: Sheet, image: int, wanted: set[str], classes: set[str], flagged: set[str]
) -> Columns:
    """A row for each image. A column holds yes and no, categories, or ticked choices."""
    exported = match_headers(sheet.header, {ANNOTATION: [ANNOTATION]})
    headers = {
        f"column {name!r}": at
        for at, name in enumerate(sheet.header)
        if at != image and key(name) not in flagged
        if key(name) in wanted
        or (exported and _TICK_GROUPS.fullmatch(key(name)))
        or not _NOT_CONCEPTS.fullmatch(" ".join(words_of(name)))
    }
    table = sheet.table({"image": image} | exported | headers)
    found = Columns(table, table.columns["image"], by_annotators=bool(exported))
    rows, annotated = np.arange(len(table)), np.ones(len(table), bool)
    if exported:
        found.images = pa.chunked_array(
            [[unquote(_UPLOADED.sub("", name)) for name in table.values("image")]], pa.string()
        )
        annotated = pc.not_equal(table.columns[ANNOTATION], "").to_numpy()
    for column, at in headers.items():
        name, place = _readable(sheet.header[at]), f"{sheet.file}, header"
        texts, codes, _ = distinct(table.columns[column])
        marks, counts = list(map(_mark, texts)), np.bincount(codes)
        values = list({text.casefold(): text for text in texts[::-1] if _is_value(text)}.values())
        stray = counts[[mark is None for mark in marks]].sum()
        answers = counts[[mark in (YES, NO, MINUS_ONE) for mark in marks]].sum()
        is_plain = _TICK_GROUPS.fullmatch(key(name))  # Its name says nothing of its choices.
        is_ticked = any(text.startswith('{"choices"') for text in texts)
        if key(name) in wanted or (answers > stray and (YES in marks or not stray)):
            said = np.where(annotated, _marks(table, column), np.int8(UNKNOWN))
            found.concepts.append(Column(name, place, said, rows))
        elif not stray or _holds_no_concept(values, classes):
            continue
        elif is_ticked or (exported and is_plain):
            for choice, ticked in _ticks(texts):
                said = np.where(annotated, ticked[codes], np.int8(UNKNOWN))
                concept = _readable(choice if is_plain else f"{name}: {choice}")
                found.concepts.append(Column(concept, place, said, rows, choice))
        elif any(key(name + value) in wanted for value in values) or _are_categories(
            values, counts[list(map(_is_value, texts))].sum()
        ):
            for value, said in _categories(texts, values):
                concept = f"{name}: {_readable(value)}"
                found.concepts.append(Column(concept, place, said[codes], rows, value))
        else:
            found.unread.append(sheet.header[at])
    return found


def _holds_no_concept(values: Sequence[str], classes: set[str]) -> bool:
    """Whether these are the names of images, splits or classes."""
    named = (key(value) in classes or split_named(value) or names_image(value) for value in values)
    return 2 * sum(map(bool, named)) > len(values)


def _are_categories(values: Sequence[str], cells: int) -> bool:
    are_numbers = all(re.fullmatch(r"[-+\d.,eE]+", v) and re.search(r"\d", v) for v in values)
    return 1 < len(values) <= min(_MOST_VALUES, cells - 1) and not are_numbers


def _is_value(text: str) -> bool:
    """Among categories, "none" is a value like any other."""
    return _mark(text) not in (BLANK, UNKNOWN) or text.casefold() == "none"


def _categories(texts: list[str], values: list[str]) -> Iterator[tuple[str, NDArray[np.int8]]]:
    """Each value, with what each of `texts` says of it."""
    folded = np.array([text.casefold() for text in texts])
    others = np.array([NO if _is_value(text) else _mark(text) for text in texts], np.int8)
    for value in sorted(values, key=str.casefold):
        yield value, np.where(folded == value.casefold(), np.int8(YES), others)


def _ticks(texts: Sequence[str]) -> Iterator[tuple[str, NDArray[np.int8]]]:
    """Each of Label Studio's choices. An annotator saw them all, so one not ticked is a no."""

    def choices(text: str) -> list[str]:
        try:
            return list(map(str, json.loads(text)["choices"]))
        except (ValueError, TypeError, KeyError):  # A single choice is exported as bare text.
            return [text] if text else []

    ticked = list(map(choices, texts))
    for choice in sorted({choice for each in ticked for choice in each}):
        yield choice, np.array([choice in each for each in ticked], np.int8)


def _marks(table: Table, column: str) -> NDArray[np.int8]:
    texts, codes, firsts = distinct(table.columns[column])
    for text, row in zip(texts, firsts, strict=True):
        if _mark(text) is None:
            raise InputError(
                f"{table.place(row)}, {column}: {text[:40]!r} does not say whether the image shows "
                "the concept. Write 1 or 0, or leave the cell empty. If the column is not a "
                "concept, remove it."
            )
    return np.array([_mark(text) for text in texts], np.int8)[codes]


def _mark(text: str) -> int | None:
    text = unicodedata.normalize("NFKC", text).casefold()
    if text in _MARKS:
        return _MARKS[text]
    try:
        number = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None
    return int(number) if number in (YES, NO, MINUS_ONE) else None


def _readable(name: str) -> str:
    """
    >>> _readable("has_bill_shape::hooked")
    'has bill shape: hooked'
    """
    return " ".join(
        unicodedata.normalize("NFC", name).replace("::", ": ").replace("_", " ").split()
    )
