"""Options that many commands share. Importing them is cheap, so `ccr --help` stays quick."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ccr_ray.core.errors import InputError

DEFAULT_ENCODER = "ViT-B-16-quickgelu:openai"
REGIONS_ENCODER = "siglip2"  # the default where regions are asked for


def _flag(default: object, metavar: str | None, text: str, *, secret: bool = False) -> Any:
    """A field that commands offer as a flag with this help."""
    return field(default=default, repr=not secret, metadata={"metavar": metavar, "help": text})


def _check(options: object, name: str, valid: bool, bounds: str) -> None:
    if not valid:
        flag = name.replace("_", "-")
        raise InputError(f"--{flag} must be {bounds}, not {getattr(options, name)}.")


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """How DATA and the concepts become embedded splits."""

    encoder: str | None = _flag(
        None,
        "SPEC",
        "The image-text model: siglip2 or siglip; hf:REPO or hf:FOLDER (transformers); MODEL:TAG, "
        "hf-hub:REPO or local-dir:PATH (open_clip); or lite, a small, weak one for tests. Default: "
        "the encoder that the model or store was made with. For new images it is siglip2 under "
        f"the recipe grounded, and otherwise {DEFAULT_ENCODER}.",
    )
    precision: str = _flag(
        "auto", "NAME", "The precision of embedding: float32, bfloat16, int8 or auto."
    )
    max_rejected: float = _flag(
        0.02, "SHARE", "Stop if more than this share of the images is unreadable."
    )
    address: str | None = _flag(
        None, "ADDRESS", "A Ray cluster. Default: RAY_ADDRESS, or Ray on this machine."
    )
    path_column: str | None = _flag(None, "HEADER", "The table column that names each image file.")
    label_column: str | None = _flag(None, "HEADER", "The table column that holds the class.")
    split_column: str | None = _flag(
        None, "HEADER", "The table column that says train, val or test (or 0, 1 or 2)."
    )
    group_column: str | None = _flag(
        None, "HEADER", "The table column, such as a patient id, whose images must share a split."
    )
    folder_labels: bool = _flag(
        False, None, "Use the folder names as labels, whatever tables or annotations DATA holds."
    )
    encoding: str | None = _flag(
        None, "NAME", "The encoding of text files that are not Unicode, such as cp1250 or gbk."
    )
    seed: int = _flag(0, "N", "The random seed of the validation split and of the training.")
    val_fraction: float = _flag(
        0.1, "SHARE", "The share of training images to validate on, if DATA has no val split."
    )
    train_fraction: float = _flag(1.0, "SHARE", "Train on only this share of each class.")
    drop_class_names: bool = _flag(False, None, "Leave out phrases that only restate a class name.")
    relevance_key: str | None = _flag(
        None,
        "FILE",
        'A concept list by class, such as {"cat": ["whiskers"]}. It is used only to measure '
        "`relevance`: the share of reasons that it lists for the predicted class.",
    )
    blank_means_no: bool = _flag(
        False, None, "In --concept-labels, read a blank or an unlisted pair as no, not as unknown."
    )
    regions: bool = False  # embed each image's regions too; a recipe that needs them sets it
    # The file of --concept-labels. If it is inside DATA, its columns are not read as classes.
    concept_labels: Any = None
    # See `SplitConfig`. An older model or sweep turns these off, to get its own splits again.
    group_duplicates: bool = True
    group_folders: bool = True
    added_classes: Sequence[str] = ()

    @property
    def columns(self) -> dict[str, str]:
        """The headers that flags name, by role: "path", "label", "split" or "group"."""
        roles = ("path", "label", "split", "group")
        return {role: header for role in roles if (header := getattr(self, f"{role}_column"))}

    def without_columns(self) -> DataOptions:
        """For embedded DATA, whose labels and splits were fixed when it was embedded."""
        unset: dict[str, Any] = {f"{role}_column": None for role in self.columns}
        return replace(self, folder_labels=False, **unset)

    def __post_init__(self) -> None:
        _check(self, "seed", 0 <= self.seed < 2**31, "from 0 to 2147483647")
        _check(self, "val_fraction", 0 < self.val_fraction < 1, "between 0 and 1")
        _check(self, "train_fraction", 0 < self.train_fraction <= 1, "above 0 and at most 1")
        _check(self, "max_rejected", 0 <= self.max_rejected <= 1, "from 0 to 1")
        if self.folder_labels and self.label_column:
            raise InputError("--folder-labels and --label-column both choose the labels. Give one.")


@dataclass(frozen=True, kw_only=True)
class SweepOptions:
    """How and where a sweep runs. Any of these may change when it is resumed."""

    time_budget: float | None = _flag(
        None, "TIME", "Start no trial after this long: seconds, or 30m, or 2h."
    )
    concurrency: int | None = _flag(
        None,
        "N",
        "The most trials at once. Default: as many as the cluster's CPUs or GPUs hold, up to a "
        "quarter of --trials.",
    )
    gpus_per_trial: float | None = _flag(
        None, "SHARE", "The share of a GPU that a trial holds. Default: 0.25 where there are GPUs."
    )
    sampler: str = _flag(
        "tpe",
        "NAME",
        "tpe: Optuna's Bayesian search, which stops poor trials early. random: random search, "
        "with no early stopping.",
    )
    folds: int | None = _flag(
        None,
        "N",
        "Measure trials by N-fold cross-validation as well as on the validation images. 0 turns "
        "it off. Default: 4 if validation has under 100 images. A resumed sweep keeps its own N.",
    )
    study_storage: str | None = _flag(
        None,
        "URL",
        "A database for Optuna's record of the trials. Default: a file in the sweep's folder.",
        secret=True,
    )
    tracking_uri: str | None = _flag(
        None,
        "URI",
        "Where MLflow records runs. Default: $MLFLOW_TRACKING_URI, or a SQLite file in $CCR_HOME "
        "(by default ~/.local/share/ccr-ray).",
        secret=True,
    )

    def __post_init__(self) -> None:
        gpus = self.gpus_per_trial or 0
        _check(self, "time_budget", self.time_budget is None or self.time_budget > 0, "above 0")
        _check(self, "concurrency", self.concurrency is None or self.concurrency >= 1, "1 or more")
        whole = gpus > 1 and gpus % 1 == 0
        _check(self, "gpus_per_trial", 0 <= gpus <= 1 or whole, "0 to 1, or a whole number")
        _check(self, "folds", self.folds in (None, 0, *range(2, 21)), "0, or from 2 to 20")
        _check(self, "sampler", self.sampler in ("tpe", "random"), "tpe or random")
