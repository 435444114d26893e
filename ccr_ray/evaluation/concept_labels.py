"""Tables of which images show which concepts: a row a pair (long), or a column a concept (wide)."""

from __future__ import annotations

import contextlib
import itertools
import logging
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ccr_ray.core.concepts import ConceptLabels
from ccr_ray.core.errors import InputError, suggest
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import Images, Problem, Rows
from ccr_ray.data.names import some, words_of
from ccr_ray.data.tables import Sheet, Table, match_headers, read_sheets, sheet_with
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
    "present": ("present", "is_present", "shown", "shows", "value", "label"),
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
    **dict.fromkeys(("na", "n/a", "#n/a", "nan", "null", "none", "?"), _UNKNOWN),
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
    marks: NDArray[np.int8]  # images x concepts

    def on(self, val: Rows, others: Iterable[Rows | None], images: Images) -> ConceptLabels:
        """What it says of the validation images. Its other images are only checked to exist."""
        found = _positions(self.images, val, others, images)
        example = images.name(int(val.positions[0]))
        if unknown := [at for at, name in enumerate(self.images) if name not in found]:
            raise InputError(
                f"{self.places[unknown[0]]}: the data set has no image "
                f"{self.images[unknown[0]]!r} ({len(unknown):,} of the table's "
                f"{len(self.images):,} images are unknown). Name images as in {example!r}."
            )
        positions = np.array([found[name] for name in self.images], np.int64)
        used = np.isin(positions, val.positions)
        if not used.any():
            raise InputError(
                f"{self.file} labels no validation image, and the audit uses only those. "
                f"Label some, such as {example!r}."
            )
        if not used.all():
            log.info("%s of the %s labelled images are validation images.", used.sum(), len(used))
        marks = self.marks[used]
        # In a table that never marks a concept as absent, whatever is not marked is absent.
        known = marks != _UNKNOWN if (self.marks != _ABSENT).all() else marks >= _ABSENT
        return ConceptLabels(positions[used], self.concepts, marks == _SHOWN, known)


def read_concept_labels(
    where: Where, problem: Problem, options: DataOptions | None = None
) -> ConceptLabels:
    table = read_label_table(where, problem.concepts.names, options)
    return table.on(problem.val, (problem.train, problem.test), problem.images)


def read_label_table(
    where: Where, names: Sequence[str], options: DataOptions | None = None
) -> LabelTable:
    """All that can be read and checked before any image is embedded."""
    file = Location.of(where)
    sheets = read_sheets(file, _LONG, encoding=options.encoding if options else None)
    sheet = sheet_with(sheets, _LONG, ["image"])
    table = sheet.table(match_headers(sheet.header, _LONG))
    # A wide table may have a concept that is itself called "concept" or "attribute".
    strangers = [name for name in sheet.header if not match_headers([name], _LONG)]
    if "concept" in table.columns and not set(map(_key, strangers)) & set(map(_key, names)):
        columns = list(_long_cells(table, names))
    else:
        table, columns = _wide_cells(sheet, names)
    if not columns:
        raise InputError(
            f"{file} labels no concept. Beside the image column, give a `concept` column, or "
            f"a column for each concept, such as {names[0]!r}."
        )
    paths = pa.chunked_array([list(map(_path, table.values("image")))], pa.string())
    images, image_of_row = _distinct(paths)
    marks = np.full((len(images), len(columns)), _BLANK, np.int8)
    for at, (concept, rows, values) in enumerate(columns):
        marks[image_of_row[rows[values == _UNKNOWN]], at] = _UNKNOWN
        rows, values = rows[values >= _ABSENT], values[values >= _ABSENT]
        marks[image_of_row[rows], at] = values
        if (clash := marks[image_of_row[rows], at] != values).any():
            row = rows[clash][0]
            raise InputError(
                f"{table.place(row)}: {images[image_of_row[row]]!r} is marked both as showing "
                f"{names[concept]!r} and as not showing it. Remove one of the rows."
            )
    places = tuple(map(table.place, _first_rows(image_of_row)))
    concepts = tuple(names[concept] for concept, _, _ in columns)
    return LabelTable(file, tuple(images), places, concepts, marks)


def _long_cells(table: Table, names: Sequence[str]) -> Iterator[_Cells]:
    written, codes = _distinct(table.columns["concept"])
    marks = _marks(table, "present") if "present" in table.columns else np.full(len(table), _SHOWN)
    concepts = np.array(
        _concepts(written, names, [table.place(row) for row in _first_rows(codes)]), np.int64
    )[codes]
    for concept in np.unique(concepts[concepts >= 0]):
        rows = np.flatnonzero(concepts == concept)
        yield int(concept), rows, marks[rows]


def _wide_cells(sheet: Sheet, names: Sequence[str]) -> tuple[Table, list[_Cells]]:
    image, ours = match_headers(sheet.header, _IMAGE)["image"], set(map(_key, names))
    others = {"", *map(_key, _OTHER_COLUMNS)} - ours
    places = {n: at for at, n in enumerate(sheet.header) if at != image and _key(n) not in others}
    written = list(places)
    concepts = _concepts(written, names, [f"{sheet.file}, header"] * len(written))
    table = sheet.table({"image": image} | {f"column {n!r}": at for n, at in places.items()})
    rows = np.arange(len(table))
    return table, [
        (concept, rows, _marks(table, f"column {name!r}"))
        for concept, name in sorted(zip(concepts, written, strict=True))
    ]


def _concepts(written: Sequence[str], names: Sequence[str], places: Sequence[str]) -> list[int]:
    """The index of each phrase, whatever its case and punctuation, and -1 for an empty one."""
    index = {_key(name): i for i, name in enumerate(names)} | {"": -1}
    index |= {name: i for i, name in enumerate(names)}
    unknown = [at for at, name in enumerate(written) if _key(name) not in index]
    if unknown:
        first, rest = written[unknown[0]], some(repr(written[at]) for at in unknown[1:])
        raise InputError(
            f"{places[unknown[0]]}: {first!r} is not one of the concepts. {suggest(first, names)} "
            f"Correct or remove it.{f' Also unknown: {rest}.' if rest else ''}"
        )
    return [index.get(name, index[_key(name)]) for name in written]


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


def _positions(
    names: Sequence[str], val: Rows, others: Iterable[Rows | None], images: Images
) -> dict[str, int]:
    """The position of each name that the data set has."""
    wanted, found = set(names), {}
    end = 1 + max(int(rows.positions.max()) for rows in (val, *others) if rows)
    # Images in no split, such as unreadable ones, lie between those in one and after the last.
    with contextlib.suppress(IndexError):
        for position in itertools.chain(val.positions.tolist(), range(2 * end)):
            if (name := _path(images.name(position))) in wanted:
                found[name] = position
            if len(found) == len(wanted):
                break
    return found


def _distinct(column: pa.ChunkedArray) -> tuple[list[str], NDArray[np.int64]]:
    """A column's distinct texts in order of appearance, and each row's index among them."""
    distinct = pc.unique(column)
    return distinct.to_pylist(), pc.index_in(column, distinct).to_numpy().astype(np.int64)


def _first_rows(codes: NDArray[np.int64]) -> list[int]:
    return list(np.unique(codes, return_index=True)[1].tolist())


def _key(phrase: str) -> str:
    return "".join(words_of(unicodedata.normalize("NFC", phrase))) or phrase.strip()


def _path(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")
