"""`ccr check`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from ccr_ray.cli import flags
from ccr_ray.cli.commands import command
from ccr_ray.cli.flags import flag
from ccr_ray.cli.output import table

if TYPE_CHECKING:
    from ccr_ray.workflows.check import CheckResult


def _describe(result: CheckResult) -> str:
    from ccr_ray.core.errors import some

    labelled = []
    rows = [
        ("Images", ", ".join(f"{count:,} {split}" for split, count in result.counts.items())),
        ("Classes", f"{len(result.classes):,}: {some(result.classes, 10)}".rstrip(": ")),
    ]
    if result.groups:
        rows.append(("Groups", f"{result.groups:,}, each kept in one split"))
    if result.concepts:
        rows.append(("Concepts", f"{len(result.concepts):,}: {some(map(repr, result.concepts))}"))
    if result.concept_labels:
        counts = ((name, *map("{:,}".format, n)) for name, n in result.concept_labels.items())
        labelled = [table(("Concept labels", "Yes", "No"), counts), ""]
    findings = [f"Warning: {warning}" for warning in result.warnings] or ["No warnings."]
    return "\n".join([table(("Layout", result.layout), rows), "", *labelled, *findings])


@command(_describe, *flags.READING, "drop_class_names", "blank_means_no")
def check(
    data: flags.Data,
    concepts: Annotated[
        str | None, flag("--concepts FILE", "A concept list to check as well.")
    ] = None,
    concept_labels: flags.ConceptLabels = None,
) -> None:
    """Read the inputs, and say what was found.

    It starts no Ray and loads no model.
    """
