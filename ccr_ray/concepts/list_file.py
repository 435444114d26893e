"""A selection on disk: the concept list, and beside it the reasons."""

from __future__ import annotations

import dataclasses

from ccr_ray.concepts.selection import Decision, Selection
from ccr_ray.core.errors import InputError
from ccr_ray.io.formats import write_csv
from ccr_ray.io.storage import Location, Where
from ccr_ray.io.writing import writable_folder

_PREAMBLE = """\
# Phrases chosen by ccr-ray, under the classes whose training images show them.
# Edit freely: one phrase a line."""


def reasons_file(file: Location) -> Location:
    return file.parent / f"{file.name[: len(file.name) - len(file.suffix)]}-reasons.csv"


def new_list_file(out: Where, *, overwrite: bool) -> Location:
    """`out`, checked before any work that would then have nowhere to go."""
    file = Location.of(out)
    if file.suffix not in ("", ".txt"):
        raise InputError(f"The list is plain text, so --out {file} must end in .txt.")
    for target in (file, reasons_file(file)):
        if target.is_dir():
            raise InputError(f"{target} is a folder. Give --out the name of a file.")
        if target.exists() and not overwrite:
            raise InputError(f"{target} already exists. Choose another --out, or pass --overwrite.")
    writable_folder(file.parent)
    return file


def write_list(selection: Selection, file: Location) -> None:
    """The list is written last, so that its reasons are there whenever it is."""
    columns = [field.name for field in dataclasses.fields(Decision)]
    write_csv(reasons_file(file), columns, map(dataclasses.astuple, selection.decisions))
    sections = (
        "\n".join([f"{' '.join(name.split())}:", *phrases])
        for name, phrases in selection.by_class.items()
    )
    text = "\n\n".join([_PREAMBLE, *sections]) + "\n"
    file.write_bytes(text.encode(errors="backslashreplace"))
