"""The `ccr` command: parse, call the library, print.

A command imports its workflow inside its own body, so that `ccr --help` never loads PyTorch.
"""

from __future__ import annotations

import typer

from ccr_ray.cli import embed
from ccr_ray.cli.output import run

app = typer.Typer(
    name="ccr",
    help="Image classifiers that explain themselves with a few named concepts.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("embed")(embed.embed)
app.command("fetch-encoder")(embed.fetch_encoder)


def main() -> None:
    run(app)
