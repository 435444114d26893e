"""`ccr suggest`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Option

from ccr_ray.cli import flags
from ccr_ray.cli.commands import command
from ccr_ray.cli.output import table

if TYPE_CHECKING:
    from ccr_ray.workflows.suggest import SuggestResult

_CLASSES_SHOWN, _PHRASES_SHOWN = 20, 4
_UNUSED = ("relevance_key", "drop_class_names", "blank_means_no")


def _describe(result: SuggestResult) -> str:
    from ccr_ray.core.errors import some

    rows = [(name, some(phrases, _PHRASES_SHOWN)) for name, phrases in result.by_class.items()]
    lines = [table(("Class", "Phrases"), rows[:_CLASSES_SHOWN])]
    if len(rows) > _CLASSES_SHOWN:
        lines.append(f"and {len(rows) - _CLASSES_SHOWN:,} more classes")
    if result.confusions:
        pairs = ((" and ".join(pair.classes), pair.mistakes) for pair in result.confusions)
        lines = [table(("Confused", "Validation mistakes"), pairs), "", *lines]
    flag = "ccr edit --add-from" if result.confusions else "--concepts"
    return "\n".join(
        [
            *lines,
            "",
            f"Kept {len(result.concepts):,} of {result.candidates:,} phrases, for `{flag}`.",
            f"List: {result.out}",
            f"Why each was kept or dropped: {result.reasons}",
        ]
    )


@command(_describe, *(field for field in flags.TRAINING if field not in _UNUSED))
def suggest(
    data: flags.Data,
    out: Annotated[str, Option("--out", metavar="FILE", help="The text file for the list.")],
    count: Annotated[
        int | None,
        Option(
            "--count", metavar="N", help="The most phrases to keep. Default: up to 8 per class."
        ),
    ] = None,
    vocabulary: Annotated[
        str | None,
        Option("--vocabulary", metavar="FILE", help="Choose from these, not the built-in phrases."),
    ] = None,
    llm: Annotated[
        str | None,
        Option(
            "--llm",
            metavar="URL",
            help="Send the class names to this OpenAI-compatible server, and choose from its "
            "phrases. Its key, if it needs one, is OPENAI_API_KEY.",
        ),
    ] = None,
    llm_model: Annotated[
        str | None, Option("--llm-model", metavar="NAME", help="The server's language model.")
    ] = None,
    llm_timeout: Annotated[
        float, Option("--llm-timeout", metavar="SECONDS", help="How long to wait for one answer.")
    ] = 120,
    model: Annotated[
        str | None,
        Option(
            "--model",
            metavar="MODEL",
            help="A trained model's folder. Suggest phrases that separate the classes that "
            "this model confuses.",
        ),
    ] = None,
    recipe: Annotated[
        str | None,
        Option(
            "--recipe",
            metavar="NAME",
            help="`grounded` scores phrases by regions, and `rules` by pooled embeddings. Default: "
            "`grounded` for such a model, a store with regions or --encoder siglip2.",
        ),
    ] = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Write a concept list: phrases that the training images show, and that tell classes apart."""
