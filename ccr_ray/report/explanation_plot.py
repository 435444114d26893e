"""Explanations as a grid of cards: a picture, a bar for each concept, and any maps of where."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image, ImageOps
from rich.cells import cell_len, chop_cells

from ccr_ray.io.storage import Location
from ccr_ray.method.explanation import Contribution, Explanation
from ccr_ray.report import style
from ccr_ray.report.where import MappedContribution, shaded

_MOST_BARS = 10
_MAPS_A_ROW = 5
_PIXELS = 320
_INK, _GREY = "#1b1f24", "#6b737c"
# In inches.
_MARGIN, _TITLE, _PICTURE, _BARS, _GAP, _LINE, _CAPTION = 0.25, 0.55, 2.0, 3.0, 0.2, 0.27, 0.22


@dataclass(frozen=True)
class _Card:
    """Draws in inches from the top left corner of one card."""

    whole: Figure
    left: float
    top: float

    def _share(self, x: float, y: float) -> tuple[float, float]:
        width, height = self.whole.get_size_inches()
        return (self.left + x) / width, 1 - (self.top + y) / height

    def box(
        self, x: float, y: float, width: float, height: float
    ) -> tuple[float, float, float, float]:
        (left, bottom), (right, top) = self._share(x, y + height), self._share(x + width, y)
        return left, bottom, right - left, top - bottom

    def write(self, x: float, y: float, words: str, size: float = 9, **look: Any) -> None:
        look.setdefault("color", _INK)
        self.whole.text(*self._share(x, y), words, size=size, **look)

    def bar(self, x: float, y: float, width: float, colour: str) -> None:
        left, bottom, across, up = self.box(x, y, width, 0.05)
        self.whole.add_artist(Rectangle((left, bottom), across, up, color=colour, linewidth=0))

    def show(self, x: float, y: float, side: float, picture: Image.Image) -> None:
        panel = self.whole.add_axes(self.box(x, y, side, side), anchor="NW")
        panel.imshow(picture)
        panel.axis("off")


def draw_explanations(
    file: Location, explanations: Sequence[Explanation], pictures: Iterable[Image.Image | None]
) -> None:
    small = [p and ImageOps.contain(p.convert("RGB"), (_PIXELS, _PIXELS)) for p in pictures]
    bars_at = (_PICTURE + _GAP) * any(small)
    width = bars_at + _BARS + (_GAP + _BARS) * bool(explanations[0].versus)
    side = (bars_at + _BARS + _GAP / 2) / _MAPS_A_ROW - _GAP / 2  # of a map

    def upper_height(why: Explanation, picture: Image.Image | None) -> float:
        lines = min(len(why.concepts), _MOST_BARS + 1) + 1 + bool(why.versus)
        tall = _PICTURE * picture.height / _PIXELS if picture else 0
        return _TITLE + max(lines * _LINE, tall)

    def map_height(picture: Image.Image | None) -> float:
        return side * picture.height / _PIXELS + _CAPTION if picture else 0

    cards = list(zip(explanations, small, strict=True))
    heights = [
        upper_height(why, picture)
        + math.ceil(len(_mapped(why)) / _MAPS_A_ROW) * (map_height(picture) + _GAP / 2)
        + 2 * _MARGIN
        for why, picture in cards
    ]
    # About as many columns as make the whole 4:3.
    columns = round(math.sqrt(4 / 3 * sum(heights) / (width + 2 * _MARGIN)))
    columns = min(max(columns, 1), len(cards))
    rows = [max(heights[at : at + columns]) for at in range(0, len(cards), columns)]
    whole = Figure(figsize=(columns * (width + 2 * _MARGIN), sum(rows)))
    for number, (why, picture) in enumerate(cards):
        row, column = divmod(number, columns)
        card = _Card(whole, _MARGIN + column * (width + 2 * _MARGIN), _MARGIN + sum(rows[:row]))
        _title(card, why, width)
        top = _TITLE + _LINE * bool(why.versus)
        _bars(card, bars_at, top, why.concepts, why.bias)
        if versus := why.versus:
            rival_at = bars_at + _BARS + _GAP
            for x, words in (
                (bars_at, f"why {why.likeliest}"),
                (rival_at, f"and not {versus.other}"),
            ):
                card.write(x, _TITLE + 0.12, _fitted(words, _BARS), color=_GREY)
            _bars(card, rival_at, top, versus.concepts, versus.bias)
        if picture:
            card.show(0, _TITLE, _PICTURE, picture)
            for place, part in enumerate(_mapped(why)):
                down, across = divmod(place, _MAPS_A_ROW)
                x = across * (side + _GAP / 2)
                y = upper_height(why, picture) + _GAP / 2 + down * (map_height(picture) + _GAP / 2)
                colour = _INK if part.contribution else _GREY
                card.write(x, y + _CAPTION - 0.06, _fitted(part.name, side, 7), 7, color=colour)
                card.show(x, y + _CAPTION, side, shaded(picture, part.map))
    style.save(whole, file)


def _title(card: _Card, why: Explanation, width: float) -> None:
    answer = f"{why.likeliest}  {why.probability:.0%}"
    answer = answer if why.prediction is not None else f"withheld ({answer})"
    wrong = why.label not in (None, why.likeliest)
    notes = [f"labelled {why.label}"] * wrong + ["unfamiliar"] * why.unfamiliar
    notes += ["the bias decides"] * why.bias_decides
    card.write(0, 0.17, _fitted(answer, width, 13), 13, color=style.VERMILION if wrong else _INK)
    words = " · ".join([*notes, why.image.rpartition("/")[2]])
    card.write(0, 0.39, _fitted(words, width), color=style.VERMILION if notes else _GREY)


def _listed(parts: Sequence[Contribution]) -> list[Contribution]:
    """The largest: the reasons, then those that count against, then those with no weight."""
    largest = sorted(parts, key=lambda part: -abs(part.contribution))[:_MOST_BARS]
    return sorted(largest, key=lambda part: (part.contribution == 0, -part.contribution))


def _mapped(why: Explanation) -> list[MappedContribution]:
    return [part for part in _listed(why.concepts) if isinstance(part, MappedContribution)]


def _bars(card: _Card, x: float, y: float, parts: Sequence[Contribution], bias: float) -> None:
    listed = _listed(parts)
    lines = [(part.name, part.contribution, part.contribution != 0) for part in listed]
    if rest := [part.contribution for part in parts if part not in listed]:
        lines.append((f"{len(rest)} more", sum(rest), False))
    if bias or not parts:
        lines.append(("bias", bias, False))
    longest = max(abs(value) for _, value, _ in lines) or 1
    for number, (name, value, counts) in enumerate(lines):
        at = y + number * _LINE + 0.12
        idle = number < len(listed) and not counts
        card.write(x, at, _fitted(name, _BARS - 0.8), color=_INK if counts else _GREY)
        card.write(
            x + _BARS, at, "no weight" if idle else f"{value:+.2f}", 8, color=_GREY, ha="right"
        )
        colour = (style.BLUE if value > 0 else style.VERMILION) if counts else "#b9bfc5"
        card.bar(x, at + 0.05, _BARS * abs(value) / longest, colour)


def _fitted(text: str, inches: float, size: float = 9) -> str:
    """Shortened to about this width. A Chinese character takes two cells."""
    cells = int(inches * 72 / (0.55 * size))
    text = text if cell_len(text) <= cells else chop_cells(text, cells - 1)[0] + "…"
    return style.literal(text, len(text))
