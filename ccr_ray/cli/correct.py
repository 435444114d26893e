"""The commands that correct a model: `ccr edit`, `ask` and `review`."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import ccr_ray
from ccr_ray.cli import describe, flags
from ccr_ray.cli.commands import command
from ccr_ray.cli.flags import flag
from ccr_ray.cli.output import table
from ccr_ray.core.options import DataOptions
from ccr_ray.core.progress import announce

if TYPE_CHECKING:
    from ccr_ray.workflows.ask import Asked
    from ccr_ray.workflows.edit import EditResult

Many = list[str] | None
OwnData = Annotated[str, flag("--data DATA", "The data that the model was trained on.")]

_MOST_LINES = 15
_ERASE = "Remove what PHRASE detects, such as 'a watermark', from every image's embedding."
_EXAMPLE = "Make a concept from images: files, or training images by name. The box is in pixels."
_CUT = "Set the score above which a concept counts as present. `auto` leaves it to training."
_LABELS = "Learn from a table of which images show which concepts, such as one from `ccr ask`."


def _edit_in_words(result: EditResult) -> str:
    before, after, lines = result.before, result.after, [*result.change.words]
    for new in (one for one in result.classes if one.name in result.new_classes):
        right = f"{round(new.after * new.images):,} of its {new.images:,} validation images"
        lines.append(f"New class {new.name}: {right} are predicted correctly.")
    if result.true_reasons:
        lines.append("\nSpot check of reasons (the three concepts that add most to a prediction):")
        lines += result.true_reasons
        # The metrics ignore unanswered reasons, so they would contradict the spot check.
        hidden: dict[str, Any] = {"true_reasons": None, "true_reasons_by_class": None}
        before, after = replace(before, **hidden), replace(after, **hidden)
    if result.spot_check:
        lines.append(
            f"Fill in the blank rows of {result.spot_check}. Then run this command again, with "
            "--overwrite and that file as --concept-labels."
        )
    if result.concepts:
        lines.append(_heading("Concepts that changed", len(result.concepts)))
        lines += [f"{concept.name}: {concept.words}" for concept in result.concepts[:_MOST_LINES]]
    unfollowed = [
        (concept.name, answer.image, "yes" if answer.present else "no")
        for concept in result.concepts
        for answer in concept.not_followed
    ]
    moved = [(p.image, p.label, p.before, p.after) for p in result.change.pictures if not p.by_fold]
    for title, columns, rows in (
        ("Answers that the model does not follow", ("concept", "image", "answer"), unfollowed),
        ("Validation images with a new prediction", ("image", "class", "before", "after"), moved),
    ):
        if rows:
            lines += [_heading(title, len(rows)), table(columns, rows[:_MOST_LINES])]
    count = sum(one.images for one in result.classes)
    lines += [
        f"\nThe saved models, on only their {count:,} validation images:",
        describe.metrics({"before": before, "after": after}),
    ]
    if waiting := [concept.name for concept in result.concepts if concept.waiting]:
        lines.append(
            f"\nTo let {waiting[0]!r} enter a rule, run `ccr ask` on the new model and give your "
            "answers to `ccr edit --concept-labels`. Or set its threshold with --cut."
        )
    return "\n".join([*lines, f"\nModel: {result.model}", f"Report: {result.report}"])


def _heading(title: str, count: int) -> str:
    return f"\n{title} ({count:,}{'; edit.json lists them all' if count > _MOST_LINES else ''}):"


def _questions_in_words(result: Asked) -> str:
    return (
        f"Wrote {result.questions:,} questions about {len(result.concepts):,} concepts to "
        f"{result.out}\n"
        f"{result.kept_aside:,} of the questions are a spot check: they measure the model, "
        "and do not train it.\n"
        "Under `present`, write 1 if the image shows the concept anywhere, and 0 if not. "
        "Then give the file to `ccr edit --concept-labels`."
    )


@command(_edit_in_words, *flags.JUDGING)
def edit(
    model: flags.Model,
    data: Annotated[str, flag("--data DATA", "The model's data. It may have new classes.")],
    out: Annotated[str, flag("--out DIR", "The folder for the new model.")],
    remove: Annotated[Many, flag("--remove CONCEPT", "Drop a concept.")] = None,
    erase: Annotated[Many, flag("--erase PHRASE", _ERASE)] = None,
    reword: Annotated[Many, flag("--reword OLD=NEW", "Replace a concept's phrase.")] = None,
    add: Annotated[Many, flag("--add PHRASE", "Add a concept, for any class to use.")] = None,
    add_from: Annotated[str | None, flag("--add-from FILE", "Add the concepts in a file.")] = None,
    example: Annotated[Many, flag("--example NAME=FILE[@X0,Y0,X1,Y1]", _EXAMPLE)] = None,
    rename: Annotated[Many, flag("--rename OLD=NEW", "Change only a concept's name.")] = None,
    rule: Annotated[Many, flag("--rule 'CLASS: A, B'", "Set all of a class's concepts.")] = None,
    forbid: Annotated[Many, flag("--forbid 'CLASS: A'", "Keep a concept out of a rule.")] = None,
    cut: Annotated[Many, flag("--cut CONCEPT=VALUE", _CUT)] = None,
    concept_labels: Annotated[str | None, flag("--concept-labels FILE", _LABELS)] = None,
    settings: Annotated[Many, flag("--set NAME=VALUE", "Change a training parameter.")] = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Correct a model, and train it again into a new folder.

    Repeat an option, such as --remove or --example, as many times as you need.
    """


@command(_questions_in_words, *flags.EMBEDDING)
def ask(
    model: flags.Model,
    data: OwnData,
    out: Annotated[str, flag("--out FILE", "The .csv file for the questions.")],
    count: Annotated[int, flag("--count N", "How many questions to ask.")] = 100,
    overwrite: flags.Overwrite = False,
) -> None:
    """Write the questions whose answers would teach a model most.

    Each asks whether an image shows a concept. `ccr edit --concept-labels` takes the answers.
    """


@flags.with_data_flags(*flags.JUDGING)
def review(
    model: flags.Model,
    data: OwnData,
    out: Annotated[str, flag("--out DIR", "The folder for your work and the new model.")],
    host: Annotated[str, flag("--host H", "The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, flag("--port N", "The port to listen on. 0 chooses a free one.")] = 0,
    allow_host: Annotated[Many, flag("--allow-host NAME", "A proxy's or Service's name.")] = None,
    overwrite: flags.Overwrite = False,
    *,
    options: DataOptions,
) -> None:
    """Correct a model in a browser.

    It prints the page's address, and serves it until Ctrl-C. Run it again to continue.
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
