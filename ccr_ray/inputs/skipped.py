"""The questions that a model's owner left unanswered. Its answers are in `Model.taught`."""

from __future__ import annotations

from ccr_ray.inputs.edits import Answers, Skipped
from ccr_ray.io.formats import read_versioned, write_json
from ccr_ray.io.storage import Location

_SKIPPED, _FORMAT_VERSION = "skipped.json", 1


def read_skipped(folder: Location) -> Skipped:
    if not (folder / _SKIPPED).is_file():
        return {}
    record = read_versioned(folder / _SKIPPED, kind="model", newest=_FORMAT_VERSION)
    return dict(record.get("skipped", {}))


def write_skipped(folder: Location, answers: Answers) -> None:
    images = {c: [image for image in said if said[image] is None] for c, said in answers.items()}
    if skipped := {concept: listed for concept, listed in images.items() if listed}:
        write_json(folder / _SKIPPED, {"format_version": _FORMAT_VERSION, "skipped": skipped})
    else:
        (folder / _SKIPPED).remove()  # It would be another model's.
