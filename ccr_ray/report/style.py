"""The look that all figures share. It needs no display and leaves pyplot's state alone."""

from __future__ import annotations

import io
import warnings
from typing import Any

from matplotlib.figure import Figure

from ccr_ray.io.storage import Location

# Okabe and Ito's colours, which stay apart without colour vision.
BLUE, ORANGE, GREEN, VERMILION = "#0072B2", "#E69F00", "#009E73", "#D55E00"
PALETTE = (BLUE, VERMILION, GREEN, ORANGE, "#CC79A7", "#56B4E9", "#000000", "#999999")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
RAMP = "viridis"


def figure(
    rows: int = 1, columns: int = 1, *, size: tuple[float, float] = (5.6, 3.8)
) -> tuple[Figure, list[Any]]:
    """A figure and its panels, row by row. `size` is one panel's, in inches."""
    whole = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    panels = list(whole.subplots(rows, columns, squeeze=False).flat)
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
        panel.set_axisbelow(True)
    return whole, panels


def literal(text: str, most: int = 48) -> str:
    """A user's `text` as a label: shortened, and never read as mathematics."""
    text = " ".join(text.split())
    return (text if len(text) <= most else text[: most - 1] + "…").replace("$", r"\$")


def save(whole: Figure, file: Location) -> None:
    """Write the figure in the format that the file's extension names."""
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        whole.savefig(content, format=file.suffix.lstrip(".") or "png", dpi=130)
    file.write_bytes(content.getvalue())
