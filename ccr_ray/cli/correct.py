"""The commands that correct a model: `ccr edit`, `ask` and `review`."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import ccr_ray
from ccr_ray.cli import describe, flags
from ccr_ray.cli.commands import command
from ccr_ray.cli.models import Model
from ccr_ray.cli.output import table
from ccr_ray.core.options import DataOptions
from ccr_ray.core.progress import announce

if TYPE_CHECKING:
    from ccr_ray.workflows.ask import Asked
    from ccr_ray.workflows.edit import EditResult

OwnData = Annotated[
    str, Option("--data", metavar="DATA", help="The data that the model was trained on.")
]

_MOST_LINES = 15
# The arguments of `ccr_ray.edit` that change something, with each flag's metavar and help.
_CHANGES = {
    "remove": ("CONCEPT", "Drop a concept."),
    "erase": (
        "PHRASE",
        "Take what PHRASE detects, such as 'a watermark', out of every image's embedding, so that "
        "no concept can respond to it.",
    ),
    "reword": ("OLD=NEW", "Replace a concept's phrase."),
    "add": ("PHRASE", "Add a concept, which training may give to any class."),
    "add_from": ("FILE", "Add the concepts in a file."),
    "example": (
        "NAME=FILE[@X0,Y0,X1,Y1]",
        "Make a new concept from images, with one --example for each. FILE is a file, or a "
        "training image's name in DATA. The box is in pixels.",
    ),
    "rename": ("OLD=NEW", "Change a concept's name, and nothing else."),
    "rule": ("'CLASS: CONCEPT, CONCEPT'", "Give a class exactly these concepts."),
    "forbid": ("'CLASS: CONCEPT'", "Keep a concept out of a class's rule."),
    "cut": (
        "CONCEPT=VALUE",
        "Set the score above which a concept counts as present. `auto` leaves it to training.",
    ),
    "concept_labels": (
        "FILE",
        "Learn from a table of which images show which concepts, such as one from `ccr ask`.",
    ),
}


def _with_changes(edit: Callable[..., None]) -> Callable[..., None]:
    """Give `edit` a flag for each of `_CHANGES`. All except the files may be repeated."""
    *own, _ = inspect.signature(edit, eval_str=True).parameters.values()
    for name, (metavar, text) in _CHANGES.items():
        flag = Option(f"--{name.replace('_', '-')}", metavar=metavar, help=text)
        kind = str if metavar == "FILE" else list[str]
        own.append(
            own[-1].replace(name=name, default=None, annotation=Annotated[kind | None, flag])
        )
    return flags.with_parameters(edit, own)


def _edit_in_words(result: EditResult) -> str:
    before, after, parts = result.before, result.after, ["\n".join(result.change.words)]
    parts += [
        f"New class {c.name}: {round(c.after * c.images):,} of its {c.images:,} validation images "
        "are predicted correctly."
        for c in result.classes
        if c.name in result.new_classes
    ]
    if result.true_reasons:
        parts.append(
            "\n".join(
                [
                    "Spot check of the reasons (the three concepts that add most to a prediction):",
                    *result.true_reasons,
                ]
            )
        )
        # The metric would differ from the spot check, as it ignores unanswered reasons.
        before, after = (
            dataclasses.replace(metrics, true_reasons=None, true_reasons_by_class=None)
            for metrics in (before, after)
        )
    if result.spot_check:
        parts[-1] += (
            f"\nFill in the blank rows of {result.spot_check}. Then run this command again, with "
            "--overwrite and that file as --concept-labels."
        )
    if result.concepts:
        lines = [f"{concept.name}: {concept.words}" for concept in result.concepts[:_MOST_LINES]]
        parts.append("\n".join([_heading("Concepts that changed", len(result.concepts)), *lines]))
    unfollowed = [
        (concept.name, answer.image, "yes" if answer.present else "no")
        for concept in result.concepts
        for answer in concept.not_followed
    ]
    changed = [
        (p.image, p.label, p.before, p.after) for p in result.change.pictures if not p.by_fold
    ]
    for title, columns, rows in (
        ("Answers that the model does not follow", ("concept", "image", "answer"), unfollowed),
        ("Validation images with a new prediction", ("image", "class", "before", "after"), changed),
    ):
        if rows:
            parts.append(f"{_heading(title, len(rows))}\n{table(columns, rows[:_MOST_LINES])}")
    parts.append("On validation:\n" + describe.metrics({"before": before, "after": after}))
    if waiting := [concept.name for concept in result.concepts if concept.waiting]:
        parts.append(
            f"To set the cut of {waiting[0]!r}, run `ccr ask` on the new model, and give your "
            "answers to `ccr edit --concept-labels`. Or set the cut yourself with --cut."
        )
    return "\n\n".join([*parts, f"Model: {result.model}\nReport: {result.report}"])


def _heading(title: str, count: int) -> str:
    return f"{title} ({count:,}{'; edit.json lists them all' if count > _MOST_LINES else ''}):"


def _questions_in_words(result: Asked) -> str:
    return (
        f"Wrote {result.questions:,} questions about {len(result.concepts):,} concepts to "
        f"{result.out}\n"
        f"{result.kept_aside:,} of them only measure how many of the model's reasons are true.\n"
        "Under `present`, write 1 if the image shows the concept anywhere, and 0 if not. "
        "Then give the file to `ccr edit --concept-labels`."
    )


@command(_edit_in_words, *flags.JUDGING)
@_with_changes
def edit(
    model: Model,
    data: Annotated[
        str,
        Option("--data", metavar="DATA", help="The model's data, to which a class may be added."),
    ],
    out: Annotated[str, Option("--out", metavar="DIR", help="The folder for the new model.")],
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="Change a parameter, such as rule_size=3."),
    ] = None,
    overwrite: flags.Overwrite = False,
    **changes: Any,
) -> None:
    """Correct a model, and train it again into a new folder.

    Give each option that changes something as many times as you need.
    """


@command(_questions_in_words, *flags.EMBEDDING)
def ask(
    model: Model,
    data: OwnData,
    out: Annotated[str, Option("--out", metavar="FILE", help="The .csv file for the questions.")],
    count: Annotated[int, Option("--count", metavar="N", help="How many questions to ask.")] = 100,
    overwrite: flags.Overwrite = False,
) -> None:
    """Write the questions whose answers would teach a model most.

    Each asks whether an image shows a concept. `ccr edit --concept-labels` takes the answers.
    """


@flags.with_data_flags(*flags.JUDGING)
def review(
    model: Model,
    data: OwnData,
    out: Annotated[
        str,
        Option(
            "--out",
            metavar="DIR",
            help="The folder for your work and the new model. Give it again to continue.",
        ),
    ],
    host: Annotated[
        str,
        Option("--host", metavar="H", help="Where to listen. By default, on this machine only."),
    ] = "127.0.0.1",
    port: Annotated[int, Option("--port", metavar="N", help="0 chooses a free port.")] = 0,
    allow_host: Annotated[
        list[str] | None,
        Option("--allow-host", metavar="NAME", help="The host name of a proxy or Service."),
    ] = None,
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
        allow_host=allow_host or (),
        overwrite=overwrite,
        on_ready=on_ready,
        options=options,
    )
    if result.saved:
        announce(f"Model: {result.out}")
    else:
        announce(f"Your work is in {result.out}. Run the same command to continue and to save it.")
