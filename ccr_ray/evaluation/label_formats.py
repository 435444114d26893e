"""The formats of concept-label files: which columns are concepts, and what their cells mean."""

from __future__ import annotations

import io
import json
import math
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa

from ccr_ray.core.errors import InputError, some
from ccr_ray.core.options import DataOptions
from ccr_ray.data.listing import names_image
from ccr_ray.data.names import split_named, words_of
from ccr_ray.data.tables import Sheet, match_headers, read_sheets
from ccr_ray.data.text import parse_json, read_text
from ccr_ray.io.storage import Location

YES, NO, MINUS_ONE, BLANK, UNKNOWN = 1, 0, -1, -2, -3  # the marks that a cell can hold
_MARKS = {
    **dict.fromkeys(("true", "t", "yes", "y", "x", "✓", "present"), YES),
    **dict.fromkeys(("false", "f", "no", "n", "absent"), NO),
    **dict.fromkeys(("na", "n/a", "#n/a", "nan", "null", "none", "?", "skip", "unsure"), UNKNOWN),
    **{"unknown": UNKNOWN, "": BLANK},
}
_HEADERS = {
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
_MOST_CATEGORIES = 30  # A column with more values holds names or free text.
# Label Studio's exports have this column, these generic names for choices, and these prefixes.
_ANNOTATION = "annotation_id"
_CHOICES = re.compile(r"(choice|concept|attribute|tag|feature|label)s?")
_UPLOADED = re.compile(r"^/data/(upload/\d+/([0-9a-f]{8}-)?|local-files/\?d=)")


@dataclass(frozen=True)
class Column:
    """What a table says about one concept."""

    concept: str
    place: str  # where the table names the concept, to begin a message
    marks: pd.Series  # indexed by the table's rows
    category: str = ""  # where the concept is one value of a column


@dataclass
class Columns:
    table: Sheet
    images: list[str]  # of each row
    is_long: bool = False  # It has a row for each pair of an image and a concept.
    has_annotators: bool = False  # Several people may have labelled one image.
    concepts: list[Column] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # columns of numbers or of free text


def read_columns(
    source: Location | Sheet, names: Collection[str], classes: Collection[str], options: DataOptions
) -> Columns:
    """`names` are the wanted concepts, if known. A column of `classes` is not a concept."""
    sheets = [source] if isinstance(source, Sheet) else _sheets(source, options.encoding)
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
    long = match_headers(sheet.header, _HEADERS) | {"image": image}
    # A wide table may have a concept that is itself called "concept" or "attribute".
    rest = {key(name) for at, name in enumerate(sheet.header) if at not in long.values()}
    is_wide = "concept" not in long or _ANNOTATION in sheet.header or rest & wanted
    if {"concept", "present"} <= keys or not is_wide:
        return _long(sheet, long)
    flags = (options.label_column, options.split_column, options.group_column)
    return _wide(sheet, image, wanted, set(map(key, classes)), {key(f) for f in flags if f})


def key(phrase: str) -> str:
    """The same for two spellings that differ only in case, spacing or punctuation."""
    return "".join(words_of(unicodedata.normalize("NFC", phrase))) or phrase.strip()


def image_column(sheet: Sheet, named: str | None) -> int | None:
    """The column that --path-column names, or else the likeliest column of file names."""
    if named and (given := match_headers(sheet.header, {"image": [named]})):
        return given["image"]
    starts = ([cell for cell in cells[:20].to_pylist() if cell] for cells in sheet.cells)
    files = [at for at, start in enumerate(starts) if start and all(map(names_image, start))]
    places = files or range(len(sheet.header))
    usual = match_headers([sheet.header[at] for at in places], _HEADERS).get("image")
    if usual is None and len(files) > 1:
        raise InputError(
            f"{sheet.file} has several columns of images: "
            f"{some(repr(sheet.header[at]) for at in files)}. Name the one to use `image`."
        )
    return next(iter(files), None) if usual is None else places[usual]


def sheet_of(file: Location, frame: pd.DataFrame, unit: str) -> Sheet:
    """A data frame as text, as a file would hold it. Its index numbers the rows for messages."""
    texts = (column.astype("string").fillna("").str.strip() for _, column in frame.items())
    cells = tuple(pa.chunked_array([text.tolist()], pa.string()) for text in texts)
    return Sheet(file, tuple(map(str, frame.columns)), cells, np.asarray(frame.index), unit)


def _long(sheet: Sheet, places: dict[str, int]) -> Columns:
    """A row for each image and concept. Without a `present` column, every row is a yes."""
    table = sheet.select(places)
    if "present" in places:
        marks = _checked_marks(table, "present")
    else:
        marks = pd.Series(YES, range(len(table)))
        for at, name in enumerate(sheet.header):
            other = _marks(sheet.cells[at].to_pandas())
            says_no = other.notna().all() and other.isin([NO, MINUS_ONE]).any()
            if says_no and at not in places.values() and _may_be_concept(name):
                raise InputError(
                    f"{sheet.file} has no `present` column, but {name!r} holds yes and no. If "
                    "those are the answers, name it `present`, and otherwise remove it."
                )
    groups = marks.groupby(table.columns["concept"].to_pandas(), sort=False)
    concepts = [Column(_readable(c), table.place(own.index[0]), own) for c, own in groups if c]
    return Columns(table, table.values("image"), is_long=True, concepts=concepts)


def _wide(
    sheet: Sheet, image: int, wanted: set[str], classes: set[str], flagged: set[str]
) -> Columns:
    """A row for each image. A column holds yes and no, categories, or ticked choices."""
    exported = match_headers(sheet.header, {_ANNOTATION: [_ANNOTATION]})
    headers = {
        f"column {name!r}": at
        for at, name in enumerate(sheet.header)
        if at != image and key(name) not in flagged
        if key(name) in wanted
        or _may_be_concept(name)
        or (exported and _CHOICES.fullmatch(key(name)))
    }
    table, place = sheet.select({"image": image} | exported | headers), f"{sheet.file}, header"
    found = Columns(table, table.values("image"), has_annotators=bool(exported))
    unseen = pd.Series(False, range(len(table)))  # rows that nobody has annotated
    if exported:
        found.images = [unquote(_UPLOADED.sub("", name)) for name in found.images]
        unseen = table.columns[_ANNOTATION].to_pandas() == ""
    for column, at in headers.items():
        name, cells = _readable(sheet.header[at]), table.columns[column].to_pandas()
        marks = _marks(cells)
        words, answers = marks.isna().sum(), marks.isin([YES, NO, MINUS_ONE]).sum()
        if key(name) in wanted or (answers > words and (marks.eq(YES).any() or not words)):
            said = _checked_marks(table, column).mask(unseen, UNKNOWN)
            found.concepts.append(Column(name, place, said))
            continue
        folded = cells.map({text: _category(text) for text in cells.unique()})
        is_value = ~marks.isin([BLANK, UNKNOWN]) | (folded == "none")  # as in "coat: none"
        values = sorted(cells[is_value].groupby(folded).first(), key=str.casefold)
        is_generic = _CHOICES.fullmatch(key(name))
        if not words or _are_images_splits_or_classes(values, classes):
            continue
        if cells.str.startswith('{"choices"').any() or (exported and is_generic):
            ticked = list(map(_ticked, cells))
            for choice in sorted(set().union(*ticked)):  # A choice that is not ticked is a no.
                said = pd.Series([int(choice in own) for own in ticked]).mask(unseen, UNKNOWN)
                concept = _readable(choice if is_generic else f"{name}: {choice}")
                found.concepts.append(Column(concept, place, said, choice))
        elif any(key(name + v) in wanted for v in values) or _are_categories(values, sum(is_value)):
            for value in values:
                said = marks.mask(is_value, folded.eq(_category(value)).astype(int))
                found.concepts.append(Column(f"{name}: {_readable(value)}", place, said, value))
        else:
            found.unread.append(sheet.header[at])
    return found


def _may_be_concept(header: str) -> bool:
    return not _NOT_CONCEPTS.fullmatch(" ".join(words_of(header)))


def _are_images_splits_or_classes(values: Sequence[str], classes: set[str]) -> bool:
    named = (key(value) in classes or split_named(value) or names_image(value) for value in values)
    return 2 * sum(map(bool, named)) > len(values)


def _are_categories(values: Sequence[str], cells: int) -> bool:
    are_numbers = all(re.fullmatch(r"[-+\d.,eE]+", v) and re.search(r"\d", v) for v in values)
    return 1 < len(values) <= min(_MOST_CATEGORIES, cells - 1) and not are_numbers


def _category(text: str) -> str:
    """The same for two spellings of a category. Unlike `key`, it keeps "A+" and "A-" apart."""
    return _readable(unicodedata.normalize("NFKC", text)).casefold().rstrip(".")


def _ticked(text: str) -> set[str]:
    try:
        return set(map(str, json.loads(text)["choices"]))
    except (ValueError, TypeError, KeyError):  # Label Studio exports a single choice as bare text.
        return {text} - {""}


def _checked_marks(table: Sheet, column: str) -> pd.Series:
    marks = _marks(cells := table.columns[column].to_pandas())
    if marks.hasnans:
        row = marks.isna().argmax()
        raise InputError(
            f"{table.place(row)}, {column}: {cells[row][:40]!r} does not say whether the image "
            "shows the concept. Write 1 or 0, or leave the cell empty. If the column is not a "
            "concept, remove it."
        )
    return marks


def _marks(cells: pd.Series) -> pd.Series:
    """Each cell's mark, or NaN where its text is not one."""
    numbers, texts = cells.factorize()
    return pd.Series(np.array([_mark(text) for text in texts], np.float32)[numbers])


def _mark(text: str) -> float:
    text = unicodedata.normalize("NFKC", text).casefold()
    if text in _MARKS:
        return _MARKS[text]
    try:
        number = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return math.nan
    return number if number in (YES, NO, MINUS_ONE) else math.nan


def _readable(name: str) -> str:
    """A column's name as a phrase: "has_bill::hooked" becomes "has bill: hooked"."""
    name = unicodedata.normalize("NFC", name).replace("::", ": ").replace("_", " ")
    return " ".join(name.split())


def _sheets(file: Location, encoding: str | None) -> list[Sheet]:
    """The file's tables. Three published formats that are not tables are converted to one."""
    text = read_text(file, encoding=encoding) if file.suffix in (".txt", ".json") else ""
    if re.match(r"\s*\[", text) and re.search(f'"(from_name|{_ANNOTATION})"', text):
        return [_label_studio(file, parse_json(text, file))]
    if re.match(r"\s*\d+\s+\d+\s+[01]\s+[1-4]\s", text):
        return [_cub(file, text)]
    if (start := re.match(r"\s*\d+ *\n\s*.+\n\s*(\S+)", text)) and names_image(start[1]):
        return [_celeba(file, text)]
    return read_sheets(file, _HEADERS, encoding=encoding)


def _cub(file: Location, text: str) -> Sheet:
    """Each line has an image's number, an attribute's number, 0 or 1, a certainty and a time."""
    try:  # Some lines of the published file have a stray sixth field.
        fields = np.loadtxt(io.StringIO(text), np.int64, usecols=range(4), ndmin=2)
    except ValueError as error:
        raise InputError(f"{file} is damaged: {error}. Download it again.") from None
    image, attribute, present, certainty = fields.T
    visible = pd.Series(present).where(certainty != 1)  # The lowest certainty is "not visible".
    frame = visible.groupby([image, attribute]).last().unstack().astype("Int8").astype("string")
    frame.columns = _cub_names(file, "attributes.txt", frame.columns)
    paths = [f"images/{name}" for name in _cub_names(file, "images.txt", frame.index)]
    return sheet_of(file, frame.fillna("?").assign(image=paths), "image")


def _cub_names(file: Location, name: str, numbers: Sequence[int]) -> list[str]:
    """Look `numbers` up in one of CUB's lists. attributes.txt unpacks beside the data set."""
    folders = (file.parent, file.parent.parent, file.parent.parent.parent)
    if not (lists := [folder / name for folder in folders if (folder / name).is_file()]):
        raise InputError(
            f"{file} numbers its images and attributes as CUB-200-2011 does, but there is no "
            f"{name} in its folder or the two above. Copy that file beside it."
        )
    names = dict(re.findall(r"^\s*(\d+)\s+(.*\S)", read_text(lists[0]), re.MULTILINE))
    if missing := [number for number in numbers if str(number) not in names]:
        raise InputError(
            f"{file} uses the number {missing[0]}, which {name} lacks. Use files from one release "
            "of the data set."
        )
    return [names[str(number)] for number in numbers]


def _celeba(file: Location, text: str) -> Sheet:
    """A count, a line of attribute names, and then a line for each image, split by spaces."""
    lines = [(n, line.split()) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    header, rows = ["image", *lines[1][1]], dict(lines[2:])
    if wrong := [number for number, cells in rows.items() if len(cells) != len(header)]:
        raise InputError(
            f"{file}, line {wrong[0]}: expected an image and {len(header) - 1} values. Correct "
            "the line, or download the file again."
        )
    return sheet_of(file, pd.DataFrame(rows.values(), list(rows), header), "line")


def _label_studio(file: Location, tasks: Sequence[Any]) -> Sheet:
    """The full JSON or JSON-MIN, laid out as the CSV export is: a row for each annotation."""
    try:
        rows = [(item, row) for item, task in enumerate(tasks, 1) for row in _annotations(task)]
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{file} is not laid out as Label Studio's export ({error!r}). Export it again."
        ) from None
    frame = pd.DataFrame([row for _, row in rows], [item for item, _ in rows], dtype=object)
    frame = frame.map(lambda cell: json.dumps(cell) if isinstance(cell, dict | list) else cell)
    return sheet_of(file, frame, "item")


def _annotations(task: Any) -> Iterator[dict[str, Any]]:
    if "annotations" not in task:  # JSON-MIN
        yield dict(task)
        return
    data = {name: cell for name, cell in task["data"].items() if names_image(str(cell))}
    done = [each for each in task["annotations"] if not each.get("was_cancelled")]
    for annotation in done or [{"result": []}]:
        row = (data or task["data"]) | {_ANNOTATION: "done" if done else ""}
        for result in annotation["result"]:
            if ticked := result["value"].get("choices"):
                row[str(result["from_name"])] = {"choices": ticked} if ticked[1:] else ticked[0]
        yield row
