"""Options that many commands share. Importing them is cheap, so `ccr --help` stays quick."""

from __future__ import annotations

from dataclasses import dataclass

from ccr_ray.errors import InputError

DEFAULT_ENCODER = "ViT-B-16-quickgelu:openai"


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

    def __post_init__(self) -> None:
        for flag, value, valid, bounds in (
            ("seed", self.seed, 0 <= self.seed < 2**31, "from 0 to 2147483647"),
            ("val-fraction", self.val_fraction, 0 < self.val_fraction < 1, "between 0 and 1"),
            ("train-fraction", self.train_fraction, 0 < self.train_fraction <= 1, "in (0, 1]"),
            ("max-rejected", self.max_rejected, 0 <= self.max_rejected <= 1, "from 0 to 1"),
        ):
            if not valid:
                raise InputError(f"--{flag} must be {bounds}, not {value}.")
