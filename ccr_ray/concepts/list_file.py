"""Chosen phrases on disk: the concept list, and beside it the reasons."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from ccr_ray.core.errors import InputError
from ccr_ray.data.phrase_lists import list_text
from ccr_ray.io.storage import Location, Where
from ccr_ray.io.writing import replacing, writable_folder, write_table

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


def write_list(
    by_class: Mapping[str, Sequence[str]], file: Location, reasons: Sequence[Any] = ()
) -> None:
    """The phrases under their classes. `reasons` are dataclasses of one type, a row each."""
    with replacing(file.parent) as new:
        if reasons:
            write_table(
                reasons_file(new / file.name), [dataclasses.asdict(reason) for reason in reasons]
            )
        (new / file.name).write_text(list_content(by_class))


def list_content(by_class: Mapping[str, Sequence[str]]) -> str:
    return f"{_PREAMBLE}\n\n{list_text(by_class)}\n"
