"""`ccr explain`, and its explanations in words."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ccr_ray.cli import flags
from ccr_ray.cli.commands import Values, command
from ccr_ray.cli.models import Model, Split
from ccr_ray.cli.output import table

if TYPE_CHECKING:
    from ccr_ray.method.explanation import Contribution, Explanation
    from ccr_ray.workflows.explain import Explanations

_HEADINGS = {
    "support": "Also for it:",
    "against": "Against:",
    "absent": "Absent (scored below zero):",
}


def in_words(result: Explanations) -> str:
    from ccr_ray.method.explanation import UNCONFIRMED

    parts = [part for why in result.images for part in why.concepts]
    notes = [f"{name}: {'; '.join(note.remarks)}" for name, note in result.concept_notes.items()]
    notes += [UNCONFIRMED] * any(part.unconfirmed for part in parts)
    noted = ["\n  ".join(["About these concepts:", *notes])] if notes else []
    evidence = "score" if all(part.presence is None for part in parts) else "evidence"
    key = (
        f"A contribution is {evidence} x weight, and the reasons are the three largest. The class "
        "with the highest total (its logit) is the prediction."
    )
    plotted = [f"Plot: {result.plot}"] if result.plot else []
    return "\n\n".join([*map(_explanation, result.images), key, *noted, *plotted])


def _explanation(why: Explanation) -> str:
    title = f"{why.likeliest} ({why.probability:.1%})"
    if why.prediction is None:
        title = f"no prediction, as the likeliest class is only {title}"
    label = f", labelled {why.label}" if why.label is not None else ""
    lines = [f"{why.image}: {title}{label}", *why.cautions]
    lines.append(_account(why.concepts, why.bias, "total", why.logit))
    if unused := [
        f"{_named(p)} {_presence(p)}".strip() for p in why.concepts if p.role == "unused"
    ]:
        lines.append(f"Found, but not in the rule for {why.likeliest}: {'; '.join(unused)}")
    if (versus := why.versus) and versus.other == why.likeliest:
        lines.append(f"\n{versus.other} is the prediction itself.")
    elif versus:
        lines.append(f"\nWhy {why.likeliest} and not {versus.other}:")
        lines.append(_account(versus.concepts, versus.bias, "margin", versus.margin))
    if change := why.corrected:
        lines.append(f"\n{why.after_correction}")
        if (before := f"{why.logit:.3f}") != (after := f"{change.logit:.3f}"):
            lines.append(f"The total for {why.likeliest} goes from {before} to {after}.")
        lines += [f"{name} was not found in this image anyway." for name in change.inactive]
    return "\n".join(lines)


def _account(parts: list[Contribution], bias: float, name: str, total: float) -> str:
    """The concepts by their roles. With the bias they sum to `total`."""
    rows: list[tuple[str, ...]] = []
    for role in ("reason", *_HEADINGS):
        own = [p for p in parts if p.role == role and p.contribution]
        rows += [(_HEADINGS[role], "", "", "", "")] if own and role in _HEADINGS else []
        for p in own:
            numbers = (f"{p.score: .3f}", f"{p.weight:+.3f}", f"{p.contribution:+.3f}")
            rows.append((f"  {_named(p)}", f"{_presence(p):>4}", *numbers))
    rows = rows or [("  none", "", "", "", "")]
    if round(bias, 3):
        rows.append(("(bias)", "", "", "", f"{bias:+z.3f}"))
    rows.append((f"({name})", "", "", "", f"{total:+z.3f}"))
    if any(p.presence is not None for p in parts):
        return table(("Reasons:", "presence", "evidence", "weight", "contribution"), rows)
    return table(("Reasons:", " score", "weight", "contribution"), [(r[0], *r[2:]) for r in rows])


def _presence(part: Contribution) -> str:
    from ccr_ray.report.concept_notes import likely

    return "" if part.presence is None else likely(part.presence)


def _named(part: Contribution) -> str:
    """With its marks and, after --where, the place of its map's peak."""
    from ccr_ray.report.concept_notes import marked
    from ccr_ray.report.highlights import MappedContribution

    if isinstance(part, MappedContribution) and part.role != "absent":
        return marked(part, part.peak)
    return marked(part)


@command(in_words, *flags.EMBEDDING)
def explain(
    model: Model,
    images: Annotated[
        list[str] | None, Argument(metavar="[IMAGE]...", help="Files, or a folder.")
    ] = None,
    data: Annotated[
        str | None,
        Option(
            "--data",
            metavar="DATA",
            help="Explain images of this data set, picked with --row, in place of IMAGE files.",
        ),
    ] = None,
    split: Split = None,
    rows: Annotated[
        list[int] | None,
        Option(
            "--row",
            metavar="N...",
            help="With --data: the positions of images in --split, counted from 0.",
        ),
    ] = None,
    versus: Annotated[
        str | None,
        Option(
            "--versus",
            metavar="CLASS",
            help="Also explain why the predicted class scored above CLASS.",
        ),
    ] = None,
    without: Annotated[
        list[str] | None,
        Option(
            "--without",
            metavar="CONCEPT",
            help="Correct CONCEPT to absent, and predict again. Give it once per concept.",
        ),
    ] = None,
    assume: Annotated[
        list[str] | None,
        Option(
            "--assume",
            metavar="CONCEPT",
            help="Correct CONCEPT to present. It combines with --without in one prediction.",
        ),
    ] = None,
    abstain_below: Annotated[
        float,
        Option(
            "--abstain-below",
            metavar="P",
            help="Give no prediction where the top class's probability is under P.",
        ),
    ] = 0.0,
    where: Annotated[
        bool, Option("--where", help="Also map where in the image each concept is.")
    ] = False,
    plot: Annotated[
        str | None,
        Option(
            "--plot",
            metavar="FILE",
            help="Save a figure of the images and their concepts: .png, .jpg, .svg or .pdf.",
        ),
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the --plot file.")] = False,
) -> Values | None:
    """Say why the model predicts what it does."""
    if rows and images and all(word.isdecimal() for word in images):  # --row 1 2 3
        return {"images": None, "rows": [*rows, *map(int, images)]}
    return None
