"""Tables of which images show which concepts: a row a pair (long), or a column a concept (wide)."""

from __future__ import annotations

import logging
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ccr_ray.core.concepts import ConceptLabels, Taught
from ccr_ray.core.errors import InputError, some, suggest
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import Images, Problem, Rows
from ccr_ray.data.names import counted, words_of
from ccr_ray.data.tables import Sheet, Table, match_headers, read_sheets, sheet_with
from ccr_ray.evaluation.image_names import find_images
from ccr_ray.inputs.references import with_labels
from ccr_ray.io.storage import Location, Where

log = logging.getLogger(__name__)

_IMAGE = {
    "image": (
        *("image", "image_id", "image_path", "image_name", "path", "file", "file_name"),
        *("file_path", "img", "id"),
    )
}
_LONG = _IMAGE | {
    "concept": ("concept", "concept_name", "concepts", "phrase", "attribute", "attribute_name"),
    "present": ("present", "is_present", "shown", "shows", "answer", "value", "label"),
}
_OTHER_COLUMNS = (
    "class",
    "class_name",
    "label",
    "split",
    "note",
    "notes",
    "comment",
    "comments",
    "remark",
    "remarks",
)
_SHOWN, _ABSENT, _BLANK, _UNKNOWN = 1, 0, -1, -2
_MARKS = {
    **dict.fromkeys(("true", "t", "yes", "y", "x", "✓", "present"), _SHOWN),
    **dict.fromkeys(("false", "f", "no", "n", "absent"), _ABSENT),
    **dict.fromkeys(("na", "n/a", "#n/a", "nan", "null", "none", "?", "skip", "unsure"), _UNKNOWN),
    "": _BLANK,
}

_Cells = tuple[int, NDArray[np.int64], NDArray[np.int64]]  # a concept, table rows, their marks


@dataclass(frozen=True)
class LabelTable:
    """A table whose concepts and marks are checked, and whose images are still only names."""

    file: Location
    images: tuple[str, ...]
    places: tuple[str, ...]  # where the table first names each
    concepts: tuple[str, ...]
    shown: NDArray[np.bool_]  # images x concepts
    known: NDArray[np.bool_]  # images x concepts
    unanswered: tuple[tuple[str, str], ...] = ()  # the image and concept of rows with no answer

    def on(self, splits: Iterable[Rows | None], images: Images) -> ConceptLabels:
        """Its answers for the images of every split. Each image that it names must be DATA's."""
        held = [rows for rows in splits if rows]
        positions = find_images(self.images, held, images, self.file.parent)
        if len(unknown := np.flatnonzero(positions < 0)):
            raise InputError(
                f"{self.places[unknown[0]]}: the data set has no image "
                f"{self.images[unknown[0]]!r} ({len(unknown):,} of the table's "
                f"{len(self.images):,} images are unknown). Name images as in "
                f"{images.name(int(held[0].positions[0]))!r}, or by their paths from the table."
            )
        # One image may be written in several ways.
        distinct, image_of = np.unique(positions, return_inverse=True)
        shown, absent = np.zeros((2, len(distinct), len(self.concepts)), bool)
        np.logical_or.at(shown, image_of, self.shown)
        np.logical_or.at(absent, image_of, self.known & ~self.shown)
        for image, concept in np.argwhere(shown & absent)[:1]:
            row = np.flatnonzero(image_of == image)[-1]
            raise _contradiction(self.places[row], self.images[row], self.concepts[concept])
        return _labels(distinct, self.concepts, shown, shown | absent, held, images)


def read_concept_labels(
    where: Where, problem: Problem, options: DataOptions | None = None
) -> ConceptLabels:
    """A table's answers for the images of every split."""
    chosen = problem.concepts.origin != "list"
    table = read_label_table(where, problem.concepts.names, options, ignore_unknown=chosen)
    return table.on((problem.train, problem.val, problem.test), problem.images)


def with_label_file(problem: Problem, where: Where | None, options: DataOptions) -> Problem:
    return with_labels(
        problem, None if where is None else read_concept_labels(where, problem, options)
    )


def of_validation(labels: ConceptLabels, val: Rows, file: Where, images: Images) -> ConceptLabels:
    used = labels.only(val.positions)
    if not len(used.positions):
        raise InputError(
            f"{file} labels no validation image, and the audit uses only those. "
            f"Label some, such as {images.name(int(val.positions[0]))!r}."
        )
    if len(used.positions) < len(labels.positions):
        counts = len(used.positions), len(labels.positions)
        log.info("%s of the %s labelled images are validation images.", *counts)
    return used


