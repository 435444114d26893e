"""The `ccr` command: parse, call the library, print.

A command imports its workflow inside its own body, so that `ccr --help` never loads PyTorch.
"""

from __future__ import annotations

import typer

from ccr_ray.cli import check, correct, embed, evaluation, explain, export, models, suggest, sweeps
from ccr_ray.cli.output import announced, run, set_verbose

app = typer.Typer(
    name="ccr",
    help="Image classifiers that explain themselves with a few named concepts.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.callback()(set_verbose)  # `ccr --verbose train`, as well as `ccr train --verbose`
for command in (
    *(sweeps.demo, check.check, suggest.suggest, embed.fetch_encoder, embed.embed, models.train),
    *(sweeps.tune, sweeps.status, sweeps.sync, sweeps.select, sweeps.ui),
    *(models.rules, models.predict, models.evaluate, explain.explain),
    *(correct.review, correct.ask, correct.edit),
    export.export,
    *(evaluation.compare, evaluation.audit, evaluation.reproduce),
):
    app.command()(announced(command))


def main() -> None:
    run(app)
