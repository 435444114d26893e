"""`ccr embed` and `ccr fetch-encoder`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument

from ccr_ray.cli import flags
from ccr_ray.cli.commands import command
from ccr_ray.cli.flags import flag
from ccr_ray.cli.output import is_verbose

if TYPE_CHECKING:
    from ccr_ray.workflows.embed import EmbedResult
    from ccr_ray.workflows.fetch_encoder import FetchedEncoder


def _describe_store(result: EmbedResult) -> str:
    lines = [
        f"Embedded {result.embedded:,}, reused {result.reused:,} and rejected "
        f"{result.rejected:,} images, with {result.encoder} in {result.precision}."
    ]
    if result.regions:
        lines.append(f"Each image has {result.regions} regions.")
    if result.images_per_second is not None and is_verbose():
        took = result.seconds
        lines += [
            f"{result.images_per_second:,.1f} images/s after {took.startup:.1f} s of start-up.",
            f"Summed over the workers: decoding {took.decoding:.1f} s, encoding "
            f"{took.encoding:.1f} s, writing {took.writing:.1f} s.",
        ]
    return "\n".join([*lines, f"Store: {result.store}"])


def _describe_encoder(result: FetchedEncoder) -> str:
    return f"{result.encoder} is ready: width {result.dim}, fingerprint {result.fingerprint}."


@command(_describe_store, *flags.EMBEDDING)
def embed(
    data: Annotated[str, Argument(metavar="DATA", help="A data set of images.")],
    out: Annotated[str, flag("--out STORE", "The store's folder or URI.")],
    regions: Annotated[
        bool,
        flag(
            "--regions",
            "Also store each image's regions, which the recipe grounded needs: 16 KB an "
            "image. A new store's encoder is then siglip2.",
        ),
    ] = False,
    overwrite: Annotated[
        bool, flag("--overwrite", "Allow deleting another data set's vectors from STORE.")
    ] = False,
) -> None:
    """Embed images once, into a folder called a store.

    Other commands take the store as DATA. Running it again embeds only the missing images.
    """


@command(_describe_encoder)
def fetch_encoder(
    spec: Annotated[str, Argument(metavar="SPEC", help="An encoder, as --encoder takes it.")],
) -> None:
    """Download an encoder, for offline use.

    It is saved in Hugging Face's cache, $HF_HOME.
    """