def labels_of_taught(
    taught: Taught, splits: Iterable[Rows | None], images: Images
) -> ConceptLabels:
    """The answers that a model keeps, for those of their images that DATA still has."""
    held = [rows for rows in splits if rows]
    names = list(dict.fromkeys(name for answers in taught.values() for name in answers))
    row_of = {name: row for row, name in enumerate(names)}
    shown, known = np.zeros((2, len(names), len(taught)), bool)
    for column, answers in enumerate(taught.values()):
        rows = [row_of[name] for name in answers]
        shown[rows, column], known[rows, column] = list(answers.values()), True
    positions = find_images(names, held, images, Location.of("."))  # The estimator keeps paths.
    if gone := [name for name, position in zip(names, positions, strict=True) if position < 0]:
        log.warning(
            "The data lacks %s that the model was taught with, so their answers are not used: %s.",
            counted(len(gone), "image"),
            some(gone, 3),
        )
    distinct, rows_used = np.unique(positions, return_index=True)
    return _labels(distinct, tuple(taught), shown[rows_used], known[rows_used], held, images)


def read_label_table(
    where: Where,
    names: Sequence[str],
    options: DataOptions | None = None,
    *,
    ignore_unknown: bool = False,
) -> LabelTable:
    """All that can be read and checked before any image is embedded.

    A concept that is not among `names` is an error, or with `ignore_unknown` a warning.
    """
    file = Location.of(where)
    sheets = read_sheets(file, _LONG, encoding=options.encoding if options else None)
    sheet = sheet_with(sheets, _LONG, ["image"])
    table = sheet.table(match_headers(sheet.header, _LONG))
    # A wide table may have a concept that is itself called "concept" or "attribute".
    others = {_key(name) for name in sheet.header if not match_headers([name], _LONG)}
    is_long = {"concept", "present"} <= set(map(_key, sheet.header)) or (
        "concept" in table.columns and not others & set(map(_key, names))
    )
    if is_long:
        if "present" not in table.columns:
            _refuse_unnamed_answers(sheet)
        columns = list(_long_cells(table, names, ignore_unknown))
    else:
        table, columns = _wide_cells(sheet, names, ignore_unknown)
    if not columns:
        raise InputError(
            f"{file} labels no concept. Beside the image column, give a `concept` column, or "
            f"a column for each concept, such as {some(map(repr, names[:1]))}."
        )
    images, image_of_row = _distinct(table.columns["image"])
    marks = np.full((len(images), len(columns)), _BLANK, np.int8)
    for at, (concept, rows, values) in enumerate(columns):
        marks[image_of_row[rows[values == _UNKNOWN]], at] = _UNKNOWN
        rows, values = rows[values >= _ABSENT], values[values >= _ABSENT]
        marks[image_of_row[rows], at] = values
        for row in rows[marks[image_of_row[rows], at] != values][:1]:
            raise _contradiction(table.place(row), images[image_of_row[row]], names[concept])
    if (marks < _ABSENT).all():
        raise InputError(
            f"{file} holds no answers. Write 1 where an image shows a concept, and 0 where not."
        )
    # A list of what is shown, or a grid of ticks, has no other way to say "absent".
    only_ticks = not (is_long and "present" in table.columns) and (marks != _ABSENT).all()
    marks[marks == _BLANK] = _ABSENT if only_ticks else _UNKNOWN
    places = tuple(map(table.place, _first_rows(image_of_row)))
    concepts = tuple(names[concept] for concept, _, _ in columns)
    unanswered = dict.fromkeys(
        (images[image], concepts[at])
        for at, (_, rows, _) in enumerate(columns if is_long else ())
        for image in image_of_row[rows][marks[image_of_row[rows], at] == _UNKNOWN]
    )
    shown, known = marks == _SHOWN, marks != _UNKNOWN
    return LabelTable(file, tuple(images), places, concepts, shown, known, tuple(unanswered))


def _labels(
    positions: NDArray[np.int64],
    concepts: tuple[str, ...],
    shown: NDArray[np.bool_],
    known: NDArray[np.bool_],
    splits: Sequence[Rows],
    images: Images,
) -> ConceptLabels:
    """Of the images that have an answer and are in a split. An unreadable one is in none."""
    in_a_split = np.isin(positions, np.concatenate([rows.positions for rows in splits]))
    used = np.flatnonzero(in_a_split & known.any(axis=1))
    names = tuple(map(images.name, positions[used].tolist()))
    return ConceptLabels(positions[used], concepts, shown[used], known[used], names)


