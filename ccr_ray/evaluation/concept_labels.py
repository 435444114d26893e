"""Concept labels: a table's answers, matched to the concepts and then to a data set's images."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.concepts import ConceptLabels, Taught
from ccr_ray.core.errors import InputError, some, suggest
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import Images, Rows
from ccr_ray.data.names import counted
from ccr_ray.data.ready import ReadyEmbeddings
from ccr_ray.data.tables import Sheet, read_sheets
from ccr_ray.embedding.store import Store
from ccr_ray.evaluation.image_names import AMBIGUOUS, find_images
from ccr_ray.evaluation.label_columns import (
    BLANK,
    HEADERS,
    MINUS_ONE,
    NO,
    UNKNOWN,
    YES,
    Column,
    distinct,
    key,
    read_columns,
)
from ccr_ray.evaluation.label_exports import read_export
from ccr_ray.inputs import sources
from ccr_ray.io.storage import Location, Where

log = logging.getLogger(__name__)

_MOST_CELLS = 2**30  # images x concepts, each of which takes a few bytes


@dataclass(frozen=True)
class LabelTable:
    """A table whose concepts and answers are checked, and whose images are still only names."""

    file: Location
    images: tuple[str, ...]
    places: tuple[str, ...]  # where the table first names each
    concepts: tuple[str, ...]
    shown: NDArray[np.bool_]  # images x concepts
    known: NDArray[np.bool_]  # images x concepts
    unanswered: tuple[tuple[str, str], ...] = ()  # the image and concept of rows with no answer
    warnings: tuple[str, ...] = ()

    def on(self, splits: Iterable[Rows | None], images: Images) -> ConceptLabels:
        """Its answers for the images of every split.

        An image that DATA lacks may be misspelt, unless the table also names every one that it has.
        """
        held = [rows for rows in splits if rows]
        positions = find_images(self.images, held, images, self.file.parent)
        everything = np.concatenate([rows.positions for rows in held])
        unknown = np.flatnonzero(positions < 0)
        if len(unknown) and (AMBIGUOUS in positions or not np.isin(everything, positions).all()):
            row = unknown[positions[unknown].argmin()]
            problem = (
                "cannot be told from another image"
                if positions[row] == AMBIGUOUS
                else "is not in the data set"
            )
            raise InputError(
                f"{self.places[row]}: {self.images[row]!r} {problem} "
                f"({len(unknown):,} of the table's {len(self.images):,} images were not found). "
                f"Name images as in {images.name(int(everything[0]))!r}, or by their paths from "
                "the table's folder, and remove the rows of other images."
            )
        found = np.flatnonzero(
            np.isin(positions, everything)
        )  # An unreadable image is in no split.
        return self.at(found, positions[found], images.name)

    def of_source(self, source: sources.Source) -> ConceptLabels:
        """The same for DATA that need not be embedded yet."""
        if isinstance(source, ReadyEmbeddings):
            return self.on(source.splits.values(), sources.NoImages.of(source))
        manifest = source.manifest if isinstance(source, Store) else source
        splits = sources.labels_by_split(manifest, np.ones(len(manifest), bool))
        return self.on(splits.values(), sources.ManifestImages(manifest))

    def at(
        self, rows: NDArray[np.int64], positions: NDArray[np.int64], name: Callable[[int], str]
    ) -> ConceptLabels:
        """The answers for its images `rows`, which are at `positions`. Several may share one."""
        merged, image_of = np.unique(positions, return_inverse=True)
        shown, absent = np.zeros((2, len(merged), len(self.concepts)), bool)
        np.logical_or.at(shown, image_of, self.shown[rows])
        np.logical_or.at(absent, image_of, (self.known & ~self.shown)[rows])
        for image, concept in np.argwhere(shown & absent)[:1]:
            row = rows[image_of == image][-1]
            raise _contradiction(self.places[row], self.images[row], self.concepts[concept])
        used = (shown | absent).any(axis=1)
        names = tuple(map(name, merged[used].tolist()))
        return ConceptLabels(
            merged[used], self.concepts, shown[used], (shown | absent)[used], names
        )


def read_label_table(
    where: Where | Sheet,
    names: Sequence[str] | None,
    options: DataOptions | None = None,
    *,
    ignore_unknown: bool = False,
    classes: Collection[str] = (),
    quiet: bool = False,
) -> LabelTable:
    """All that can be read and checked before any image is embedded.

    Without `names`, the table's own concepts are taken, less any column of `classes`. A concept
    that is not among `names` is an error, or with `ignore_unknown` a warning. Warnings are logged
    unless it is `quiet`.
    """
    options = options or DataOptions()
    sheets = [where] if isinstance(where, Sheet) else _sheets(Location.of(where), options.encoding)
    read = read_columns(sheets, names or (), classes, options)
    file, warnings = read.table.file, []
    if read.unread:
        warnings.append(
            f"{file.name}: these columns hold numbers or free text, so they are not read as "
            f"concepts: {some(map(repr, read.unread), 10)}."
        )
    concepts, columns = _named(read.concepts, names, ignore_unknown, warnings)
    images, image_of, first_rows = distinct(read.images)
    if len(images) * len(concepts) > _MOST_CELLS:
        raise InputError(
            f"{file} has {len(images):,} images and {len(concepts):,} concepts, and their product "
            f"may be at most {_MOST_CELLS:,}. Keep fewer of either."
        )
    said = {mark for column in read.concepts for mark in np.unique(column.marks).tolist()}
    # Categories and ticks say no without writing it, so they do not show what −1 stands for.
    has_zeros = any(NO in column.marks for column in read.concepts if not column.value)
    if has_zeros and MINUS_ONE in said:
        warnings.append(f"{file.name} also has 0 for no, so -1 is read as unknown.")
    yes, no, unsure, asked = np.zeros((4, len(images), len(concepts)), bool)
    for at, column in columns:
        marks = np.where(column.marks == MINUS_ONE, UNKNOWN if has_zeros else NO, column.marks)
        image = image_of[column.rows]
        asked[image, at] = True
        for flags, mark in ((yes, YES), (no, NO), (unsure, UNKNOWN)):
            flags[image[marks == mark], at] = True
        clashes = column.rows[(marks > BLANK) & yes[image, at] & no[image, at]]
        for row in () if read.by_annotators else clashes[-1:]:
            raise _contradiction(read.table.place(row), images[image_of[row]], concepts[at])
    if disputed := int((yes & no).sum()):
        warnings.append(f"{file.name}: annotators disagree on {disputed:,} labels, now unknown.")
    known = (yes != no) | (~(yes | no | unsure) if options.blank_means_no else False)
    if not (yes != no).any():
        raise InputError(
            f"{file} holds no answers. Beside the image column, give a column for each concept, "
            "with 1 where an image shows it and 0 where it does not."
        )
    if not (known & ~yes).any() and not known.all():
        warnings.append(
            f"{file.name} never says no, and its {int((~known).sum()):,} blanks are read as "
            "unknown. If a blank means that the image lacks the concept, pass --blank-means-no."
        )
    for warning in () if quiet else warnings:
        log.warning("%s", warning)
    unanswered = np.argwhere(asked & ~known) if read.is_long else ()
    return LabelTable(
        file=file,
        images=tuple(images),
        places=tuple(map(read.table.place, first_rows)),
        concepts=concepts,
        shown=yes & known,
        known=known,
        unanswered=tuple((images[image], concepts[at]) for image, at in unanswered),
        warnings=tuple(warnings),
    )


def of_validation(labels: ConceptLabels, val: Rows, file: Where, images: Images) -> ConceptLabels:
    used = labels.only(val.positions)
    if not len(used.positions):
        raise InputError(
            f"{file} labels no validation image, and the audit uses only those. "
            f"Label some, such as {images.name(int(val.positions[0]))!r}."
        )
    return used


def labels_of_taught(
    taught: Taught, splits: Iterable[Rows | None], images: Images
) -> ConceptLabels:
    """The answers that a model keeps, for those of their images that DATA still has."""
    held = [rows for rows in splits if rows]
    names = tuple(dict.fromkeys(name for answers in taught.values() for name in answers))
    row_of = {name: row for row, name in enumerate(names)}
    shown, known = np.zeros((2, len(names), len(taught)), bool)
    for column, answers in enumerate(taught.values()):
        rows = [row_of[name] for name in answers]
        shown[rows, column], known[rows, column] = list(answers.values()), True
    here = Location.of(".")  # The estimator keeps paths.
    positions = find_images(names, held, images, here)
    if gone := [name for name, position in zip(names, positions, strict=True) if position < 0]:
        log.warning(
            "The data lacks %s that the model was taught with, so their answers are not used: %s.",
            counted(len(gone), "image"),
            some(gone, 3),
        )
    _, found, _ = np.intersect1d(
        positions, np.concatenate([rows.positions for rows in held]), return_indices=True
    )
    table = LabelTable(here, names, names, tuple(taught), shown, known)
    return table.at(found, positions[found], images.name)


def _sheets(file: Location, encoding: str | None) -> list[Sheet]:
    export = read_export(file, encoding)
    return [export] if export else read_sheets(file, HEADERS, encoding=encoding)


def _named(
    columns: Sequence[Column], names: Sequence[str] | None, lenient: bool, warnings: list[str]
) -> tuple[tuple[str, ...], list[tuple[int, Column]]]:
    """The labelled concepts, and each column with its index among them.

    A column matches a name whatever their case and punctuation. A category also matches by its
    value alone, where no other column has that value.
    """
    if names is None:
        first = {column.concept.casefold(): column.concept for column in reversed(columns)}
        names = list(dict.fromkeys(first[column.concept.casefold()] for column in columns))
    index = {key(name): at for at, name in enumerate(names)}
    index |= {name.casefold(): at for at, name in enumerate(names)}
    values, matched, unknown = Counter(key(column.value) for column in columns), [], []
    for column in columns:
        spellings = [column.concept.casefold(), key(column.concept)]
        spellings += [key(column.value)] * (bool(column.value) and values[key(column.value)] == 1)
        if found := [index[spelling] for spelling in spellings if spelling in index]:
            matched.append((found[0], column))
        else:
            unknown.append(column)
    # A published table has other categories, such as the hospital, which a list need not name.
    wrong = [column for column in unknown if not (lenient or column.value)] if matched else unknown
    if wrong:
        rest = some(repr(column.concept) for column in wrong[1:])
        raise InputError(
            f"{wrong[0].place}: {wrong[0].concept!r} is not one of the concepts. "
            f"{suggest(wrong[0].concept, names)} Correct or remove it."
            + f" Also unknown: {rest}."
            * bool(rest)
        )
    if unknown:
        warnings.append(
            f"{unknown[0].place}: the labels of {counted(len(unknown), 'concept')} are not used, "
            f"as the model lacks them: {some(repr(column.concept) for column in unknown)}."
        )
    place = {number: at for at, number in enumerate(sorted({number for number, _ in matched}))}
    return tuple(names[number] for number in place), [(place[n], column) for n, column in matched]


def _contradiction(place: str, image: str, concept: str) -> InputError:
    return InputError(
        f"{place}: {image!r} is marked both as showing {concept!r} and as not showing it. "
        "Remove one of the rows."
    )
