"""`ccr suggest`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from ccr_ray.cli import flags
from ccr_ray.cli.commands import command
from ccr_ray.cli.flags import flag
from ccr_ray.cli.output import table
from ccr_ray.core.errors import some

if TYPE_CHECKING:
    from ccr_ray.workflows.suggest import SuggestResult

_CLASSES_SHOWN, _PHRASES_SHOWN = 20, 4
_UNUSED = ("relevance_key", "drop_class_names", "blank_means_no")
_COUNT = "The most phrases to keep. Default: up to 8 per class."
_VOCABULARY = "Choose from the phrases in this file instead of the built-in ones."
_LLM = (
    "Send the class names to this OpenAI-compatible server, and choose from the phrases that it "
    "suggests. If it needs a key, set OPENAI_API_KEY."
)
_MODEL = "A trained model's folder. Suggest phrases that separate the classes that it confuses."
_RECIPE = (
    "`grounded` scores phrases on parts of each image, and `rules` on the whole image. Default: "
    "`grounded` for images and for stores with regions, or the recipe that suits --model."
)


def _describe(result: SuggestResult) -> str:
    rows = [(name, some(phrases, _PHRASES_SHOWN)) for name, phrases in result.by_class.items()]
    lines = [table(("Class", "Phrases"), rows[:_CLASSES_SHOWN])]
    if len(rows) > _CLASSES_SHOWN:
        lines.append(f"and {len(rows) - _CLASSES_SHOWN:,} more classes")
    if result.confusions:
        pairs = ((" and ".join(pair.classes), pair.mistakes) for pair in result.confusions)
        lines = [table(("Confused", "Validation errors"), pairs), "", *lines]
    use = "`ccr edit --add-from`" if result.confusions else "`ccr train --concepts`"
    lines += [
        f"\nKept {len(result.concepts):,} of {result.candidates:,} phrases.",
        f"Why each was kept or dropped: {result.reasons}",
        f"Next, read and edit {result.out}, then give it to {use}.",
    ]
    return "\n".join(lines)


@command(_describe, *(field for field in flags.TRAINING if field not in _UNUSED))
def suggest(
    data: flags.Data,
    out: Annotated[str, flag("--out FILE", "The text file for the list.")],
    count: Annotated[int | None, flag("--count N", _COUNT)] = None,
    vocabulary: Annotated[str | None, flag("--vocabulary FILE", _VOCABULARY)] = None,
    llm: Annotated[str | None, flag("--llm URL", _LLM)] = None,
    llm_model: Annotated[str | None, flag("--llm-model NAME", "The server's model.")] = None,
    llm_timeout: Annotated[float, flag("--llm-timeout SECONDS", "The wait for each reply.")] = 120,
    model: Annotated[str | None, flag("--model MODEL", _MODEL)] = None,
    recipe: Annotated[str | None, flag("--recipe NAME", _RECIPE)] = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Write a concept list: phrases that the training images show, and that tell classes apart."""
