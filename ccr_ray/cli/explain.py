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
    from ccr_ray.method.explanation import Contribution, Explanation
    from ccr_ray.workflows.explain import Explanations


@flags.with_data_flags(*flags.EMBEDDING)
def explain(
    model: Model,
    images: Annotated[list[str] | None, Argument(metavar="[IMAGE]...", help="Files.")] = None,
    data: Annotated[
        str | None, Option("--data", metavar="DATA", help="Explain rows of this, not files.")
    ] = None,
    split: Split = None,
    rows: Annotated[
        list[int] | None, Option("--row", metavar="N...", help="Rows of the split, from 0.")
    ] = None,
    versus: Annotated[
        str | None, Option("--versus", metavar="CLASS", help="Say why not this class.")
    ] = None,
    without: Annotated[
        list[str] | None,
        Option("--without", metavar="CONCEPT", help="Show what changes without it. Repeatable."),
    ] = None,
    plot: Annotated[
        str | None, Option("--plot", metavar="FILE", help="Draw it: .png, .svg or .pdf.")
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
    label = f", labelled {why.label}" if why.label is not None else ""
    lines = [f"{why.image}: {why.prediction} ({why.probability:.1%}){label}"]
    if not why.concepts:
        lines.append("No concept is active for this image, so the bias alone decides.")
    lines.append(_account(why.concepts, why.bias, "logit", why.logit))
    if (versus := why.versus) and versus.other == why.prediction:
        lines.append(f"\n{versus.other} is the prediction itself.")
    elif versus:
        lines.append(f"\nWhy {why.prediction} and not {versus.other}:")
        lines.append(_account(versus.concepts, versus.bias, "margin", versus.margin))
    if (without := why.without) and without.inactive == without.concepts:
        lines.append(f"\nNothing changes without {', '.join(without.inactive)}: not active here.")
    elif without:
        verb = "stays" if without.prediction == why.prediction else "becomes"
        lines.append(
            f"\nWithout {', '.join(without.concepts)}, the logit of {why.prediction} goes from "
            f"{why.logit:.3f} to {without.logit:.3f}, and the prediction {verb} "
            f"{without.prediction} ({without.probability:.1%})."
        )
    return "\n".join(lines)


def _account(parts: list[Contribution], bias: float, name: str, total: float) -> str:
    rows = [
        (p.name, f"{p.score: .3f}", f"{p.weight:+.3f}", f"{p.contribution:+.3f}") for p in parts
    ]
    rows += [("(bias)", "", "", f"{bias:+.3f}"), (f"({name})", "", "", f"{total:+.3f}")]
    return table(("concept", " score", "weight", "contribution"), rows)
