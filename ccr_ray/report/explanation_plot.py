"""Explanations as a grid of cards: a picture, a bar for each concept, and any maps of where."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.transforms import Affine2D, Transform
from PIL import Image, ImageOps
from rich.console import Console
from rich.text import Text

from ccr_ray.io.storage import Location
from ccr_ray.method.explanation import Contribution, Explanation
from ccr_ray.method.model import Model
from ccr_ray.method.tensors import chunks
from ccr_ray.report import style
from ccr_ray.report.concept_notes import SOURCES, concept_notes, likely
from ccr_ray.report.highlights import cropped, highlighted
from ccr_ray.report.where import MappedContribution, RegionContribution, shaded

_MOST_BARS = 10
_MOST_CROPS = 4
_PIXELS = 320
_INK, _GREY = "#1b1f24", "#6b737c"
# In inches.
_MARGIN, _PICTURE, _BARS, _GAP, _CROP, _MAP = 0.25, 2.3, 3.5, 0.2, 0.42, 1.1


class _Card:
    """Collects drawing in inches from its top left corner, as its height is known only after."""

    def __init__(self) -> None:
        self.height = 0.0
        self._steps: list[Callable[[Figure, Transform], object]] = []

    def write(
        self, x: float, y: float, words: str, width: float, size: float = 9, **look: Any
    ) -> float:
        """Wraps `words` to `width`. Like `bar` and `show`, it returns the y of its foot."""
        cells = int(width * 72 / (0.56 * size))  # A Chinese character takes two.
        lines = Text(" ".join(words.split())).wrap(Console(), cells)
        text = "\n".join(style.literal(line.plain, cells) for line in lines)
        look.setdefault("color", _INK)
        look.update(size=size, va="top", linespacing=1.3)
        self._steps.append(lambda whole, place: whole.text(x, y, text, transform=place, **look))
        return self._reach(y + len(lines) * 1.3 * size / 72)

    def bar(self, x: float, y: float, width: float, colour: str) -> float:
        self._steps.append(
            lambda whole, place: whole.add_artist(
                Rectangle((x, y), width, 0.05, color=colour, linewidth=0, transform=place)
            )
        )
        return self._reach(y + 0.05)

    def show(self, x: float, y: float, side: float, picture: Image.Image) -> float:
        width, height = (side * length / max(picture.size) for length in picture.size)

        def draw(whole: Figure, place: Transform) -> None:
            left, bottom = (place - whole.transFigure).transform((x, y + height))
            across, up = (width, height) / whole.get_size_inches()
            panel = whole.add_axes((left, bottom, across, up))
            panel.imshow(picture)
            panel.axis("off")

        self._steps.append(draw)
        return self._reach(y + height)

    def draw(self, whole: Figure, left: float, top: float) -> None:
        width, height = whole.get_size_inches()
        shares = Affine2D().translate(left, top).scale(1 / width, -1 / height).translate(0, 1)
        for step in self._steps:
            step(whole, shares + whole.transFigure)

    def _reach(self, y: float) -> float:
        self.height = max(self.height, y)
        return y


def draw_explanations(
    file: Location,
    model: Model,
    explanations: Sequence[Explanation],
    pictures: Iterable[Image.Image | None],
) -> None:
    small = [p and ImageOps.contain(p.convert("RGB"), (_PIXELS, _PIXELS)) for p in pictures]
    bars_at = (_PICTURE + _GAP) * any(small)
    width = bars_at + _BARS + (_GAP + _BARS) * bool(explanations[0].versus)
    cards = [
        _card(model, why, picture, bars_at, width)
        for why, picture in zip(explanations, small, strict=True)
    ]
    heights, pitch = [card.height + 2 * _MARGIN for card in cards], width + 2 * _MARGIN
    # About as many columns as make the whole 4:3.
    columns = min(max(round(math.sqrt(4 / 3 * sum(heights) / pitch)), 1), len(cards))
    rows = [max(heights[at : at + columns]) for at in range(0, len(cards), columns)]
    whole = Figure(figsize=(columns * pitch, sum(rows)))
    for number, card in enumerate(cards):
        row, column = divmod(number, columns)
        card.draw(whole, _MARGIN + column * pitch, _MARGIN + sum(rows[:row]))
    style.save(whole, file)


def _card(
    model: Model, why: Explanation, picture: Image.Image | None, bars_at: float, width: float
) -> _Card:
    card = _Card()
    top = _title(card, why, width) + _GAP / 2
    if versus := why.versus:
        rival_at = bars_at + _BARS + _GAP
        below = _GAP / 2 + max(
            card.write(bars_at, top, f"why {why.likeliest}", _BARS, color=_GREY),
            card.write(rival_at, top, f"and not {versus.other}", _BARS, color=_GREY),
        )
        _bars(card, bars_at, below, model, why.concepts, why.bias, picture)
        _bars(card, rival_at, below, model, versus.concepts, versus.bias, None)
    else:
        _bars(card, bars_at, top, model, why.concepts, why.bias, picture)
    if picture:
        mapped = [p for p in _listed(why.concepts) if isinstance(p, MappedContribution)]
        if beside := len(mapped) <= _across(_BARS):
            _maps(card, bars_at, width, model, mapped, picture)
        card.show(0, top, _PICTURE, picture)
        if not beside:
            _maps(card, 0, width, model, mapped, picture)
    return card


def _title(card: _Card, why: Explanation, width: float) -> float:
    answer = f"{why.likeliest} {why.probability:.0%}"
    answer = answer if why.prediction is not None else f"withheld ({answer})"
    wrong = why.label not in (None, why.likeliest)
    notes = [f"labelled {why.label}"] * wrong + ["unfamiliar"] * why.unfamiliar
    if why.bias_decides:
        notes.append("the bias decides" if why.concepts else "only a guess: no concept is present")
    y = card.write(0, 0, answer, width, 13, color=style.VERMILION if wrong else _INK)
    words = " · ".join([*notes, why.image.rpartition("/")[2]])
    return card.write(0, y, words, width, color=style.VERMILION if notes else _GREY)


def _listed(parts: Sequence[Contribution]) -> list[Contribution]:
    """The largest: the reasons, and then those that count against."""
    largest = sorted(parts, key=lambda part: -abs(part.contribution))[:_MOST_BARS]
    return sorted((p for p in largest if p.contribution), key=lambda part: -part.contribution)


def _bars(
    card: _Card,
    x: float,
    y: float,
    model: Model,
    parts: Sequence[Contribution],
    bias: float,
    picture: Image.Image | None,
) -> None:
    listed = _listed(parts)
    lines: list[tuple[str, float, Contribution | None]] = [
        (part.name, part.contribution, part) for part in listed
    ]
    if rest := [part.contribution for part in parts if part.contribution and part not in listed]:
        lines.append((f"{len(rest)} more", sum(rest), None))
    if round(bias, 2):
        lines.append(("bias", bias, None))
    longest = max((abs(value) for _, value, _ in lines), default=0) or 1
    for name, value, part in lines:
        card.write(x + _BARS, y, f"{value:+z.2f}", _BARS, 8, color=_GREY, ha="right")
        y = card.write(x, y, name, _BARS - 0.5, color=_INK if part else _GREY)
        if part and (remarks := _remarks(model, part)):
            y = card.write(x, y, remarks, _BARS, 7, color=_GREY)
        colour = (style.BLUE if value > 0 else style.VERMILION) if part else "#b9bfc5"
        y = card.bar(x, y, _BARS * abs(value) / longest, colour)
        y = (_crops(card, x, y, model, part, picture) if part else y) + 0.08
    if idle := [part.name for part in parts if not part.contribution]:
        card.write(x, y, f"Present, with no weight here: {'; '.join(idle)}", _BARS, 7, color=_GREY)


def _remarks(model: Model, part: Contribution) -> str:
    note = concept_notes(model, [part.name]).get(part.name)
    remarks = [] if part.presence is None else [f"{likely(part.presence)} present"]
    remarks += [SOURCES[part.source]] * (part.source != "phrase")
    return " · ".join([*remarks, *(note.remarks if note else ())])


def _crops(
    card: _Card, x: float, y: float, model: Model, part: Contribution, picture: Image.Image | None
) -> float:
    """For a concept that came from pictures: this part looks like these."""
    pattern = model.patterns.get(part.name)
    jpegs = [crop.jpeg for crop in pattern.crops if crop.jpeg] if pattern else []
    if not jpegs:
        return y
    y += 0.05
    if picture and model.grid and isinstance(part, RegionContribution):
        card.show(x, y, _CROP, cropped(picture, part.regions, model.grid))
        x += _CROP + 0.06
    card.write(x, y + _CROP / 2 - 0.05, "looks like", 0.6, 7, color=_GREY)
    for place, jpeg in enumerate(jpegs[:_MOST_CROPS]):
        crop = Image.open(io.BytesIO(base64.b64decode(jpeg))).convert("RGB")
        card.show(x + 0.55 + place * (_CROP + 0.04), y, _CROP, crop)
    return y + _CROP


def _across(width: float) -> int:
    """How many maps fit in a row."""
    return int((width + _GAP / 2) / (_MAP + _GAP / 2) + 1e-6)


def _maps(
    card: _Card,
    left: float,
    right: float,
    model: Model,
    parts: Sequence[MappedContribution],
    picture: Image.Image,
) -> None:
    """Below all that the card has so far."""
    for row in chunks(len(parts), _across(right - left)):
        top = card.height + _GAP / 2
        for place, part in enumerate(parts[row]):
            if model.grid and isinstance(part, RegionContribution):
                drawn = highlighted(picture, part.regions, model.grid)
            else:
                drawn = shaded(picture, part.map).convert("RGB")
            x = left + place * (_MAP + _GAP / 2)
            card.write(x, card.show(x, top, _MAP, drawn) + 0.03, part.name, _MAP, 7)
