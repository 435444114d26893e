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
        bool, Option("--where", help="Give each concept's map: where its score comes from.")
    ] = False,
    plot: Annotated[
        str | None,
        Option(
            "--plot",
            metavar="FILE",
            help="Save a figure of each image and its concepts, with their maps under `grounded` "
            "or with --where: .png, .svg or .pdf.",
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
    notes = [f"  {name}: {'; '.join(note.remarks)}" for name, note in result.concept_notes.items()]
    noted = ["\n".join(["About these concepts:", *notes])] if notes else []
    return "\n\n".join([*map(_explanation, result.images), *noted, *plotted])


def _explanation(why: Explanation) -> str:
    answer = f"{why.likeliest} ({why.probability:.1%})"
    answer = f"withheld, as the likeliest is only {answer}" if why.prediction is None else answer
    label = f", labelled {why.label}" if why.label is not None else ""
    lines = [f"{why.image}: {answer}{label}"]
    if why.unfamiliar:
        lines.append("Unfamiliar: this is unlike the training images, so do not trust the answer.")
    if not why.concepts:
        lines.append("Only a guess: no concept is present, so the bias alone decides.")
    elif why.bias_decides:
        lines.append("The bias decides: the concepts alone would give another class.")
    lines.append(_account(why.concepts, why.bias, "logit", why.logit))
    if idle := [_in_brief(part) for part in why.concepts if part.contribution == 0]:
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
    from ccr_ray.report.concept_notes import likely

    rows = [
        (
            f"  {_named(p)}",
            "" if p.presence is None else f"{likely(p.presence):>4}",
            *(f"{p.score: .3f}", f"{p.weight:+.3f}", f"{p.contribution:+.3f}"),
        )
        for p in parts
        if p.contribution
    ]
    reasons = sum(p.contribution > 0 for p in parts)
    if reasons < len(rows):
        rows.insert(reasons, ("Against:", "", "", "", ""))
    if round(bias, 3) or not rows:
        rows.append(("(bias)", "", "", "", f"{bias:+z.3f}"))
    rows.append((f"({name})", "", "", "", f"{total:+z.3f}"))
    if any(p.presence is not None for p in parts):
        return table(("Reasons:", "presence", "evidence", "weight", "contribution"), rows)
    return table(("Reasons:", " score", "weight", "contribution"), [(r[0], *r[2:]) for r in rows])


def _in_brief(part: Contribution) -> str:
    from ccr_ray.report.concept_notes import likely

    return _named(part) + ("" if part.presence is None else f" {likely(part.presence)}")


def _named(part: Contribution) -> str:
    """With its source, unless that is a phrase, and with --where the place of its map's peak."""
    from ccr_ray.report.concept_notes import SOURCES
    from ccr_ray.report.where import MappedContribution

    remarks = [SOURCES[part.source]] * (part.source != "phrase")
    remarks += [part.peak] if isinstance(part, MappedContribution) else []
    return f"{part.name} ({', '.join(remarks)})" if remarks else part.name
