"""The style that all figures share. It needs no display, and does not use pyplot."""

from __future__ import annotations

import io
import logging
import warnings
from contextlib import suppress
from typing import Any

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from ccr_ray.io.storage import Location

log = logging.getLogger(__name__)

# Okabe and Ito's colours, which colour-blind readers can tell apart.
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
    _use_fonts_with_the_glyphs(whole)
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # already logged
        whole.savefig(content, format=file.suffix.lstrip(".") or "png", dpi=130)
    file.write_bytes(content.getvalue())


def _use_fonts_with_the_glyphs(whole: Figure) -> None:
    """Add fallback fonts, because Matplotlib's own has no Chinese or Japanese."""
    texts = whole.findobj(Text)
    missing = {ord(c) for text in texts for c in text.get_text() if c.isprintable()}
    default = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    missing.difference_update(default.get_charmap())
    if not missing:
        return
    families = [default.family_name]
    # The files are listed afresh, as Matplotlib's cache lacks a font that was installed after it.
    for path in sorted(font_manager.findSystemFonts(), key=lambda p: ("Regular" not in p, p)):
        with suppress(OSError, RuntimeError):  # such as a font of bitmaps
            font = font_manager.get_font(path)
            if found := missing.intersection(font.get_charmap()):
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                missing -= found
        if not missing:
            break
    else:
        log.warning(
            "No installed font has %s, so the plot shows boxes in their place. For Chinese, "
            "Japanese and Korean, install Noto Sans CJK: fonts-noto-cjk on Debian and Ubuntu.",
            " ".join(map(chr, sorted(missing)[:8])),
        )
    for text in texts:
        text.set_fontfamily(families)