def _contradiction(place: str, image: str, concept: str) -> InputError:
    return InputError(
        f"{place}: {image!r} is marked both as showing {concept!r} and as not showing it. "
        "Remove one of the rows."
    )


def _refuse_unnamed_answers(sheet: Sheet) -> None:
    """Without a `present` column every row says yes, which a column of answers would belie."""
    for name, cells in zip(sheet.header, sheet.cells, strict=True):
        if _key(name) not in {"", *map(_key, _OTHER_COLUMNS)} and not match_headers([name], _LONG):
            marks = set(map(_mark, pc.unique(cells).to_pylist()))
            if _ABSENT in marks and None not in marks:
                raise InputError(
                    f"{sheet.file} has no `present` column, but {name!r} holds yes and no. If "
                    "those are the answers, name it `present`, and otherwise remove it."
                )


def _long_cells(table: Table, names: Sequence[str], ignore_unknown: bool) -> Iterator[_Cells]:
    written, codes = _distinct(table.columns["concept"])
    marks = _marks(table, "present") if "present" in table.columns else np.full(len(table), _SHOWN)
    places = [table.place(row) for row in _first_rows(codes)]
    concepts = np.array(_concepts(written, names, places, ignore_unknown), np.int64)[codes]
    for concept in np.unique(concepts[concepts >= 0]):
        rows = np.flatnonzero(concepts == concept)
        yield int(concept), rows, marks[rows]


def _wide_cells(
    sheet: Sheet, names: Sequence[str], ignore_unknown: bool
) -> tuple[Table, list[_Cells]]:
    image, ours = match_headers(sheet.header, _IMAGE)["image"], set(map(_key, names))
    others = {"", *map(_key, _OTHER_COLUMNS)} - ours
    places = {n: at for at, n in enumerate(sheet.header) if at != image and _key(n) not in others}
    written = list(places)
    concepts = _concepts(written, names, [f"{sheet.file}, header"] * len(written), ignore_unknown)
    table = sheet.table({"image": image} | {f"column {n!r}": at for n, at in places.items()})
    rows = np.arange(len(table))
    return table, [
        (concept, rows, _marks(table, f"column {name!r}"))
        for concept, name in sorted(zip(concepts, written, strict=True))
        if concept >= 0
    ]


def _concepts(
    written: Sequence[str], names: Sequence[str], places: Sequence[str], ignore_unknown: bool
) -> list[int]:
    """The index of each phrase, whatever its case and punctuation, or -1 if it has none."""
    index = {_key(name): i for i, name in enumerate(names)} | {"": -1}
    exact = {name: i for i, name in enumerate(names)}
    found = [exact.get(name, index.get(_key(name), -1)) for name in written]
    unknown = [at for at, name in enumerate(written) if _key(name) not in index]
    if unknown and ignore_unknown and max(found) >= 0:
        log.warning(
            "%s: the model lacks %s of this table, whose labels are not used: %s.",
            places[unknown[0]],
            counted(len(unknown), "concept"),
            some(repr(written[at]) for at in unknown),
        )
    elif unknown:
        first, rest = written[unknown[0]], some(repr(written[at]) for at in unknown[1:])
        raise InputError(
            f"{places[unknown[0]]}: {first!r} is not one of the concepts. {suggest(first, names)} "
            f"Correct or remove it.{f' Also unknown: {rest}.' if rest else ''}"
        )
    return found


def _marks(table: Table, column: str) -> NDArray[np.int64]:
    written, codes = _distinct(table.columns[column])
    for text, row in zip(written, _first_rows(codes), strict=True):
        if _mark(text) is None:
            raise InputError(
                f"{table.place(row)}, {column}: {text!r} does not say whether the image shows the "
                "concept. Write 1 or 0, or leave the cell empty."
            )
    return np.array([_mark(text) for text in written], np.int64)[codes]


def _mark(text: str) -> int | None:
    if text.casefold() in _MARKS:
        return _MARKS[text.casefold()]
    try:
        return {0.0: _ABSENT, 1.0: _SHOWN}.get(float(text.replace(",", ".")))
    except ValueError:
        return None


def _distinct(column: pa.ChunkedArray) -> tuple[list[str], NDArray[np.int64]]:
    """A column's distinct texts in order of appearance, and each row's index among them."""
    distinct = pc.unique(column)
    return distinct.to_pylist(), pc.index_in(column, distinct).to_numpy().astype(np.int64)


def _first_rows(codes: NDArray[np.int64]) -> list[int]:
    return list(np.unique(codes, return_index=True)[1].tolist())


def _key(phrase: str) -> str:
    return "".join(words_of(unicodedata.normalize("NFC", phrase))) or phrase.strip()
