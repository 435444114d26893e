"""Options that many commands share. Importing them is cheap, so `ccr --help` stays quick."""

from __future__ import annotations

from dataclasses import dataclass, field

from ccr_ray.core.errors import InputError

DEFAULT_ENCODER = "ViT-B-16-quickgelu:openai"
REGIONS_ENCODER = "siglip2"  # the default where regions are asked for


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """How DATA and the concepts become embedded splits."""

    encoder: str | None = None  # None: what the inputs name, or DEFAULT_ENCODER for images
    seed: int = 0  # of the carved splits, and of whatever the command draws at random
    val_fraction: float = 0.1  # of a carved validation split
    train_fraction: float = 1.0  # the stratified part of train to learn from
    max_rejected: float = 0.02  # the share of unreadable images past which embedding stops
    drop_class_names: bool = False  # remove concepts that only restate a class
    address: str | None = None  # Ray; None: RAY_ADDRESS, or else an embedded instance
    precision: str = "auto"  # of the image encoder's arithmetic
    # The columns of a label table. None: found by their headers or their contents.
    path_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    encoding: str | None = None  # of text files; None: Unicode
    group_duplicates: bool = True  # keep copies of one picture on one side of a carved split
    relevance_key: str | None = None  # a concept list by class, against which reasons are scored
    regions: bool = False  # embed each picture's regions too; a recipe that needs them sets it

    def __post_init__(self) -> None:
        for flag, value, valid, bounds in (
            ("seed", self.seed, 0 <= self.seed < 2**31, "from 0 to 2147483647"),
            ("val-fraction", self.val_fraction, 0 < self.val_fraction < 1, "between 0 and 1"),
            ("train-fraction", self.train_fraction, 0 < self.train_fraction <= 1, "in (0, 1]"),
            ("max-rejected", self.max_rejected, 0 <= self.max_rejected <= 1, "from 0 to 1"),
        ):
            if not valid:
                raise InputError(f"--{flag} must be {bounds}, not {value}.")


@dataclass(frozen=True, kw_only=True)
class SweepOptions:
    """How and where a sweep runs. Any of these may change when it is resumed."""

    time_budget: float | None = None  # seconds of this call's search, after which no trial starts
    concurrency: int | None = None  # None: what fits, up to a quarter of the trials
    gpus_per_trial: float | None = None  # None: 0.25 where the cluster has GPUs
    sampler: str = "tpe"  # or "random": plain random search, with no starting points or pruning
    # Folds of cross-validation, or 0 for none. None: 4 if validation has under 100 images. A
    # resumed sweep keeps its own.
    folds: int | None = None
    study_storage: str | None = field(default=None, repr=False)  # None: in the sweep's folder
    tracking_uri: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        gpus = self.gpus_per_trial or 0
        for name, valid, bounds in (
            ("time_budget", self.time_budget is None or self.time_budget > 0, "above 0"),
            ("concurrency", self.concurrency is None or self.concurrency >= 1, "1 or more"),
            ("gpus_per_trial", 0 <= gpus <= 1 or (gpus > 1 and gpus % 1 == 0), "0 to 1, or whole"),
            ("folds", self.folds in (None, 0, *range(2, 21)), "0, or from 2 to 20"),
            ("sampler", self.sampler in ("tpe", "random"), "tpe or random"),
        ):
            if not valid:
                flag = name.replace("_", "-")
                raise InputError(f"--{flag} must be {bounds}, not {getattr(self, name)}.")
