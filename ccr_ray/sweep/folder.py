"""The files of a sweep's folder, and `sweep.json`, which records the sweep's inputs."""

from __future__ import annotations

from dataclasses import dataclass

from pydantic import TypeAdapter

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import EncoderId
from ccr_ray.io.formats import plain, read_versioned, write_json
from ccr_ray.io.storage import Location
from ccr_ray.method.config import TrainConfig
from ccr_ray.sweep.objectives import Objectives, named
from ccr_ray.sweep.space import Limits, Space

FORMAT_VERSION = 4
HEADER, JOURNAL = "sweep.json", "study.log"
SUMMARY, TRIALS, FRONT = "summary.json", "trials.csv", "front.csv"
MODEL, AUDIT, REPORT, PLOTS = "model", "audit.csv", "report.html", "plots"
TEST_SCORES, CONTROL = "test_scores.json", "control.json"
OUTPUTS = (SUMMARY, TRIALS, FRONT, MODEL, AUDIT, REPORT, PLOTS, TEST_SCORES, CONTROL)

_UNGROUPED = {"group_duplicates": False, "group_folders": False}  # as older sweeps were split


@dataclass(frozen=True, kw_only=True)
class SweepInfo:
    id: str  # names the study, and tags the MLflow runs
    created: float
    data: str  # No location here includes its credentials.
    concepts: str
    data_fingerprint: str
    concepts_fingerprint: str
    encoder: EncoderId
    options: DataOptions
    space: Space
    base: TrainConfig  # the recipe at the sweep's start, in case a later release changes it
    study_storage: str | None
    trials: int  # These three are from the latest command.
    limits: Limits
    tracking_uri: str
    # Format 1 lacks the next four, and format 2 the last two.
    folds: int = 0  # of cross-validation
    rounded: bool = False  # whether objectives are compared at their resolutions
    hints_fingerprint: str | None = None  # of the classes that the phrases are listed under
    key_fingerprint: str | None = None  # of the relevance key
    concept_labels: str | None = None
    labels_fingerprint: str | None = None

    @property
    def objectives(self) -> Objectives:
        return named(self.space.objectives, rounded=self.rounded)

    @property
    def choice_limits(self) -> Limits:
        """The command's limits, or the space's where the command gave none."""
        return self.limits.over(self.space.choose)

    def write(self, folder: Location) -> None:
        content = plain(self) | {"space": self.space.written(), "notice": self.encoder.notice}
        write_json(folder / HEADER, {"format_version": FORMAT_VERSION} | content)

    @classmethod
    def read(cls, folder: Location) -> SweepInfo:
        content = read_versioned(folder / HEADER, kind="sweep", newest=FORMAT_VERSION)
        try:
            options = content["options"] = _UNGROUPED | content["options"]
            options["added_classes"] = tuple(options.get("added_classes", ()))
            return TypeAdapter(cls).validate_python(content)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{folder / HEADER} is damaged: {error!r}. Restore it.") from None


def model_folder(folder: Location, trial: int) -> Location:
    return folder / f"trials/{trial}"
