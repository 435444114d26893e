"""`ccr explain`, and its explanations in words."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument

from ccr_ray.cli import flags
from ccr_ray.cli.commands import Values, command
from ccr_ray.cli.flags import flag
from ccr_ray.cli.models import AbstainBelow
from ccr_ray.cli.output import table

if TYPE_CHECKING:
    from ccr_ray.method.explanation import Contribution, Explanation
    from ccr_ray.workflows.explain import Explanations

_DATA = "Explain the images of this data set that --row selects, instead of IMAGE files."
_SPLIT = "train, val, test or all. Default: test if DATA has a test split, and otherwise all."
_ROW = "With --data: the positions of images in --split, counted from 0."
_VERSUS = "Also explain why the predicted class scored above CLASS."
_WITHOUT = "Set CONCEPT to absent, and predict again. Give the flag once per concept."
_ASSUME = "Set CONCEPT to present, and predict again. With --without, both apply together."
_PLOT = "Save a figure of up to 24 images and their concepts: .png, .jpg, .svg or .pdf."
_HEADINGS = {
    "support": "Also in favour:",
    "against": "Against:",
    "absent": "Absent (scored below zero):",
}


def in_words(result: Explanations) -> str:
    from ccr_ray.method.explanation import UNCONFIRMED

    parts = [part for why in result.images for part in why.concepts]
    notes = [f"{name}: {'; '.join(note.remarks)}" for name, note in result.concept_notes.items()]
    notes += [UNCONFIRMED] * any(part.unconfirmed for part in parts)
    noted = ["\n  ".join(["About these concepts:", *notes])] if notes else []
    key = (
        "A concept's contribution is its score x its weight."
        if all(part.presence is None for part in parts)
        else "Presence is the probability that the image shows the concept. Evidence is how far "
        "its score is above its threshold.\nA concept's contribution is its evidence x its weight."
    )
    key += "\nThe reasons are the three largest. The class with the highest total is predicted."
    plotted = [f"Plot: {result.plot}"] if result.plot else []
    return "\n\n".join([*map(_explanation, result.images), *[key] * bool(parts), *noted, *plotted])


def _explanation(why: Explanation) -> str:
    title = f"{why.likeliest} ({why.probability:.1%})"
    if why.prediction is None:
        title = f"no prediction, as the likeliest class is only {title}"
    label = f", labelled {why.label}" if why.label is not None else ""
    lines = [f"{why.image}: {title}{label}", *why.cautions]
    lines.append(_account(why.concepts, why.bias, "total", why.logit))
    if unused := [_describe(part) for part in why.concepts if part.role == "unused"]:
        names = "; ".join(f"{name} {presence.strip()}".strip() for name, presence in unused)
        lines.append(f"Found, but not in the rule for {why.likeliest}: {names}")
    if (versus := why.versus) and versus.other == why.likeliest:
        lines.append(f"\n{versus.other} is the prediction itself.")
    elif versus:
        lines.append(f"\nWhy {why.likeliest} and not {versus.other}:")
        lines.append(_account(versus.concepts, versus.bias, "margin", versus.margin))
    if change := why.corrected:
        lines.append(f"\n{why.after_correction}")
        if (before := f"{why.logit:.3f}") != (after := f"{change.logit:.3f}"):
            lines.append(f"The total for {why.likeliest} goes from {before} to {after}.")
        lines += [f"{name!r} was not found in this image anyway." for name in change.inactive]
    return "\n".join(lines)


def _account(parts: list[Contribution], bias: float, name: str, total: float) -> str:
    """A table of the concepts by role. Their contributions and the bias sum to `total`."""
    rows: list[tuple[str, ...]] = []
    for role in ("reason", *_HEADINGS):
        own = [p for p in parts if p.role == role and p.contribution]
        rows += [(_HEADINGS[role], "", "", "", "")] if own and role in _HEADINGS else []
        for p in own:
            numbers = (f"{p.score: .3f}", f"{p.weight:+.3f}", f"{p.contribution:+.3f}")
            concept, presence = _describe(p)
            rows.append((f"  {concept}", presence, *numbers))
    rows = rows or [("  none", "", "", "", "")]
    if round(bias, 3):
        rows.append(("(bias)", "", "", "", f"{bias:+z.3f}"))
    rows.append((f"({name})", "", "", "", f"{total:+z.3f}"))
    if any(p.presence is not None for p in parts):
        return table(("Reasons:", "presence", "evidence", "weight", "contribution"), rows)
    return table(("Reasons:", " score", "weight", "contribution"), [(r[0], *r[2:]) for r in rows])


def _describe(part: Contribution) -> tuple[str, str]:
    """The concept's name, with its marks and any location, and its presence."""
    from ccr_ray.report.concept_notes import likely, marked
    from ccr_ray.report.highlights import MappedContribution

    place = [part.peak] if isinstance(part, MappedContribution) and part.role != "absent" else []
    return marked(part, *place), "" if part.presence is None else f"{likely(part.presence):>4}"


@command(in_words, *flags.EMBEDDING)
def explain(
    model: flags.Model,
    images: Annotated[
        list[str] | None, Argument(metavar="[IMAGE]...", help="Image files, or one folder.")
    ] = None,
    data: Annotated[str | None, flag("--data DATA", _DATA)] = None,
    split: Annotated[str | None, flag("--split NAME", _SPLIT)] = None,
    rows: Annotated[list[int] | None, flag("--row N...", _ROW)] = None,
    versus: Annotated[str | None, flag("--versus CLASS", _VERSUS)] = None,
    without: Annotated[list[str] | None, flag("--without CONCEPT", _WITHOUT)] = None,
    assume: Annotated[list[str] | None, flag("--assume CONCEPT", _ASSUME)] = None,
    abstain_below: AbstainBelow = 0.0,
    where: Annotated[bool, flag("--where", "Also show where each concept is found.")] = False,
    plot: Annotated[str | None, flag("--plot FILE", _PLOT)] = None,
    overwrite: Annotated[bool, flag("--overwrite", "Replace the --plot file.")] = False,
) -> Values | None:
    """Say why the model predicts what it does."""
    if rows and images and all(word.isdecimal() for word in images):  # --row 1 2 3
        return {"images": None, "rows": [*rows, *map(int, images)]}
    return None
