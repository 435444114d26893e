"""`ccr export`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from ccr_ray.cli import flags
from ccr_ray.cli.commands import command
from ccr_ray.cli.flags import flag

if TYPE_CHECKING:
    from ccr_ray.workflows.export import Exported


def _describe(result: Exported) -> str:
    return f"Checked and wrote {result.out}: {result.bytes / 1e6:,.1f} MB, in {result.precision}."


@command(_describe)
def export(
    model: flags.Model,
    out: Annotated[str, flag("--out FILE.onnx", "The file or URI to write.")],
    precision: Annotated[
        str,
        flag(
            "--precision NAME",
            "float32; int8, which is smaller and faster; or auto, for int8 if the model's "
            "images were embedded in it.",
        ),
    ] = "auto",
    encoder: Annotated[
        str | None,
        flag(
            "--encoder SPEC", "The model's encoder, if it has moved or the model does not name it."
        ),
    ] = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Write one ONNX file that runs without PyTorch.

    It holds the image encoder, and gives each prediction with its explanation. docs/deploy.md has a
    program that uses it.
    """
