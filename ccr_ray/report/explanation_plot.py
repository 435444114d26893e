"""Draws explanations as a grid of cards: the image, a bar for each concept, and any maps."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Iterable, Sequence

from matplotlib.figure import Figure
from PIL import Image, ImageOps
from rich.console import Console
from rich.text import Text

from ccr_ray.core.regions import Grid
from ccr_ray.io.storage import Location
from ccr_ray.method.explanation import UNCONFIRMED, Contribution, Explanation, strongest
from ccr_ray.method.model import Model
from ccr_ray.method.tensors import chunks
from ccr_ray.report import style
from ccr_ray.report.concept_notes import likely, marked, pattern_crops, remarks
from ccr_ray.report.highlights import MappedContribution, cropped, highlighted

_MOST_BARS, _MOST_CROPS, _PIXELS = 10, 4, 320
_INK, _GREY, _RED = "#1b1f24", "#6b737c", style.VERMILION
_POOLED = "This model scores the whole image. Outlines only mark what is most like each concept."
_MARGIN, _IMAGE, _BARS, _GAP, _CROP, _MAP = 0.25, 2.3, 3.5, 0.1, 0.42, 1.1  # inches


def draw_explanations(
    file: Location,
    model: Model,
    explanations: Sequence[Explanation],
    images: Iterable[Image.Image | None],
    grid: Grid,
) -> None:
    """`grid` is the layout of the explanations' maps, if they have any."""
    small = [one and ImageOps.contain(one.convert("RGB"), (_PIXELS, _PIXELS)) for one in images]
    left = (_IMAGE + 2 * _GAP) * any(small)
    width = left + _BARS + (2 * _GAP + _BARS) * bool(explanations[0].versus)
    whole = Figure()
    cards = [_Card(whole, model, grid, image) for image in small]
    for card, why in zip(cards, explanations, strict=True):
        card.explain(why, left, width)

    heights, width = [card.height + 2 * _MARGIN for card in cards], width + 2 * _MARGIN
    # About as many columns as make the figure 4:3.
    columns = min(max(round(math.sqrt(4 / 3 * sum(heights) / width)), 1), len(cards))
    rows = [max(heights[row]) for row in chunks(len(cards), columns)]
    whole.set_size_inches(columns * width, sum(rows))
    cells = whole.add_gridspec(
        len(rows), columns, left=0, right=1, bottom=0, top=1, wspace=0, hspace=0, height_ratios=rows
    )
    for number, card in enumerate(cards):
        card.axes.set_position(cells[number].get_position(whole))
        bottom = rows[number // columns] - _MARGIN
        card.axes.set(xlim=(-_MARGIN, width - _MARGIN), ylim=(bottom, -_MARGIN))
    style.save(whole, file)


class _Card:
    """Axes in inches from the top left corner. A method that draws returns the y of its bottom."""

    def __init__(self, whole: Figure, model: Model, grid: Grid, image: Image.Image | None) -> None:
        self.axes, self.height = whole.add_axes((0, 0, 1, 1)), 0.0
        self.model, self.grid, self.image = model, grid, image
        self.axes.axis("off")

    def explain(self, why: Explanation, left: float, width: float) -> None:
        """Draw the whole card. Its bars start at `left`."""
        below = top = self.title(why, width) + _GAP
        if (versus := why.versus) and versus.other != why.likeliest:
            rival = width - _BARS
            below = _GAP + max(
                self.write(left, top, f"why {why.likeliest}", _BARS),
                self.write(rival, top, f"and not {versus.other}", _BARS),
            )
            self.bars(rival, below, versus.concepts, versus.bias)
        self.bars(left, below, why.concepts, why.bias)
        if self.image:
            parts = strongest(why.concepts, _MOST_BARS)
            mapped = [part for part in parts if isinstance(part, MappedContribution)]
            for row in chunks(len(mapped), round((width - left) / (_MAP + _GAP))):
                y = self.height + _GAP
                for place, part in enumerate(mapped[row]):
                    x = left + place * (_MAP + _GAP)
                    drawn = highlighted(self.image, part.regions, self.grid)
                    self.write(x, self.show(x, y, _MAP, drawn) + 0.03, marked(part), _MAP, 7, _INK)
            self.show(0, top, _IMAGE, self.image)
            if mapped and not self.model.takes_regions:
                self.write(0, self.height + _GAP, _POOLED, width, 8)
        if any(part.unconfirmed for part in why.concepts):
            self.write(0, self.height + _GAP, UNCONFIRMED, width, 8, _RED)

    def title(self, why: Explanation, width: float) -> float:
        title = f"{why.likeliest} {why.probability:.0%}"
        title = title if why.prediction is not None else f"no prediction (likeliest: {title})"
        wrong = why.label not in (None, why.likeliest)
        y = self.write(0, 0, title, width, 13, _RED if wrong else _INK)
        y = self.write(
            0, y, why.image.rpartition("/")[2] + f", labelled {why.label}" * wrong, width
        )
        for caution in why.cautions:
            y = self.write(0, y, caution, width, colour=_RED)
        if why.after_correction:
            y = self.write(0, y, why.after_correction, width, colour=_INK)
        return y

    def bars(self, x: float, y: float, parts: Sequence[Contribution], bias: float) -> None:
        listed = strongest(parts, _MOST_BARS)
        absent = [part for part in parts if part.role == "absent"]
        rest = [part for part in parts if part.contribution and part not in listed + absent]
        totals = {
            f"other concepts ({len(rest)})": sum(part.contribution for part in rest),
            f"absent concepts ({len(absent)})": sum(part.contribution for part in absent),
            "bias": bias,
        }
        lines: list[tuple[str, float, Contribution | None]] = [
            *((part.name, part.contribution, part) for part in listed),
            *((name, total, None) for name, total in totals.items() if round(total, 2)),
        ]
        longest = max((abs(value) for _, value, _ in lines), default=0) or 1
        for name, value, part in lines:
            self.axes.text(x + _BARS, y, f"{value:+z.2f}", size=8, c=_GREY, ha="right", va="top")
            y = self.write(x, y, name, _BARS - 0.5, colour=_INK if part else _GREY)
            if part:
                presence = [] if part.presence is None else [f"{likely(part.presence)} likely"]
                if words := " · ".join(remarks(self.model, name) + presence):
                    y = self.write(x, y, words, _BARS, 7, _RED if part.unconfirmed else _GREY)
            colour = "#b9bfc5" if part is None else style.BLUE if value > 0 else _RED
            self.axes.barh(y, _BARS * abs(value) / longest, 0.05, x, align="edge", color=colour)
            y = self.reach(self.crops(x, y + 0.1, part) + 0.03)
        if unused := [marked(part) for part in parts if part.role == "unused"]:
            self.write(x, y, f"Found, but not in this class's rule: {'; '.join(unused)}", _BARS, 7)

    def crops(self, x: float, y: float, part: Contribution | None) -> float:
        """For a concept that started from images: this image's best part, beside typical ones."""
        if not (part and (jpegs := pattern_crops(self.model, part.name))):
            return y
        if self.image and isinstance(part, MappedContribution):
            self.show(x, y, _CROP, cropped(self.image, part.regions, self.grid))
            x += _CROP + 0.06
        self.write(x, y + _CROP / 2 - 0.05, "looks like", 0.6, 7)
        for place, jpeg in enumerate(jpegs[:_MOST_CROPS]):
            crop = Image.open(io.BytesIO(base64.b64decode(jpeg))).convert("RGB")
            self.show(x + 0.55 + place * (_CROP + 0.04), y, _CROP, crop)
        return y + _CROP + 0.05

    def write(
        self, x: float, y: float, words: str, width: float, size: int = 9, colour: str = _GREY
    ) -> float:
        cells = int(width * 72 / (0.56 * size))  # A Chinese character takes two.
        lines = Text(" ".join(words.split())).wrap(Console(), cells)
        text = "\n".join(style.literal(line.plain, cells) for line in lines)
        self.axes.text(x, y, text, size=size, color=colour, va="top", linespacing=1.3)
        return self.reach(y + len(lines) * 1.3 * size / 72)

    def show(self, x: float, y: float, side: float, image: Image.Image) -> float:
        width, height = (side * length / max(image.size) for length in image.size)
        self.axes.imshow(image, extent=(x, x + width, y + height, y), aspect="auto")
        return self.reach(y + height)

    def reach(self, y: float) -> float:
        self.height = max(self.height, y)
        return y
