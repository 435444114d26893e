"""Explanations as a grid of cards: an image, a bar for each concept, and any maps of where."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.transforms import Affine2D, Transform
from PIL import Image, ImageOps
from rich.console import Console
from rich.text import Text

from ccr_ray.core.regions import Grid
from ccr_ray.io.storage import Location
from ccr_ray.method.explanation import UNCONFIRMED, Contribution, Explanation, strongest
from ccr_ray.method.model import Model
from ccr_ray.method.tensors import chunks
from ccr_ray.report import style
from ccr_ray.report.concept_notes import likely, marked, remarks
from ccr_ray.report.highlights import MappedContribution, cropped, highlighted

_MOST_BARS = 10
_MOST_CROPS = 4
_PIXELS = 320
_INK, _GREY = "#1b1f24", "#6b737c"
_POOLED = "This model scores the whole image. Outlines only mark what is most like each concept."
# In inches.
_MARGIN, _IMAGE, _BARS, _GAP, _CROP, _MAP = 0.25, 2.3, 3.5, 0.2, 0.42, 1.1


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

    def show(self, x: float, y: float, side: float, image: Image.Image) -> float:
        width, height = (side * length / max(image.size) for length in image.size)

        def draw(whole: Figure, place: Transform) -> None:
            left, bottom = (place - whole.transFigure).transform((x, y + height))
            across, up = (width, height) / whole.get_size_inches()
            panel = whole.add_axes((left, bottom, across, up))
            panel.imshow(image)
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


class _Subject(NamedTuple):
    model: Model
    grid: Grid
    image: Image.Image | None


def draw_explanations(
    file: Location,
    model: Model,
    explanations: Sequence[Explanation],
    images: Iterable[Image.Image | None],
    grid: Grid,
) -> None:
    """`grid` is that of the explanations' maps, if they have any."""
    small = [p and ImageOps.contain(p.convert("RGB"), (_PIXELS, _PIXELS)) for p in images]
    bars_at = (_IMAGE + _GAP) * any(small)
    width = bars_at + _BARS + (_GAP + _BARS) * bool(explanations[0].versus)
    cards = [
        _card(_Subject(model, grid, image), why, bars_at, width)
        for why, image in zip(explanations, small, strict=True)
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


def _card(subject: _Subject, why: Explanation, bars_at: float, width: float) -> _Card:
    card = _Card()
    below = top = _title(card, why, width) + _GAP / 2
    if (versus := why.versus) and versus.other != why.likeliest:
        rival_at = bars_at + _BARS + _GAP
        below = _GAP / 2 + max(
            card.write(bars_at, top, f"why {why.likeliest}", _BARS, color=_GREY),
            card.write(rival_at, top, f"and not {versus.other}", _BARS, color=_GREY),
        )
        _bars(card, rival_at, below, subject, versus.concepts, versus.bias)
    _bars(card, bars_at, below, subject, why.concepts, why.bias)
    if image := subject.image:
        mapped = [
            p for p in strongest(why.concepts, _MOST_BARS) if isinstance(p, MappedContribution)
        ]
        drawn = [(p, highlighted(image, p.regions, subject.grid)) for p in mapped]
        if beside := len(drawn) <= _across(_BARS):
            _maps(card, bars_at, width, drawn)
        card.show(0, top, _IMAGE, image)
        if not beside:
            _maps(card, 0, width, drawn)
        if drawn and not subject.model.takes_regions:
            card.write(0, card.height + _GAP / 2, _POOLED, width, 8, color=_GREY)
    if any(part.unconfirmed for part in why.concepts):
        card.write(0, card.height + _GAP / 2, UNCONFIRMED, width, 8, color=style.VERMILION)
    return card


def _title(card: _Card, why: Explanation, width: float) -> float:
    title = f"{why.likeliest} {why.probability:.0%}"
    title = title if why.prediction is not None else f"no prediction (likeliest: {title})"
    wrong = why.label not in (None, why.likeliest)
    y = card.write(0, 0, title, width, 13, color=style.VERMILION if wrong else _INK)
    name = why.image.rpartition("/")[2] + f", labelled {why.label}" * wrong
    y = card.write(0, y, name, width, color=_GREY)
    for caution in why.cautions:
        y = card.write(0, y, caution, width, color=style.VERMILION)
    if why.after_correction:
        y = card.write(0, y, why.after_correction, width)
    return y


def _bars(
    card: _Card, x: float, y: float, subject: _Subject, parts: Sequence[Contribution], bias: float
) -> None:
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
        card.write(x + _BARS, y, f"{value:+z.2f}", _BARS, 8, color=_GREY, ha="right")
        y = card.write(x, y, name, _BARS - 0.5, color=_INK if part else _GREY)
        if part is None:
            y = card.bar(x, y, _BARS * abs(value) / longest, "#b9bfc5") + 0.08
            continue
        presence = [] if part.presence is None else [f"{likely(part.presence)} present"]
        if words := " · ".join(remarks(subject.model, name) + presence):
            y = card.write(
                x, y, words, _BARS, 7, color=style.VERMILION if part.unconfirmed else _GREY
            )
        y = card.bar(
            x, y, _BARS * abs(value) / longest, style.BLUE if value > 0 else style.VERMILION
        )
        y = _crops(card, x, y, subject, part) + 0.08
    if unused := [marked(part) for part in parts if part.role == "unused"]:
        card.write(x, y, f"Found, with no weight here: {'; '.join(unused)}", _BARS, 7, color=_GREY)


def _crops(card: _Card, x: float, y: float, subject: _Subject, part: Contribution) -> float:
    """For a concept that came from images: this part looks like these."""
    pattern = subject.model.patterns.get(part.name)
    jpegs = [crop.jpeg for crop in pattern.crops if crop.jpeg] if pattern else []
    if not jpegs:
        return y
    y += 0.05
    if subject.image and isinstance(part, MappedContribution):
        card.show(x, y, _CROP, cropped(subject.image, part.regions, subject.grid))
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
    card: _Card, left: float, right: float, maps: Sequence[tuple[Contribution, Image.Image]]
) -> None:
    """Below all that the card has so far."""
    for row in chunks(len(maps), _across(right - left)):
        top = card.height + _GAP / 2
        for place, (part, drawn) in enumerate(maps[row]):
            x = left + place * (_MAP + _GAP / 2)
            card.write(x, card.show(x, top, _MAP, drawn) + 0.03, marked(part), _MAP, 7)
