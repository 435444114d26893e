"""Writing an output folder, so that a failure leaves the earlier results as they were."""

from __future__ import annotations

import dataclasses
import json
import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ccr_ray.core.errors import InputError
from ccr_ray.io.formats import write_csv
from ccr_ray.io.storage import Location, Where

_PLAN = ".replacement.json"  # each file of a replacement -> its temporary name, or null to remove

Row = Mapping[str, Any]


def writable_folder(where: Where) -> Location:
    """The folder, after a test write, so that no work is started that could not be saved."""
    folder = Location.of(where)
    probe = folder.temporary()
    try:
        probe.write_bytes(b"")
        probe.remove()
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"Cannot write to {folder}: {cause}. Give another --out.") from None
    return folder


def new_file(
    where: Where, suffixes: Sequence[str], *, overwrite: bool, flag: str = "--out"
) -> Location:
    """The file that `flag` names, checked before any work is done for it."""
    file = Location.of(where)
    if file.is_dir():
        raise InputError(f"{file} is a folder. Give {flag} the name of a file.")
    if file.suffix not in suffixes:
        raise InputError(f"{flag} {file} must end in {' or '.join(filter(None, suffixes))}.")
    if file.exists() and not overwrite:
        raise InputError(f"{file} already exists. Choose another {flag}, or pass --overwrite.")
    writable_folder(file.parent)
    return file


@contextmanager
def replacing(folder: Location) -> Iterator[Location]:
    """`folder`, in which all the files written or removed in the block change together, or none.

    Reads in the block see the old files, and files that it does not touch stay. The new ones are
    written under temporary names, and then a plan that lists them. Writing the plan commits
    them: a failure before it changes nothing, and `finish_replacing` completes the work after it.
    """
    if folder.pending is not None:
        yield folder
        return
    pending: dict[str, bytes | None] = {}
    yield dataclasses.replace(folder, pending=pending)

    finish_replacing(folder)
    plan: dict[str, str | None] = {}
    try:
        for path, content in pending.items():
            file = folder / (name := posixpath.relpath(path, folder.path))
            if file.local and file.is_dir():
                raise InputError(f"Cannot write {file}, which is a folder. Move it away.")
            plan[name] = None
            if content is not None:
                plan[name] = (staged := file.parent.temporary()).name
                staged.write_bytes(content)
        (folder / _PLAN).write_text(json.dumps(plan))
    except BaseException as error:
        if not (folder / _PLAN).is_file():
            for name, temporary in plan.items():
                if temporary:
                    ((folder / name).parent / temporary).remove()
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, error.strerror, str(folder)) from None
        raise
    finish_replacing(folder)


def finish_replacing(folder: Location) -> None:
    """Complete a replacement whose plan is written. Several processes may do so at once."""
    if not (folder / _PLAN).is_file():
        return
    with suppress(FileNotFoundError):  # Another process has just completed it.
        for name, temporary in json.loads((folder / _PLAN).read_bytes()).items():
            file = folder / name
            if not _real(file.parent).is_relative_to(_real(folder)):
                raise InputError(f"{folder / _PLAN} names {name}, outside its folder. Delete it.")
            if temporary:
                _move(file.parent / posixpath.basename(temporary), file)
            else:
                file.remove()
    (folder / _PLAN).remove()


def _real(folder: Location) -> Path:
    return folder.local.resolve() if folder.local else Path(folder.path)


def _move(source: Location, target: Location) -> None:
    with suppress(FileNotFoundError):  # It has been moved already.
        if source.local:
            os.replace(source.path, target.path)
        else:
            target.write_bytes(source.read_bytes())
            source.remove()


def write_table(file: Location, rows: Sequence[Row]) -> None:
    """A CSV file with a column for every key of `rows`."""
    columns = list({key: None for row in rows for key in row})
    write_csv(file, columns, ([*map(row.get, columns)] for row in rows))
