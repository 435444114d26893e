"""The commands that correct a model: `ccr edit`, `ask` and `review`."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Annotated

from typer import Option

import ccr_ray
from ccr_ray.cli import describe, flags
from ccr_ray.cli.models import Model
from ccr_ray.cli.output import present, table
from ccr_ray.core.options import DataOptions
from ccr_ray.core.progress import announce

if TYPE_CHECKING:
    from ccr_ray.evaluation.spot_check import TrueReasons
    from ccr_ray.workflows.edit import EditResult


OwnData = Annotated[
    str, Option("--data", metavar="DATA", help="The data that the model was trained on.")
]
Several = list[str] | None

_MOST_LINES = 15


@flags.with_data_flags(*flags.JUDGING)
def edit(
    model: Model,
    data: OwnData,
    out: Annotated[str, Option("--out", metavar="DIR", help="The folder for the new model.")],
    remove: Annotated[
        Several, Option("--remove", metavar="CONCEPT", help="Drop a concept.")
    ] = None,
    add: Annotated[
        Several,
        Option(
            "--add", metavar="PHRASE", help="Add a concept, which training may give to any class."
        ),
    ] = None,
    reword: Annotated[
        Several, Option("--reword", metavar="OLD=NEW", help="Replace a concept's phrase.")
    ] = None,
    erase: Annotated[
        Several,
        Option(
            "--erase",
            metavar="PHRASE",
            help="Take what PHRASE detects, such as 'a watermark', out of every image's "
            "embedding, so that no concept can respond to it. --remove drops only one "
            "concept.",
        ),
    ] = None,
    rule: Annotated[
        Several,
        Option(
            "--rule",
            metavar="'CLASS: CONCEPT, CONCEPT'",
            help="Give a class exactly these concepts, and learn their weights again. A new "
            "phrase needs --add too.",
        ),
    ] = None,
    forbid: Annotated[
        Several,
        Option(
            "--forbid", metavar="'CLASS: CONCEPT'", help="Keep a concept out of a class's rule."
        ),
    ] = None,
    add_from: Annotated[
        str | None, Option("--add-from", metavar="FILE", help="Add a concept file's concepts.")
    ] = None,
    rename: Annotated[
        Several,
        Option("--rename", metavar="OLD=NEW", help="Change a concept's name, and nothing else."),
    ] = None,
    example: Annotated[
        Several,
        Option(
            "--example",
            metavar="NAME=FILE[@X0,Y0,X1,Y1]",
            help="Make a new concept from pictures, with one --example for each. FILE is a file, "
            "or a training picture's name in DATA. The box is in its pixels.",
        ),
    ] = None,
    cut: Annotated[
        Several,
        Option(
            "--cut",
            metavar="CONCEPT=VALUE",
            help="Set the score above which a concept counts as present. `auto` leaves it to "
            "training again.",
        ),
    ] = None,
    concept_labels: Annotated[
        str | None,
        Option(
            "--concept-labels",
            metavar="FILE",
            help="Learn from a table of which pictures show which concepts, such as the one that "
            "`ccr ask` wrote. Only its training pictures teach.",
        ),
    ] = None,
    settings: Annotated[
        Several,
        Option(
            "--set", metavar="NAME=VALUE", help="Change a training parameter, such as rule_size=3."
        ),
    ] = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
    *,
    options: DataOptions,
) -> None:
    """Correct a model, and train it again into a new folder.

    Give each option that changes something as many times as you need.
    """
    present(
        lambda: ccr_ray.edit(
            model,
            data=data,
            out=out,
            remove=remove or (),
            add=add or (),
            reword=reword or (),
            add_from=add_from,
            erase=erase or (),
            rule=rule or (),
            forbid=forbid or (),
            rename=rename or (),
            example=example or (),
            cut=cut or (),
            concept_labels=concept_labels,
            settings=flags.pairs(settings),
            overwrite=overwrite,
            options=options,
        ),
        _edit_in_words,
        as_json,
    )


@flags.with_data_flags(*flags.EMBEDDING)
def ask(
    model: Model,
    data: OwnData,
    out: Annotated[str, Option("--out", metavar="FILE", help="The .csv file for the questions.")],
    count: Annotated[int, Option("--count", metavar="N", help="How many to ask.")] = 100,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
    *,
    options: DataOptions,
) -> None:
    """Write the questions whose answers would teach a model most.

    Each asks whether a picture shows a concept. `ccr edit --concept-labels` takes the answers.
    """
    present(
        lambda: ccr_ray.ask(
            model, data=data, out=out, count=count, overwrite=overwrite, options=options
        ),
        lambda r: (
            f"Wrote {r.questions:,} questions about {len(r.concepts):,} concepts to {r.out}\n"
            f"{r.kept_aside:,} of the answers will be kept aside, to tell how true the reasons are."
            "\nUnder `present`, write 1 if the picture shows the concept anywhere, and 0 if not. "
            "Then give the file to `ccr edit --concept-labels`."
        ),
        as_json,
    )


@flags.with_data_flags(*flags.JUDGING)
def review(
    model: Model,
    data: OwnData,
    out: Annotated[
        str,
        Option(
            "--out",
            metavar="DIR",
            help="The folder for your work and the new model. Give it again to go on.",
        ),
    ],
    host: Annotated[
        str,
        Option("--host", metavar="H", help="Where to listen. By default, on this machine only."),
    ] = "127.0.0.1",
    port: Annotated[int, Option("--port", metavar="N", help="0 takes any that is free.")] = 0,
    overwrite: flags.Overwrite = False,
    *,
    options: DataOptions,
) -> None:
    """Correct a model in a browser.

    It prints the page's address, and serves it until Ctrl-C.
    """

    def on_ready(address: str) -> None:
        announce("Open this address in a browser. Ctrl-C stops the server, and your work is kept.")
        print(address, flush=True)

    result = ccr_ray.review(
        model,
        data=data,
        out=out,
        host=host,
        port=port,
        overwrite=overwrite,
        on_ready=on_ready,
        options=options,
    )
    if result.saved:
        announce(f"Model: {result.out}")
    else:
        announce(f"Your work is kept in {result.out}. Run the same command to go on and save it.")


def _edit_in_words(result: EditResult) -> str:
    change = result.change
    judged = f"validation and {change.folds} folds of train" if change.folds else "validation"
    real = f"a real {'gain' if change.after > change.before else 'loss'}"
    parts = [
        f"Accuracy went from {change.before:.1%} to {change.after:.1%} on the same "
        f"{change.images:,} held-out images ({judged}).\n"
        f"That is {100 * (change.after - change.before):+.1f} points, with a 95% interval of "
        f"{100 * change.low:+.1f} to {100 * change.high:+.1f}: "
        f"{'within noise' if change.within_noise else real}."
    ]
    before, after = result.before, result.after
    if result.true_reasons_before or result.true_reasons_after:
        parts.append(
            "Reasons that are true, by the answers that were kept aside:\n"
            f"before  {_share(result.true_reasons_before)}\n"
            f"after   {_share(result.true_reasons_after)}"
        )
        # One figure for one thing. The metric has no interval, and overlooks unanswered reasons.
        before, after = (
            dataclasses.replace(metrics, true_reasons=None, true_reasons_by_class=None)
            for metrics in (before, after)
        )
    parts.append("On validation alone:\n" + describe.metrics({"before": before, "after": after}))
    if change.pictures:
        rows = ((p.image, p.label, p.before, p.after) for p in change.pictures[:_MOST_LINES])
        parts.append(
            f"Answers that changed: {len(change.pictures):,}. edit.json has all, by class too.\n"
            + table(("image", "class", "before", "after"), rows)
        )
    return "\n\n".join([*parts, f"Model: {result.model}\nReport: {result.report}"])


def _share(figure: TrueReasons | None) -> str:
    if figure is None:
        return "not known: too few of its reasons were asked about"
    more = f"; {figure.unanswered:,} more are still to ask" if figure.unanswered else ""
    return (
        f"{figure.share:.0%} (95% interval {figure.low:.0%} to {figure.high:.0%}, from "
        f"{figure.answers:,} answers{more})"
    )
