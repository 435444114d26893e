"""How much an evaluation trains by default. Importing this is cheap, so `--help` can show it."""

from __future__ import annotations

from ccr_ray.core.errors import InputError

SEEDS = 5
TRIALS = 6  # of each method's tuning
MAX_DRIFT = 0.1  # the paper's ρ
_MOST = 1000


def check_count(flag: str, count: int) -> None:
    if not 1 <= count <= _MOST:
        raise InputError(f"--{flag} must be from 1 to {_MOST}, not {count}.")
