"""`ccr explain`, and its explanations in words."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import ccr_ray
from ccr_ray.cli import flags
from ccr_ray.cli.models import Model, Split
from ccr_ray.cli.output import present, table
from ccr_ray.core.options import DataOptions

if TYPE_CHECKING:
    from ccr_ray.method.explanation import Assuming, Contribution, Explanation, Without
    from ccr_ray.workflows.explain import Explanations


@flags.with_data_flags(*flags.EMBEDDING)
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
            help="Also predict with CONCEPT treated as absent. Give it once per concept.",
        ),
    ] = None,
    assume: Annotated[
        list[str] | None,
        Option(
            "--assume",
            metavar="CONCEPT",
            help="Also predict with CONCEPT treated as present, at a typical score. Give it "
            "once per concept.",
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
        bool, Option("--where", help="Find the region that raised each concept's score.")
    ] = False,
    plot: Annotated[
        str | None,
        Option(
            "--plot",
            metavar="FILE",
            help="Save a figure of each image and its concepts, with their regions if --where "
            "is given: .png, .svg or .pdf.",
        ),
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the --plot file.")] = False,
    as_json: flags.Json = False,
    *,
    options: DataOptions,
) -> None:
    """Say why the model decides as it does."""
    files, numbers = images or [], rows or []
    if numbers and all(word.isdecimal() for word in files):  # --row 1 2 3
        files, numbers = [], [*numbers, *map(int, files)]
    present(
        lambda: ccr_ray.explain(
            model,
            files,
            data=data,
            split=split,
            rows=numbers,
            versus=versus,
            without=without or (),
            assume=assume or (),
            abstain_below=abstain_below,
            where=where,
            plot=plot,
            overwrite=overwrite,
            options=options,
        ),
        in_words,
        as_json,
    )


def in_words(result: Explanations) -> str:
    plotted = [f"Plot: {result.plot}"] if result.plot else []
    return "\n\n".join([*map(_explanation, result.images), *plotted])


def _explanation(why: Explanation) -> str:
    answer = f"{why.likeliest} ({why.probability:.1%})"
    answer = f"withheld, as the likeliest is only {answer}" if why.prediction is None else answer
    label = f", labelled {why.label}" if why.label is not None else ""
    lines = [f"{why.image}: {answer}{label}"]
    if why.unfamiliar:
        lines.append("Unfamiliar: this is unlike the training images, so do not trust the answer.")
    if not why.concepts:
        lines.append("No concept is active for this image, so the bias alone decides.")
    elif why.bias_decides:
        lines.append("The bias decides: the concepts alone would give another class.")
    lines.append(_account(why.concepts, why.bias, "logit", why.logit))
    if idle := [_placed(part) for part in why.concepts if part.contribution == 0]:
        lines.append(f"Present, but not in the rule for {why.likeliest}: {'; '.join(idle)}")
    if (versus := why.versus) and versus.other == why.likeliest:
        lines.append(f"\n{versus.other} is the prediction itself.")
    elif versus:
        lines.append(f"\nWhy {why.likeliest} and not {versus.other}:")
        lines.append(_account(versus.concepts, versus.bias, "margin", versus.margin))
    if (without := why.without) and without.inactive == without.concepts:
        lines.append(f"\nNothing changes without {', '.join(without.inactive)}: not active here.")
    elif without:
        lines.append(_what_if("Without", without, why))
    if (assuming := why.assuming) and assuming.already_active == assuming.concepts:
        lines.append(f"\nAssuming {', '.join(assuming.concepts)} changes nothing: already active.")
    elif assuming:
        lines.append(_what_if("Assuming", assuming, why))
    return "\n".join(lines)


def _what_if(word: str, change: Without | Assuming, why: Explanation) -> str:
    verb = "stays" if change.prediction == why.likeliest else "becomes"
    return (
        f"\n{word} {', '.join(change.concepts)}, the logit of {why.likeliest} goes from "
        f"{why.logit:.3f} to {change.logit:.3f}, and the prediction {verb} "
        f"{change.prediction} ({change.probability:.1%})."
    )


def _account(parts: list[Contribution], bias: float, name: str, total: float) -> str:
    """The reasons, then what counts against. With the bias they sum to `total`."""
    rows = [
        (f"  {_placed(p)}", f"{p.score: .3f}", f"{p.weight:+.3f}", f"{p.contribution:+.3f}")
        for p in parts
        if p.contribution
    ]
    reasons = sum(p.contribution > 0 for p in parts)
    if reasons < len(rows):
        rows.insert(reasons, ("Against:", "", "", ""))
    rows += [("(bias)", "", "", f"{bias:+.3f}"), (f"({name})", "", "", f"{total:+.3f}")]
    return table(("Reasons:", " score", "weight", "contribution"), rows)


def _placed(part: Contribution) -> str:
    """Its name, and with --where the ninth of the picture that holds its map's peak."""
    from ccr_ray.report.where import MappedContribution

    return f"{part.name} ({part.peak})" if isinstance(part, MappedContribution) else part.name
