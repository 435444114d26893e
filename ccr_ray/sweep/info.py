"""`sweep.json`: what a sweep is of. Resuming compares it with what the command now asks."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import EncoderId, Problem
from ccr_ray.embedding.encoders.specs import differ
from ccr_ray.inputs.sources import fingerprint_of
from ccr_ray.io.formats import plain, read_versioned, write_json
from ccr_ray.io.storage import Location
from ccr_ray.method.config import TrainConfig
from ccr_ray.sweep.objectives import Objectives, named
from ccr_ray.sweep.space import Limits, Space

FORMAT_VERSION = 4
HEADER = "sweep.json"
_UNGROUPED = {"group_duplicates": False, "group_folders": False}  # as older sweeps were split


@dataclass(frozen=True, kw_only=True)
class SweepInfo:
    id: str  # names the study, and tags the MLflow runs
    created: float
    data: str  # no location here has its credentials
    concepts: str
    data_fingerprint: str
    concepts_fingerprint: str
    encoder: EncoderId
    options: DataOptions
    space: Space
    base: TrainConfig  # the recipe as it then was, so that a later ccr-ray resumes with the same
    study_storage: str | None
    trials: int  # this and the rest are those of the latest command
    limits: Limits
    tracking_uri: str
    # A sweep of format 1 has none of these. It keeps the models of its own front only, so it
    # goes on comparing objectives exactly.
    folds: int = 0  # of cross-validation
    rounded: bool = False  # whether objectives are compared at their resolutions
    hints_fingerprint: str | None = None  # of the classes that the phrases were written for
    key_fingerprint: str | None = None  # of the relevance key
    # A sweep of format 2 has neither of these, as concept labels taught it nothing.
    concept_labels: str | None = None
    labels_fingerprint: str | None = None

    @property
    def objectives(self) -> Objectives:
        return named(self.space.objectives, rounded=self.rounded)

    @property
    def _has_rules(self) -> bool:
        return bool(self.base.rule_size) or "rule_size" in {*self.space.fixed, *self.space.search}

    def write(self, folder: Location) -> None:
        content = plain(self) | {"space": self.space.written(), "notice": self.encoder.notice}
        write_json(folder / HEADER, {"format_version": FORMAT_VERSION} | content)

    @classmethod
    def read(cls, folder: Location) -> SweepInfo:
        content = read_versioned(folder / HEADER, kind="sweep", newest=FORMAT_VERSION)
        try:
            values: dict[str, Any] = {
                f.name: content[f.name] for f in dataclasses.fields(cls) if f.name in content
            }
            values["options"] = _UNGROUPED | values["options"]
            values["options"]["added_classes"] = tuple(values["options"].get("added_classes", ()))
            for name, kind in _NESTED.items():
                values[name] = kind(**values[name])
            return cls(**values)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{folder / HEADER} is damaged: {error!r}. Restore it.") from None

    def changed_inputs(self, problem: Problem) -> list[str]:
        """In words, which of the sweep's inputs `problem` does not have."""
        old, new = self.encoder, problem.encoder
        if differ(old, new) or (old.spec is None) != (new.spec is None):
            was = (
                "its weights differ" if old.spec == new.spec else f"it was {old.spec or 'unnamed'}"
            )
            return [f"the encoder ({was})"]  # The fingerprints below may follow from this one.
        changes = []
        if self.data_fingerprint != problem.data_fingerprint:
            changes.append(f"the data (its images, labels or splits are not those of {self.data})")
        if self.concepts_fingerprint != problem.concepts_fingerprint:
            changes.append("the concepts")
        elif (
            self.hints_fingerprint not in (None, headings_fingerprint(problem)) and self._has_rules
        ):
            changes.append("the classes that the concepts are listed under")
        elif "relevance" in self.space.objectives and self.key_fingerprint != key_fingerprint(
            problem
        ):
            changes.append("the relevance key")
        if self.labels_fingerprint not in (None, labels_fingerprint(problem)) and (
            self._has_rules or any("true" in n or "auroc" in n for n in self.space.objectives)
        ):
            changes.append(f"the concept labels (they were {self.concept_labels or 'not given'})")
        return changes

    def changed_settings(self, space: Space, options: DataOptions) -> list[str]:
        """The same for what needs no data read. `choose` may change: no trial depends on it."""
        old, new = self.space.written(), space.written()
        keys = [key for key in ("recipe", "objectives") if old[key] != new[key]]
        for section in ("fixed", "search"):
            names = sorted(old[section].keys() | new[section].keys())
            keys += [
                f"{section}.{n}"
                for n in names
                if old[section].get(n, ...) != new[section].get(n, ...)
            ]
        changes = [f"the search space ({', '.join(keys)})"] if keys else []
        for name in ("seed", "val_fraction", "train_fraction", "drop_class_names"):
            if (was := getattr(self.options, name)) != getattr(options, name):
                changes.append(f"--{name.replace('_', '-')} (it was {was})")
        return changes


def headings_fingerprint(problem: Problem) -> str:
    return fingerprint_of(sorted(problem.concepts.constraints.written_for.items()))


def labels_fingerprint(problem: Problem) -> str:
    """Of those that trials learn from or are judged by."""
    labels = problem.references.labels
    if labels is None:
        return "none"
    used = labels.only(np.concatenate([problem.train.positions, problem.val.positions]))
    return fingerprint_of(used.concepts, used.positions, used.shown, used.known)


def key_fingerprint(problem: Problem) -> str | None:
    return None if problem.references.key is None else fingerprint_of("key", problem.references.key)


_NESTED = {
    "encoder": EncoderId,
    "options": DataOptions,
    "space": Space,
    "base": TrainConfig,
    "limits": Limits,
}
