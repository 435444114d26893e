"""The two-column list files of the benchmarks, and files of class names."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from ccr_ray.core.errors import InputError
from ccr_ray.data.limits import MAX_CONCEPT_FILE_BYTES
from ccr_ray.data.listing import find
from ccr_ray.data.names import check_class_count, distinct_classes
from ccr_ray.data.text import read_text
from ccr_ray.io.storage import Location

TEXT = r"\S.*?"
NUMBER = r"[0-9]{1,9}"


@dataclass(frozen=True)
class Pairs:
    file: Location
    left: pa.Array
    right: pa.Array
    lines: pa.Array  # from 0

    def place(self, row: int) -> str:
        return f"{self.file}, line {self.lines[row].as_py() + 1}"

    def look_up(self, keys: pa.Array, known: pa.Array, complaint: str) -> pa.Array:
        """Where each of `keys`, one a line of this file, stands among `known`."""
        index = pc.index_in(keys, known)
        if index.null_count:
            row = pc.index(index.is_null(), True).as_py()
            raise InputError(
                f"{self.place(row)}: {keys[row].as_py()} {complaint}. "
                "Use list files from one release of the data set."
            )
        return index

    def check_unique(self, keys: pa.Array) -> None:
        if len(pc.unique(keys)) < len(keys):
            first = pc.index_in(keys, keys).to_numpy()
            row = next(row for row, earlier in enumerate(first) if earlier != row)
            raise InputError(f"{self.place(row)}: {keys[row].as_py()} is listed twice. Remove one.")


def read_pairs(file: Location, left: str, right: str, *, example: str) -> Pairs:
    """The lines of `file` as two fields with white space between. Blank lines are skipped."""
    lines = pc.split_pattern(pa.array([read_text(file)], pa.string()), "\n").flatten()
    lines = pc.utf8_trim_whitespace(lines)
    numbers = pc.indices_nonzero(pc.not_equal(lines, ""))
    lines = lines.take(numbers)
    fields = pc.extract_regex(lines, rf"^(?P<left>{left})\s+(?P<right>{right})$")
    pairs = Pairs(file, fields.field("left"), fields.field("right"), numbers)
    if fields.null_count:
        row = pc.index(fields.is_null(), True).as_py()
        raise InputError(
            f"{pairs.place(row)}: expected a line such as {example!r}, not "
            f"{lines[row].as_py()[:80]!r}. Correct it, or fetch the file again."
        )
    return pairs


def read_class_names(
    folders: Iterable[Location], prefix: str = "", *, encoding: str | None = None
) -> tuple[str, ...]:
    """The names in a classes.txt, one a line in label order, or none without such a file."""
    names = ("classes.txt", "classnames.txt", "class_names.txt")
    file = find(folders, *(prefix + name for name in names), *names)
    if file is None:
        return ()
    lines = read_text(file, encoding=encoding, max_bytes=MAX_CONCEPT_FILE_BYTES).split("\n")
    classes = distinct_classes([line for line in lines if line.strip()])
    check_class_count(len(classes), file)
    return classes


def name_labels(labels: pa.ChunkedArray, classes: tuple[str, ...], file: object) -> pa.ChunkedArray:
    """Whole-number labels as class names, or as their digits where no names are known.

    A negative label, by which published test sets withhold theirs, becomes null.
    """
    labels = pc.if_else(pc.less(labels.cast(pa.int64()), 0), None, labels)
    if not classes:
        return labels.cast(pa.string())
    if (highest := pc.max(labels).as_py() or 0) >= len(classes):
        raise InputError(
            f"{file}, row {pc.index(labels, highest).as_py()}: the label is {highest}, but only "
            f"{len(classes):,} classes are named. Labels count from 0; name every class."
        )
    return pa.chunked_array([pa.array(classes, pa.string())]).take(labels)
