"""`ccr export`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ccr_ray.cli import flags
from ccr_ray.cli.commands import command

if TYPE_CHECKING:
    from ccr_ray.workflows.export import Exported


def _describe(result: Exported) -> str:
    return f"Checked and wrote {result.out}: {result.bytes / 1e6:,.1f} MB, in {result.precision}."


@command(_describe)
def export(
    model: Annotated[str, Argument(metavar="MODEL", help="A model's folder, or a sweep's.")],
    out: Annotated[str, Option("--out", metavar="FILE.onnx", help="The file or URI to write.")],
    precision: Annotated[
        str,
        Option(
            "--precision",
            metavar="NAME",
            help="float32; int8, which is smaller and faster; or auto, for int8 if the model's "
            "images were embedded in it.",
        ),
    ] = "auto",
    encoder: Annotated[
        str | None,
        Option(
            "--encoder",
            metavar="SPEC",
            help="The model's encoder, if it has moved or the model does not name it.",
        ),
    ] = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Write one ONNX file that runs without PyTorch.

    It holds the image encoder, and gives each prediction with its explanation. docs/deploy.md has a
    program that uses it.
    """
