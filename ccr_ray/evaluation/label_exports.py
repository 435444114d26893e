"""Concept labels that are not published as a table: CUB's, CelebA's and Label Studio's JSON."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ccr_ray.core.errors import InputError
from ccr_ray.data.delimited import names_image
from ccr_ray.data.tables import Sheet
from ccr_ray.data.text import parse_json, read_text
from ccr_ray.io.storage import Location

ANNOTATION = "annotation_id"  # the column by which Label Studio's tables are known
_CUB_LINE = re.compile(r"\s*\d+\s+\d+\s+[01]\s+[1-4]\s")
_NOT_VISIBLE = 1  # CUB's lowest certainty


def read_export(file: Location, encoding: str | None) -> Sheet | None:
    """The file as a table with a column for each attribute, or None if it is in no such format."""
    if file.suffix not in (".txt", ".json"):
        return None
    text = read_text(file, encoding=encoding)
    if file.suffix == ".json":
        is_export = re.match(r"\s*\[", text) and re.search(f'"(from_name|{ANNOTATION})"', text)
        return _label_studio(file, parse_json(text, file)) if is_export else None
    return _cub(file, text) if _CUB_LINE.match(text) else _celeba(file, text)


def sheet_of(file: Location, columns: Collection[tuple[str, Any]], lines: Any, unit: str) -> Sheet:
    cells = tuple(pa.chunked_array([pa.array(c, pa.string())]) for _, c in columns)
    header = tuple(name for name, _ in columns)
    return Sheet(file, header, cells, np.asarray(lines, np.int64), unit)


def _cub(file: Location, text: str) -> Sheet:
    """Each line is an image's number, an attribute's, 0 or 1, a certainty, and a time."""
    images, attributes = _numbered(file, "images.txt"), _numbered(file, "attributes.txt")
    try:  # Some lines of the published file have a stray sixth field.
        image, attribute, present, certainty = np.loadtxt(
            io.StringIO(text), np.int64, usecols=range(4), ndmin=2
        ).T
    except ValueError as error:
        raise InputError(f"{file} is not whole: {error}. Fetch the file again.") from None
    (rows, row_of), (columns, column_of) = (
        np.unique(numbers, return_inverse=True) for numbers in (image, attribute)
    )
    for used, names, listing in ((rows, images, "images"), (columns, attributes, "attributes")):
        for number in sorted(set(used.tolist()) - set(names))[:1]:
            raise InputError(
                f"{file} uses the number {number}, which {listing}.txt lacks. Use files from one "
                "release of the data set."
            )
    marks = np.full((len(columns), len(rows)), 2, np.int8)
    marks[column_of, row_of] = np.where(certainty == _NOT_VISIBLE, 2, present != 0)
    cells = map(pa.array(["0", "1", "?"]).take, marks)
    named = zip((attributes[column] for column in columns), cells, strict=True)
    paths = [f"images/{images[row]}" for row in rows]
    return sheet_of(file, [("image", paths), *named], rows, "image")


def _numbered(labels: Location, name: str) -> dict[int, str]:
    """One of CUB's lists. `attributes.txt` unpacks beside the data set's folder, and not in it."""
    for folder in (labels.parent, labels.parent.parent, labels.parent.parent.parent):
        if (folder / name).is_file():
            lines = re.findall(r"^\s*(\d+)\s+(.*\S)", read_text(folder / name), re.MULTILINE)
            return {int(number): text for number, text in lines}
    raise InputError(
        f"{labels} numbers its images and attributes as CUB-200-2011 does, but there is no {name} "
        "in its folder or the two above. Copy that file beside it."
    )


def _celeba(file: Location, text: str) -> Sheet | None:
    """A count, the attributes' names, then an image and its values a line, with spaces between."""
    if not re.match(r"\s*\d+ *\n", text):
        return None
    lines = {n: line.split() for n, line in enumerate(text.split("\n"), 1) if line.strip()}
    numbers = list(lines)[2:]
    if not numbers or not names_image(lines[numbers[0]][0]):
        return None
    header = ["image", *lines[list(lines)[1]]]
    for number in numbers:
        if len(lines[number]) != len(header):
            raise InputError(
                f"{file}, line {number}: expected an image and {len(header) - 1} values. Correct "
                "the line, or fetch the file again."
            )
    columns = zip(*map(lines.__getitem__, numbers), strict=True)
    return sheet_of(file, list(zip(header, columns, strict=True)), numbers, "line")


def _label_studio(file: Location, tasks: Sequence[Any]) -> Sheet:
    """The full JSON or JSON-MIN, as the CSV export has it: a row for each annotation."""
    try:
        rows = [(item, row) for item, task in enumerate(tasks, 1) for row in _annotations(task)]
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{file} is not laid out as Label Studio's export ({error!r}). Export it again."
        ) from None
    header = dict.fromkeys(name for _, row in rows for name in row)
    cells = [(name, [_cell(row.get(name)) for _, row in rows]) for name in header]
    return sheet_of(file, cells, [item for item, _ in rows], "item")


def _annotations(task: Any) -> Iterator[dict[str, Any]]:
    if "annotations" not in task:
        yield dict(task)
        return
    images = {key: value for key, value in task["data"].items() if names_image(str(value))}
    done = [each for each in task["annotations"] if not each.get("was_cancelled")]
    if not done:
        yield (images or task["data"]) | {ANNOTATION: ""}
    for annotation in done:
        row = (images or task["data"]) | {ANNOTATION: "done"}
        for result in annotation["result"]:
            if ticked := result["value"].get("choices"):
                name = str(result["from_name"])
                row[name] = ticked[0] if len(ticked) == 1 else {"choices": ticked}
        yield row


def _cell(value: Any) -> str:
    return "" if value is None else value.strip() if isinstance(value, str) else json.dumps(value)
