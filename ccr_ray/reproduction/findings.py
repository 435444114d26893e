"""What an experiment finds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.figure import Figure

from ccr_ray.io.writing import Row


@dataclass(frozen=True)
class Claim:
    claim: str
    held: bool
    evidence: str  # the figures that decided it, and the rule


@dataclass(frozen=True)
class Findings:
    claims: Sequence[Claim]
    rows: Sequence[Row]  # the numbers behind the figure
    figure: Figure
