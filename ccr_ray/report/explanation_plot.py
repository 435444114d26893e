"""Explanations as pictures: each image beside a bar for each of its concepts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure
from PIL.Image import Image

from ccr_ray.io.storage import Location
from ccr_ray.method.explanation import Contribution, Explanation
from ccr_ray.report import style

_MOST_BARS = 15


def draw_explanations(
    file: Location,
    explanations: Sequence[Explanation],
    pictures: Sequence[Image | None],
) -> None:
    widths = [1.0] * any(pictures) + [2.0] * (2 if explanations[0].versus else 1)
    whole = Figure(figsize=(2.5 * sum(widths) + 1, 3.4 * len(pictures)), layout="constrained")
    grid = whole.subplots(len(pictures), len(widths), squeeze=False, width_ratios=widths)
    for row, why, picture in zip(grid, explanations, pictures, strict=True):
        panels = list(row)
        if any(pictures):
            frame = panels.pop(0)
            frame.axis("off")
            frame.set_title(style.literal(why.image.rpartition("/")[2], 28), fontsize=9)
            if picture:
                frame.imshow(picture)
        answer = style.literal(why.prediction, 30)
        _bars(panels[0], why.concepts, why.bias, f"{answer} ({why.probability:.0%})")
        panels[0].set_xlabel(f"contribution to the logit, {why.logit:.2f} in all")
        if why.versus:
            title = f"{answer}, not {style.literal(why.versus.other, 30)}"
            _bars(panels[1], why.versus.concepts, why.versus.bias, title)
            panels[1].set_xlabel(f"contribution to the margin, {why.versus.margin:.2f} in all")
    style.save(whole, file)


def _bars(panel: Any, parts: Sequence[Contribution], bias: float, title: str) -> None:
    by_size = sorted(parts, key=lambda part: -abs(part.contribution))
    shown = sorted(by_size[:_MOST_BARS], key=lambda part: -part.contribution)
    bars = [(style.literal(part.name, 36), part.contribution) for part in shown]
    if rest := by_size[_MOST_BARS:]:
        bars.append((f"({len(rest)} more)", sum(part.contribution for part in rest)))
    names, values = zip(*bars, ("(bias)", bias), strict=True)
    colours = [style.BLUE if value >= 0 else style.VERMILION for value in values]
    panel.barh(range(len(values)), values, color=colours, tick_label=names)
    panel.invert_yaxis()
    panel.axvline(0, color="black", linewidth=0.8)
    panel.spines[["top", "right", "left"]].set_visible(False)
    panel.tick_params(axis="y", length=0, labelsize=9)
    panel.set_title(title if parts else f"{title}: no active concept", fontsize=11)
