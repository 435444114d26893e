"""The record of a review: a line of JSON for each action, on disk before the page is told."""

from __future__ import annotations

import hashlib
import json
import os

from ccr_ray.core.errors import InputError
from ccr_ray.io.storage import Location
from ccr_ray.method.model import Model
from ccr_ray.webapp.actions import ACTION, Action

JOURNAL = "review.jsonl"
_FORMAT_VERSION = 2  # Version 1 has no `put` in a rule.


class Journal:
    """For one writer, who holds the folder's lock."""

    def __init__(self, folder: Location, model: Model, source: Location) -> None:
        self.file, self.source = folder / JOURNAL, source
        digest = hashlib.sha256(json.dumps([model.classes, model.concepts]).encode())
        digest.update(model.weights.numpy().tobytes())
        head = {"format_version": _FORMAT_VERSION, "model": str(source), "of": digest.hexdigest()}
        if not self.file.exists():
            self.file.write_text(json.dumps(head) + "\n")
        # What follows the last line's end is a write that was cut short, and never confirmed.
        lines = self.file.read_bytes().split(b"\n")[:-1]
        self._size = sum(len(line) + 1 for line in lines)
        self.actions: list[Action] = []
        number = 1
        try:
            found = json.loads(lines[0])
            newer, other = found["format_version"] > _FORMAT_VERSION, found["of"] != head["of"]
            for number in range(2, 2 if newer or other else len(lines) + 1):
                self.actions.append(ACTION.validate_python(json.loads(lines[number - 1])))
        except (ValueError, LookupError, TypeError):
            raise InputError(
                f"{self.file}, line {number}, is damaged. Restore it, or choose another --out."
            ) from None
        if newer:
            raise InputError(f"{self.file} was written by a newer ccr-ray. Upgrade ccr-ray.")
        if other:
            raise InputError(
                f"{folder} holds the review of another model, {found.get('model')}. Review that "
                "model to continue, or choose another --out."
            )

    def append(self, action: Action) -> None:
        """If this raises, the journal is as it was."""
        line = json.dumps(action.model_dump()).encode() + b"\n"
        # By name each time, so that a folder which was deleted meanwhile is noticed.
        with open(self.file.path, "r+b", buffering=0) as file:
            try:
                file.truncate(file.seek(self._size))
                written = 0
                while written < len(line):
                    written += file.write(line[written:])
                os.fsync(file.fileno())
            except OSError:
                file.truncate(self._size)
                raise
        self._size += len(line)
        self.actions.append(action)
