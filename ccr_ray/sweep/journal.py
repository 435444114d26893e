"""Optuna's journal in one file, local or in an object store, that is only ever replaced whole."""

from __future__ import annotations

import json
from typing import Any

from optuna.storages.journal import BaseJournalBackend

from ccr_ray.core.errors import InputError
from ccr_ray.io.storage import Location


class AtomicJournal(BaseJournalBackend):
    """For one writer. Entries last from the next `commit`, all of them or none.

    Optuna's own file backend appends, which an object store cannot do, and which a kill or a full
    disk can leave half done. The format is the same, so that backend reads this file.
    """

    def __init__(self, file: Location) -> None:
        self._file = file
        self._lines = file.read_bytes().splitlines(keepends=True) if file.is_file() else []
        self._committed = len(self._lines)

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        try:
            return [json.loads(line) for line in self._lines[log_number_from:]]
        except ValueError as error:
            raise InputError(f"{self._file} is damaged: {error}. Restore it from a copy.") from None

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self._lines += [json.dumps(log, separators=(",", ":")).encode() + b"\n" for log in logs]

    def commit(self) -> None:
        if len(self._lines) > self._committed:
            self._file.write_bytes(b"".join(self._lines))
            self._committed = len(self._lines)
